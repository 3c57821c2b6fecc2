"""Builds the dataset for some files, and beside it the Python that does the same."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from feedline.api import sources
from feedline.api.combining import concat
from feedline.api.dataset import Dataset
from feedline.cli.data.finding import Found, find
from feedline.cli.data.options import Request
from feedline.core.errors import DataError, PlanError, Report, brief, suggestion, warn
from feedline.formats.example.features import NOT_EXAMPLES
from feedline.formats.kinds import Kind, head_of, kind_by_name, kind_of
from feedline.formats.layout.fields import fixed_size
from feedline.formats.text import read_text
from feedline.plan.nodes import Read
from feedline.sources.base import Source
from feedline.sources.parquet_schema import partner
from feedline.steps.audio import Audio
from feedline.steps.base import Decoder
from feedline.steps.frame import Frame
from feedline.steps.image import Image
from feedline.steps.layout import Layout
from feedline.steps.npy import Npy
from feedline.storage.compression import decompressed
from feedline.storage.files import File

_T = TypeVar("_T")

# For each kind of file that is one record: its decoder, and a name for the result.
DECODERS: dict[Kind, tuple[Callable[..., Decoder], str]] = {
    "audio": (Audio, "wave"),
    "images": (Image, "image"),
    "arrays": (Npy, "array"),
    "frames": (Frame, "frame"),
}
_TABLES: dict[Kind, Callable[..., Dataset]] = {"csv": sources.from_csv, "jsonl": sources.from_jsonl}
_LAYOUT_OPTIONS = list(inspect.signature(Layout).parameters)[1:]
_DECODER_OPTIONS = [name for make, _ in DECODERS.values() for name in inspect.signature(make).parameters]


@dataclass(frozen=True)
class Opened:
    """
    Attributes:
        records: The source, which names files but does not open them.
        lines: The Python for it.
        options: Those for the decoder.
    """

    found: Found
    records: Dataset
    lines: list[str]
    options: dict[str, Any]
    layout: Layout | None = None

    @property
    def kind(self) -> str:
        names = {"csv": "manifest", "jsonl": "manifest"}
        return "class folders" if self.found.class_root else names.get(self.found.kind, self.found.kind)

    @property
    def sources(self) -> list[Source]:
        return [node.source for node in self.records._node.chain() if isinstance(node, Read)]

    @property
    def is_table(self) -> bool:
        return self.found.kind in (*_TABLES, "parquet")

    @property
    def path_columns(self) -> list[str]:
        is_stored = self.found.kind == "tfrecord"  # There a path only says where the record came from.
        names = [name for name, kind in self.records.schema.items() if kind.dtype == "path" and not kind.shape]
        return [name for name in names if not is_stored and not self._is_embedded(name)]

    def _is_embedded(self, name: str) -> bool:
        """Whether another column holds the content of the files that this one names."""
        if (other := partner(name)) is None or other not in self.records.schema:
            return f"{name}_bytes" in self.records.schema
        return any(row[other] for row in self.records.select(other).take(8).skip_errors(report=id))

    def decoders(self) -> Iterator[tuple[str, Decoder]]:
        """For each column of files whose kind can be told."""
        for column in self.path_columns:
            if self.layout:
                yield column, self.layout
            elif (kind := self._kind_in(column)) in DECODERS:
                yield column, called(DECODERS[kind][0], **(self.options or self._frame_options(column, kind)))[0]

    def first_frame(self, column: str) -> Any:
        """None if there is no readable one."""
        for row in self.records.select(column).take(8).skip_errors(report=id):
            with contextlib.suppress(DataError):
                frame = Frame(missing="keep")._select(decompressed(File.at(row[column]).read()))
                return frame if hasattr(frame, "columns") else frame.to_frame()
        return None

    def _frame_options(self, column: str, kind: Kind) -> dict[str, Any]:
        """Those with which the numbers in the frames can be read, gaps and all."""
        if kind != "frames" or (frame := self.first_frame(column)) is None:
            return {}
        numbers = frame.select_dtypes(["number", "bool"]).columns.tolist()
        if 0 < len(numbers) < frame.shape[1]:
            warn(f"Only the frames' numbers are read, not {brief([name for name in frame if name not in numbers])}.")
        return {"missing": "keep"} | ({"columns": numbers} if 0 < len(numbers) < frame.shape[1] else {})

    def _kind_in(self, column: str) -> Kind:
        if not self.is_table:
            return self.found.kind
        kinds = Counter[Kind]()
        for row in self.records.select(column).take(32).skip_errors(report=id):
            try:
                kinds[kind_of(File.at(row[column]))] += 1
            except DataError:
                kinds[kind_by_name(row[column]) or "binary"] += 1
        return kinds.most_common(1)[0][0] if kinds else "binary"

    def decoded(self) -> Opened:
        """With the files decoded too."""
        dataset, lines = self.records, list(self.lines)
        for column, step in self.decoders():
            name = next((name for make, name in DECODERS.values() if make is type(step)), "")
            name += f"_of_{column}" if name in dataset.schema else ""
            try:
                dataset, into = dataset.map(step, column, into=name), f", into={name!r}"
            except PlanError:  # It gives several columns.
                dataset, into = _with_fields(dataset, step, column), ""
            lines.append(f".map(fl.{step._label()}, {column!r}{into})")
        return replace(self, records=dataset, lines=lines)

    def python(self, name: str) -> str:
        return f"{name} = " + (self.lines[0] if len(self.lines) == 1 else "\n    ".join(["(", *self.lines]) + "\n)")


def _with_fields(dataset: Dataset, step: Decoder, column: str) -> Dataset:
    decoded = dataset.map(step, column)
    if clash := next((name for name in decoded._node.call.outputs if name in dataset.schema), None):  # type: ignore[attr-defined]
        raise PlanError(
            f"The files have a field {clash!r}, but so do the records. Rename it, or pass --select {column}."
        )
    return decoded


def find_data(request: Request) -> Found:
    paths = request.paths
    return find(paths, is_binary=request.layout is not None and not all(kind_by_name(p) in _TABLES for p in paths))


def open_data(request: Request, found: Found | None = None) -> Opened:
    given = request.keywords()
    step = None if request.layout is None else Layout(request.layout, **_taken(given, _LAYOUT_OPTIONS))
    found = found or find_data(request)
    options = _taken(given, _DECODER_OPTIONS if step is None and found.kind != "tfrecord" else ())
    records, line = _source(found, step, given, request.report)
    opened = Opened(found, records, [line], options, step)
    if options and not list(opened.decoders()):
        raise PlanError(f"{next(iter(options))} is for decoding files, but there is no column of files.")
    if opened.is_table and not opened.path_columns and "paths" not in given:
        _hint_at_paths(opened.sources[0])
    if not request.select:
        return opened
    selected = f".select({', '.join(map(repr, request.select))})"
    return replace(opened, records=records.select(*request.select), lines=[line, selected])


def _hint_at_paths(table: Source) -> None:
    for name, kind in table.schema.items():
        if kind.dtype == "text" and not kind.shape and table.length():
            first = table.read(np.zeros(1, np.int64), np.zeros(1, np.uint64), {name})
            if len(first) and kind_by_name(first.columns[name].rows()[0]) in DECODERS:
                warn(f"{name!r} is read as text. If it names files, pass --option paths={name}.")


def _taken(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names if name in given}


def _source(found: Found, step: Layout | None, given: dict[str, Any], report: Report | None) -> tuple[Dataset, str]:
    where = found.patterns[0] if len(found.patterns) == 1 else found.patterns
    if found.kind == "binary" and step is None:
        remedy = "If you know its fields, describe them, as in: feedline head --layout 'n: int32; x: float32[n]'"
        raise DataError(
            f"cannot tell what it holds; {_opening_of(found.names[0])}", place=found.names[0], remedy=remedy
        )
    reporting = {} if report is None else {"report": report}
    if found.kind in _TABLES:
        return _manifests(found, given | reporting)
    if found.kind == "parquet":
        return called(sources.from_parquet, where, **given)
    if found.kind == "tfrecord":
        return _tfrecords(where, given)
    if step and fixed_size(step._fields) and not (step.allow_extra or found.class_root):
        return called(sources.from_records, where, step, **given | reporting)
    if found.class_root:
        return called(sources.from_folders, found.class_root, where, **given)
    return called(sources.from_files, where, **given)


def _opening_of(name: str) -> str:
    return f"it starts with {head.hex(' ')}" if (head := head_of(File.at(name))[:16]) else "it is empty"


def called(function: Callable[..., _T], /, *arguments: Any, **named: Any) -> tuple[_T, str]:
    """The result, and the call as Python."""
    known = list(inspect.signature(function).parameters)[len(arguments) :]
    for name in named.keys() - known:
        raise PlanError(f"{function.__name__} has no option {name!r}.{suggestion(name, known)} It has {known}.")
    shown = [f"fl.{each._label()}" if isinstance(each, Layout) else repr(each) for each in arguments]
    shown += [f"{name}={value!r}" for name, value in named.items()]
    call = f"fl.{function.__name__}({', '.join(shown)})"
    try:
        return function(*arguments, **named), call
    except TypeError as error:
        if not named:
            raise
        raise PlanError(f"An option of {call} has the wrong type: {error}.") from None


def _manifests(found: Found, given: dict[str, Any]) -> tuple[Dataset, str]:
    for name in found.names if found.kind == "jsonl" else ():
        _refuse_documents(name, given.get("encoding"))
    datasets, lines = zip(*(called(_TABLES[found.kind], name, **given) for name in found.names), strict=True)
    for name, dataset in zip(found.names, datasets, strict=True):
        if dataset.schema != datasets[0].schema:
            columns = f"{found.names[0]} has {datasets[0].schema}, but {name} has {dataset.schema}"
            raise PlanError(f"{columns}. Give them apart, or declare the types with --schema.")
    return (datasets[0], lines[0]) if len(lines) == 1 else (concat(datasets), f"fl.concat({', '.join(lines)})")


def _refuse_documents(name: str, encoding: str | None) -> None:
    text = read_text(File.at(name), encoding, quiet=True).strip()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return
    if isinstance(document, dict) and document.keys() & {"instances", "inputs"}:
        remedy = "Read it with decode_request, or send it with: feedline predict --json-request"
        raise DataError("expected records, found a prediction request", place=name, remedy=remedy)
    if "\n" in text and not isinstance(document, list):
        raise DataError(
            "expected one JSON object on each line, or an array of them, found one JSON document", place=name
        )


def _tfrecords(where: str | list[str], given: dict[str, Any]) -> tuple[Dataset, str]:
    try:
        return called(sources.from_tfrecord, where, **given)
    except DataError as error:
        if given or error.field or not error._skippable:  # Otherwise they are no Examples, or none is sound.
            raise
        if error.remedy == NOT_EXAMPLES:
            warn(f"{error.place}: {error.fact}. So the records are read as bytes, with raw=True.")
        return called(sources.from_tfrecord, where, raw=True)
