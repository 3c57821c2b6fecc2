"""Builds the dataset for some files, and beside it the Python that does the same."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from feedline.cli.data.finding import Found, find
from feedline.cli.data.kinds import DECODERS, Kind, head_of, kind_by_content, kind_by_name, kind_of, readers
from feedline.cli.data.options import Request
from feedline.core.errors import DataError, PlanError, Report, brief, suggestion, warn
from feedline.dataset import Dataset, concat
from feedline.engine.source import ColumnSource
from feedline.engine.step import Decoder
from feedline.formats.example.features import NOT_EXAMPLES
from feedline.formats.layout.fields import fixed_size
from feedline.formats.text import read_text
from feedline.sources.files import from_files, from_folders
from feedline.sources.lines.index import is_held
from feedline.sources.parquet.columns import partner
from feedline.sources.records import from_records
from feedline.sources.tfrecord.reading import from_tfrecord
from feedline.steps.binary.layout import Layout
from feedline.steps.table.frame import Frame
from feedline.storage.compression import decompressed
from feedline.storage.files import File
from feedline.storage.store import for_each_path

_T = TypeVar("_T")

_DECODED_MEMBERS = ("audio", "images", "arrays")  # A pickle in a shard is seldom a DataFrame.
_MANIFESTS = ("csv", "jsonl")
_LAYOUT_OPTIONS = list(inspect.signature(Layout).parameters)[1:]
_DECODER_OPTIONS = [name for make, _ in DECODERS.values() for name in inspect.signature(make).parameters]


@dataclass(frozen=True)
class Opened:
    """
    Attributes:
        records: The source, which names files but does not open them.
        lines: The Python for it.
        options: Those for the decoder.
        given: Those for the source.
    """

    found: Found
    records: Dataset
    lines: list[str]
    options: dict[str, Any]
    layout: Layout | None = None
    given: dict[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        kind = "manifest" if self.found.kind in _MANIFESTS else self.found.kind
        return "class folders" if self.found.class_root else kind

    @property
    def sources(self) -> list[ColumnSource]:
        return [op.source for op in self.records._node.walk() if op.source]

    @property
    def is_selected(self) -> bool:
        return any(line.startswith(".select(") for line in self.lines)

    @property
    def file_count(self) -> int:
        is_folder_read = self.found.kind in readers() and readers()[self.found.kind][0].in_folder
        return (is_folder_read and sum(len(source.files) for source in self.sources)) or len(self.found.names)

    @property
    def is_table(self) -> bool:
        """Whether its cells can be looked at column by column, and may name files."""
        return self.found.kind in readers() and readers()[self.found.kind][0].is_table

    @functools.cached_property
    def path_columns(self) -> list[str]:
        is_stored = self.found.kind == "tfrecord"  # There a path only says where the record came from.
        names = [name for name, spec in self.records.schema.items() if spec.dtype == "path" and not spec.shape]
        return [name for name in names if not is_stored and not self._is_embedded(name)]

    @functools.cached_property
    def member_columns(self) -> list[str]:
        """Those that hold whole files: in tar shards and TFDS's, and as Hugging Face embeds them."""
        names = [name for name, spec in self.records.schema.items() if spec.dtype == "bytes" and not spec.shape]
        if self.kind in ("tar", "tfds"):
            return names
        named = set(map(partner, self.path_columns))
        return [name for name in names if self.is_table and name.endswith(".bytes") and name not in named]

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
        for column in self.member_columns:
            by_name = kind_by_name(f".{column}") if self.kind == "tar" else None
            if (kind := by_name or self._kind_of_content(column)) in _DECODED_MEMBERS:
                make = DECODERS[kind][0]
                yield column, make(**{k: v for k, v in self.options.items() if k in inspect.signature(make).parameters})

    def _kind_of_content(self, column: str) -> Kind:
        rows = self.records.select(column).take(8).skip_errors(report=id)
        return next(filter(None, (kind_by_content(row[column][:4096]) for row in rows)), "binary")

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
            if column in self.member_columns and dataset.schema[column].default is not None:
                warn(f"{column!r} is not decoded, since its default is no such file.")
                continue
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
    if clash := next((name for name in decoded._node.writes if name in dataset.schema), None):
        raise PlanError(
            f"The files have a field {clash!r}, but so do the records. Rename it, or pass --select {column}."
        )
    return decoded


def find_data(request: Request) -> Found:
    paths = request.paths
    found = find(paths, is_binary=request.layout is not None and not all(kind_by_name(p) in _MANIFESTS for p in paths))
    return replace(found, splits={}) if found.keywords.keys() & request.keywords().keys() else found


