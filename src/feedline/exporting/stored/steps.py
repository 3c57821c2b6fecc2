"""Steps and their calls as JSON, and back. A step is its name and the arguments that make it again."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, cast

from feedline.core.errors import DataError, PlanError, brief, whole_number
from feedline.core.threads import Exclusive, Lock
from feedline.engine.call import Call
from feedline.engine.step import Kernel, Step, label_of
from feedline.exporting.manifest import for_requests
from feedline.exporting.stored.assets import write_assets
from feedline.exporting.stored.classes import (
    arguments_of,
    attributes_of,
    built_in_steps,
    made,
    stored_name,
    users_class,
)
from feedline.exporting.stored.values import Json, UnstorableError, ValueReader, ValueWriter, expected
from feedline.ops.stand_ins import OfTensors

_CALL_FLAGS = "takes_record", "batched", "returns_tuple", "on_batches"


@contextlib.contextmanager
def storing(subject: str) -> Iterator[None]:
    try:
        yield
    except UnstorableError as error:
        remedy = "Predictor.of serves any Python step, since it stores nothing."
        raise PlanError(f"Cannot store {subject}: {error} {remedy}") from error.__cause__


class StepWriter(ValueWriter):
    """`users_steps` collects those that are not feedline's, with their names."""

    def __init__(self) -> None:
        super().__init__()
        self.users_steps: list[tuple[str, Step]] = []

    def _other(self, value: Any) -> Json:
        if isinstance(value, Call):
            return {"call": self.call(value)}
        return {"step": self.step(value)} if isinstance(value, Step) else super()._other(value)

    def call(self, call: Call) -> Json:
        with storing(call.label("map")):
            if call.seed is not None:
                raise UnstorableError("it is seeded. Give its map a stand-in with serve=.")
            written = self.step(call.function)
            inputs = {"inputs": list(call.inputs), "input_types": list(map(self.type, call.input_types))}
            outputs = {"target": call.target, "outputs": self.schema(call.outputs), "declared": sorted(call.declared)}
        flags = {flag: True for flag in _CALL_FLAGS if getattr(call, flag)}
        return {"step": written, **inputs, **outputs, **flags, **({"workers": call.lock.count} if call.lock else {})}

    def step(self, step: Any) -> Json:
        if isinstance(step, OfTensors):
            raise UnstorableError("only TensorFlow can run a function in serve=. Give serve= a Step.")
        if not isinstance(step, Step):
            raise UnstorableError(
                f"{label_of(step)} is a function, and an export holds no code. "
                "Make it a subclass of feedline.Step, or give its map a step that does the same with serve=."
            )
        name = stored_name(type(step))
        for_requests(step)  # It may refuse. Only here is one seen that is among another's settings.
        written = {"name": name, "settings": self._settings(step, arguments_of(step))}
        if learnt := {own.lstrip("_"): vars(step)[own] for own in _learnt_by(type(step)) if own in vars(step)}:
            written["learnt"] = self._settings(step, learnt)
        if "." in name:
            self.users_steps.append((name, step))
        return written

    def _settings(self, step: Step, settings: dict[str, Any]) -> Json:
        written = {}
        for name, value in settings.items():
            try:
                written[name] = self.value(value)
            except RecursionError:
                raise UnstorableError(f"the setting {name!r} of {type(step).__name__} contains itself.") from None
            except UnstorableError as error:
                raise UnstorableError(f"in the setting {name!r} of {type(step).__name__}, {error}") from None
        return written


def _learnt_by(cls: type[Step]) -> tuple[str, ...]:
    return cls._learnt if issubclass(cls, Kernel) else ()


