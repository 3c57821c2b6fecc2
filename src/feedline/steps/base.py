"""What a step is."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

from feedline.core.columns import Column, Strings, as_strings
from feedline.core.errors import PlanError, RowError
from feedline.core.public import public
from feedline.core.schema import ColumnType, Schema
from feedline.core.values import collect, infer_type
from feedline.storage.files import read_files

Output = Column | dict[str, Column]


@public
class Step(ABC):
    """A step that knows its output type. Subclass it with `output_type` and `__call__`.

    A subclass may also define `apply_column(self, *columns)`, which pipelines then call in place of `__call__`.
    It gets and returns whole columns, like a function under `map(..., batched=True)`. With
    `graph(self, *tensors)`, which does for one record in TensorFlow ops what `__call__` does, it can be exported.
    """

    @abstractmethod
    def output_type(self, *inputs: Any, **_: Any) -> ColumnType | Schema | str:
        """The type of the result, given each input's `ColumnType`; a schema, if the result is a dict.

        Raise PlanError for inputs that the step cannot take.
        """

    @abstractmethod
    def __call__(self, *values: Any, **_: Any) -> Any:
        """The result for one record."""


class Kernel(Step):
    """A built-in step. Its one implementation works on whole columns; a single value is a column of one."""

    @abstractmethod
    def output_type(self, given: ColumnType, /) -> ColumnType | Schema: ...

    @abstractmethod
    def _run(self, column: Column, given: ColumnType) -> Output:
        """Must not change the column. Raises RowError for the first bad row."""

    def _only(self, wanted: Set[str]) -> Kernel:
        """A step with several outputs may spare itself those that nobody wants."""
        return self

    def _type_of(self, value: Any) -> ColumnType:
        """What to take a value for when the step is called alone."""
        return infer_type(value) or ColumnType("float32", (None,))

    def __call__(self, value: Any, /) -> Any:
        if type(value).__module__.startswith("tensorflow") and not hasattr(value, "numpy"):
            raise PlanError(f"In a TensorFlow graph, use to_graph({type(self).__name__}(...)) in place of the step.")
        try:
            given = self._type_of(value)
            self.output_type(given)
            result = self._run(collect([value], given, True), given)
        except RowError as error:
            raise error.at(None) from error.__cause__
        if isinstance(result, Column):
            return result.rows()[0]
        return {name: column.rows()[0] for name, column in result.items()}

    def _refuse(self, given: ColumnType, wanted: str, remedy: str = "") -> PlanError:
        return PlanError(f"{type(self).__name__} takes {wanted}, not {replace(given, default=None)}. {remedy}".strip())

    def _label(self) -> str:
        """The call that makes this step, without the arguments left at their defaults. It is part of a node's label."""
        own: Sequence[Any] = fields(self) if is_dataclass(self) else ()
        given = [
            f"{f.name}={_shown(getattr(self, f.name))}"
            for f in own
            if f.default is MISSING or repr(getattr(self, f.name)) != repr(f.default)
        ]
        return f"{type(self).__name__}({', '.join(given)})"


def _shown(value: Any) -> str:
    return str(getattr(value, "__name__", None) or repr(value))


class Decoder(Kernel):
    """A step that takes a file's path or its bytes."""

    @abstractmethod
    def _decoded_type(self) -> ColumnType | Schema: ...

    @abstractmethod
    def _decode(self, contents: Strings) -> Output: ...

    def output_type(self, given: ColumnType, /) -> ColumnType | Schema:
        if given.shape or given.dtype not in ("path", "bytes"):
            remedy = "If it names files, give it the type path, with paths= at the source or schema= in map."
            raise self._refuse(given, "one path or one bytes value", remedy if given.dtype == "text" else "")
        return self._decoded_type()

    def _check_file(self, path: str) -> None:
        """Raises DataError if the file is not sound."""
        self(path)

    def _type_of(self, value: Any) -> ColumnType:
        return ColumnType("path") if isinstance(value, str) else super()._type_of(value)

    def _run(self, column: Column, given: ColumnType) -> Output:
        strings = as_strings(column, given.dtype == "path")
        if given.dtype == "bytes":
            return self._decode(strings)
        contents = read_files(strings)
        with naming_files(strings):
            return self._decode(contents)


@contextlib.contextmanager
def naming_files(paths: Strings) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise error.moved(within=paths.rows()[error.row]) from error.__cause__


def one_of(value: Any, name: str, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise PlanError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