def open_data(request: Request, found: Found | None = None) -> Opened:
    given = request.keywords()
    step = None if request.layout is None else Layout(request.layout, **_taken(given, _LAYOUT_OPTIONS))
    found = found or find_data(request)
    options = _taken(given, _decoder_options(found.kind) if step is None else ())
    records, line = _source(found, step, given, request.report)
    opened = Opened(found, records, [line], options, step, given)
    if options and not list(opened.decoders()):
        raise PlanError(f"{next(iter(options))} is for decoding files, but there is no column of files.")
    if opened.is_table and not opened.sources[0].scannable and not opened.path_columns and "paths" not in given:
        _hint_at_paths(opened.sources[0])
    if not request.select:
        return opened
    selected = f".select({', '.join(map(repr, request.select))})"
    return replace(opened, records=records.select(*request.select), lines=[line, selected])


def _decoder_options(kind: Kind) -> list[str]:
    """Arrays keep `columns`, which Frame has too."""
    if kind == "tfrecord":
        return []
    return [name for name in _DECODER_OPTIONS if name != "columns" or kind not in ("hdf5", "zarr")]


def with_arguments(opened: Opened, **more: Any) -> Opened:
    """Opens it again, with these for the source too."""
    given = opened.given | more
    records, line = _source(opened.found, opened.layout, given, None)
    records = records.select(*opened.records.schema) if opened.is_selected else records
    return replace(opened, records=records, lines=[line, *opened.lines[1:]], given=given)


def _hint_at_paths(table: ColumnSource) -> None:
    for name, spec in table.schema.items():
        if spec.dtype == "text" and not spec.shape and table.length():
            first = table.take(np.zeros(1, np.int64), np.zeros(1, np.uint64), {name})
            if len(first) and kind_by_name(first.columns[name].rows()[0]) in DECODERS:
                warn(f"{name!r} is read as text. If it names files, pass --option paths={name}.")


def _taken(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names if name in given}


def _source(found: Found, step: Layout | None, given: dict[str, Any], report: Report | None) -> tuple[Dataset, str]:
    if found.kind == "binary" and step is None:
        remedy = "If you know its fields, describe them, as in: feedline head --layout 'n: int32; x: float32[n]'"
        head = head_of(File.at(found.names[0]))[:16]
        opening = f"it starts with {head.hex(' ')}" if head else "it is empty"
        raise DataError(f"cannot tell what it holds; {opening}", place=found.names[0], remedy=remedy)
    reporting = {} if report is None else {"report": report}
    if found.kind in _MANIFESTS:
        return _manifests(found, given | reporting)
    if found.kind == "tfrecord":
        return _tfrecords(found.where, given)
    if found.kind in readers() and found.kind not in DECODERS:
        kind, reader = readers()[found.kind]
        return (
            _joined(reader, found, given) if kind.takes_one else called(reader, found.where, **found.keywords | given)
        )
    if step and fixed_size(step._fields) and not (step.allow_extra or found.class_root):
        return called(from_records, found.where, step, **given | reporting)
    if found.class_root:
        return called(from_folders, found.class_root, found.where, **given)
    return called(from_files, found.where, **given)


def _joined(reader: Callable[..., Dataset], found: Found, given: dict[str, Any]) -> tuple[Dataset, str]:
    """For a source that takes one path."""
    calls = [(name, part.keywords | given) for part in found.splits.values() or [found] for name in part.names]
    parts, lines = zip(*(called(reader, name, **keywords) for name, keywords in calls), strict=True)
    return (concat(*parts), f"fl.concat({', '.join(lines)})") if parts[1:] else (parts[0], lines[0])


def called(function: Callable[..., _T], /, *arguments: Any, **named: Any) -> tuple[_T, str]:
    """The result, and the call as Python."""
    known = list(inspect.signature(function).parameters)[len(arguments) :]
    for name in named.keys() - known:
        raise PlanError(f"{function.__name__} has no option {name!r}.{suggestion(name, known)} It has {known}.")
    shown = [f"fl.{each._label()}" if isinstance(each, Decoder) else repr(each) for each in arguments]
    shown += [f"{name}={value!r}" for name, value in named.items()]
    call = f"fl.{function.__name__}({', '.join(shown)})"
    try:
        return function(*arguments, **named), call
    except TypeError as error:
        if not named:
            raise
        raise PlanError(f"An option of {call} has the wrong type: {error}.") from None


def _manifests(found: Found, given: dict[str, Any]) -> tuple[Dataset, str]:
    files = for_each_path(File.at, found.names) if found.kind == "jsonl" else []
    for file in files if files and is_held(files, None) else ():
        _refuse_documents(file, given.get("encoding"))
    return called(readers()[found.kind][1], found.where, **given)


def _refuse_documents(file: File, encoding: str | None) -> None:
    name, text = file.name, read_text(file, encoding, quiet=True).strip()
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
        return called(from_tfrecord, where, **given)
    except DataError as error:
        if given or error.field or not error._skippable:  # Otherwise they are no Examples, or none is sound.
            raise
        if error.remedy == NOT_EXAMPLES:
            warn(f"{error.place}: {error.fact}. So the records are read as bytes, with raw=True.")
        return called(from_tfrecord, where, raw=True)