class StepReader(ValueReader):
    """Of users' steps, it imports only those in `allowed`. `place` is for messages."""

    def __init__(self, folder: str, place: str, allowed: Collection[str]) -> None:
        super().__init__(folder)
        self._place, self._allowed = place, {allowed} if isinstance(allowed, str) else set(allowed)

    def _readers(self) -> dict[str, Callable[[Json], Any]]:
        return super()._readers() | {"step": self.step, "call": self.call}

    def call(self, written: Json) -> Call:
        inputs = tuple(expected(str, name) for name in expected(list, written["inputs"]))
        types = dict(zip(inputs, map(self.type, written["input_types"]), strict=True))
        if any(spec.dtype == "path" for spec in types.values()):
            raise ValueError("a step takes a path, which would let a request name a file")
        call = Call.of(self.step(written["step"]), types, inputs, target=expected(str | None, written["target"]))
        flags = {flag: expected(bool, written.get(flag, False)) for flag in _CALL_FLAGS}
        declared = frozenset(expected(list, written["declared"]))
        lock = None
        if "workers" in written:
            lock = Exclusive() if whole_number(written["workers"], "workers", 1) == 1 else Lock(written["workers"])
        return replace(call, outputs=self.schema(written["outputs"]), declared=declared, lock=lock, **flags)

    def step(self, written: Json) -> Step:
        cls = self._class(name := expected(str, written["name"]))
        arguments = {key: self.value(each) for key, each in written["settings"].items()}
        for key in arguments.keys() & (cls._files if issubclass(cls, Kernel) else ()):
            if not _is_file(written["settings"][key]):  # The step would open whatever it names.
                raise ValueError(f"the setting {key!r} of {name} is not an asset")
        try:
            step = made(cls, arguments)
        except (DataError, ImportError):
            raise
        except Exception as error:  # A user's class may raise anything.
            fact = f"cannot make {name} from its stored settings ({type(error).__name__}: {error})"
            remedy = "Serve it with the version of that step that exported it, or export the model again."
            raise DataError(fact, place=self._place, remedy=remedy) from error
        attributes = {own.lstrip("_"): own for own in _learnt_by(cls)}
        vars(step).update({attributes[key]: self.value(each) for key, each in written.get("learnt", {}).items()})
        return cast(Step, for_requests(step))

    def _class(self, name: str) -> type[Step]:
        if "." in name:
            self.check_allowed([name])
            return users_class(name, self._place)
        if name not in built_in_steps():
            remedy = "If a later release exported it, upgrade feedline."
            raise DataError(f"feedline has no step {brief(name)} to serve", place=self._place, remedy=remedy)
        return built_in_steps()[name]

    def check_allowed(self, names: Collection[str]) -> None:
        if refused := sorted(set(names) - self._allowed):
            fact = f"the export uses {' and '.join(refused)}, and code from outside feedline must be allowed by name"
            options = " ".join(f"--allow-step {name}" for name in refused)
            remedy = f"If you trust it, pass {options} on the command line, or allow_steps={refused} to Predictor."
            raise DataError(fact, place=self._place, remedy=remedy)


def _is_file(written: Json) -> bool:
    return isinstance(written, dict) and list(written) == ["file"]


def check_comes_back(step: Step) -> None:
    """Makes a user's step again, as a server will. Its private attributes may differ: they may be caches or handles."""
    cls = type(step).__name__
    with storing(label_of(step)), tempfile.TemporaryDirectory(prefix="feedline-") as folder:
        written = (writer := StepWriter()).step(step)
        write_assets(folder, writer.assets)
        try:
            again = StepReader(folder, "", [name for name, _ in writer.users_steps]).step(written)
        except DataError as error:
            raise UnstorableError(f"{error.fact}. Have __init__ keep each argument as it is given.") from error
        if (name := _first_difference(arguments_of(step), arguments_of(again))) is not None:
            raise UnstorableError(
                f"{cls} changes its argument {name!r}, and would do so once more in a server. "
                f"Keep self.{name} as it is given, and what is made of it under another name."
            )
        own, other = ({k: v for k, v in attributes_of(each).items() if k[0] != "_"} for each in (step, again))
        if (name := _first_difference(own, other)) is not None:
            raise UnstorableError(
                f"{cls} is stored as the arguments of __init__, and those do not give its {name!r}. "
                "Make that an argument; or if results do not depend on it, begin its name with '_'."
            )


def _first_difference(one: dict[str, Any], other: dict[str, Any]) -> str | None:
    return next((name for name in one if name not in other or _essence(one[name]) != _essence(other[name])), None)


def _essence(value: Any) -> Any:
    """Of what cannot be stored, only the type can be compared."""
    try:
        return repr(StepWriter().value(value))
    except (UnstorableError, RecursionError):
        return type(value)
