"""Builds the dataset for some files, and beside it the Python that does the same."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from feedline.cli.data.finding import Found, Kind, find, head_of, kind_by_content, kind_by_name, kind_of, readers
from feedline.cli.data.options import Request
from feedline.core.columns import Strings, as_strings
from feedline.core.errors import DataError, PlanError, Report, RowError, brief, suggestion, warn
from feedline.core.schema import ColumnType, Schema, default_of, with_default
from feedline.dataset import Dataset, concat
from feedline.engine.source import ColumnSource
from feedline.engine.step import Decoder
from feedline.formats.example.features import NOT_EXAMPLES, infer_schema
from feedline.formats.layout.fields import fixed_size
from feedline.formats.text import read_text
from feedline.formats.tfrecord import RECORD
from feedline.sources.files import from_files, from_folders
from feedline.sources.lines.index import is_held
from feedline.sources.parquet_columns import partner
from feedline.sources.records import from_records
from feedline.sources.tar.columns import usual_type
from feedline.sources.tar.reading import TarSource
from feedline.sources.tfrecord.reading import TFRecordSource, from_tfrecord
from feedline.sources.tfrecord.schema import covering
from feedline.steps.binary.layout import Layout
from feedline.steps.table.frame import Frame
from feedline.storage.compression import decompressed
from feedline.storage.files import File, as_spelt_on_disk, read_files
from feedline.storage.store import for_each_path

_T = TypeVar("_T")

# For each kind of file that is one record: its decoder, and a name for the result.
_DECODERS = {name: (make, kind.column) for name, (kind, make) in readers().items() if kind.column}
_DECODED_MEMBERS = ("audio", "images", "arrays")  # A pickle in a shard is seldom a DataFrame.
_MANIFESTS = ("csv", "jsonl")
_LAYOUT_OPTIONS = list(inspect.signature(Layout).parameters)[1:]
_DECODER_OPTIONS = [name for make, _ in _DECODERS.values() for name in inspect.signature(make).parameters]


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
    def file_count(self) -> int:
        is_folder_read = self.found.kind in readers() and readers()[self.found.kind][0].in_folder
        return (is_folder_read and sum(len(source.files) for source in self.sources)) or len(self.found.names)

    @property
    def is_table(self) -> bool:
        """Whether its cells can be looked at column by column, and may name files."""
        return self.found.kind in readers() and readers()[self.found.kind][0].is_table

    @property
    def path_columns(self) -> list[str]:
        is_stored = self.found.kind == "tfrecord"  # There a path only says where the record came from.
        names = [name for name, spec in self.records.schema.items() if spec.dtype == "path" and not spec.shape]
        return [name for name in names if not is_stored and not self._is_embedded(name)]

    @property
    def member_columns(self) -> list[str]:
        """Of tar shards: those that hold whole files."""
        return [name for name, spec in self.records.schema.items() if spec.dtype == "bytes" and self.kind == "tar"]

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
            elif (kind := self._kind_in(column)) in _DECODERS:
                yield column, _called(_DECODERS[kind][0], **(self.options or self._frame_options(column, kind)))[0]
        for column in self.member_columns:
            if (kind := kind_by_name(f".{column}") or self._kind_of_content(column)) in _DECODED_MEMBERS:
                make = _DECODERS[kind][0]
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
                continue  # The default is no such file.
            name = next((name for make, name in _DECODERS.values() if make is type(step)), "")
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
    options = _taken(given, _DECODER_OPTIONS if step is None and found.kind != "tfrecord" else ())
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


def _hint_at_paths(table: ColumnSource) -> None:
    for name, spec in table.schema.items():
        if spec.dtype == "text" and not spec.shape and table.length():
            first = table.take(np.zeros(1, np.int64), np.zeros(1, np.uint64), {name})
            if len(first) and kind_by_name(first.columns[name].rows()[0]) in _DECODERS:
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
    if found.kind in readers() and found.kind not in _DECODERS:
        kind, reader = readers()[found.kind]
        return (
            _joined(reader, found, given) if kind.takes_one else _called(reader, found.where, **found.keywords | given)
        )
    if step and fixed_size(step._fields) and not (step.allow_extra or found.class_root):
        return _called(from_records, found.where, step, **given | reporting)
    if found.class_root:
        return _called(from_folders, found.class_root, found.where, **given)
    return _called(from_files, found.where, **given)


def _joined(reader: Callable[..., Dataset], found: Found, given: dict[str, Any]) -> tuple[Dataset, str]:
    """For a source that takes one path."""
    calls = [(name, part.keywords | given) for part in found.splits.values() or [found] for name in part.names]
    parts, lines = zip(*(_called(reader, name, **keywords) for name, keywords in calls), strict=True)
    return (concat(*parts), f"fl.concat({', '.join(lines)})") if parts[1:] else (parts[0], lines[0])


def _called(function: Callable[..., _T], /, *arguments: Any, **named: Any) -> tuple[_T, str]:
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
    return _called(readers()[found.kind][1], found.where, **given)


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
        return _called(from_tfrecord, where, **given)
    except DataError as error:
        if given or error.field or not error._skippable:  # Otherwise they are no Examples, or none is sound.
            raise
        if error.remedy == NOT_EXAMPLES:
            warn(f"{error.place}: {error.fact}. So the records are read as bytes, with raw=True.")
        return _called(from_tfrecord, where, raw=True)


def _check_alike(names: list[str]) -> None:
    features = dict[str, set[str]]()
    for name in names[:: len(names) // 32 + 1]:
        with contextlib.suppress(DataError):
            features[name] = set(from_tfrecord(name).schema)
    for (name, own), (other, theirs) in itertools.combinations(features.items(), 2):
        if own and theirs and not own & theirs:
            raise PlanError(f"{name} and {other} have no feature in common. Give them apart.")


def widened(opened: Opened) -> Opened:
    """Where the schema comes from a sample: with one that covers all the records, if any does."""
    source = opened.sources[0]
    if isinstance(source, TarSource) and not opened.lines[1:]:
        return declaring(
            opened, {name: with_default(usual_type(name)) for name in source.gaps if name not in source.schema}
        )
    if not isinstance(source, TFRecordSource) or source.form != "foreign" or source.is_declared or opened.lines[1:]:
        return opened
    _check_alike(opened.found.names)
    schema = source.schema
    raw = from_tfrecord(opened.found.names, raw=True).skip_errors(report=id)
    with raw._chunks([RECORD]).shown("Reading") as chunks:
        for chunk in chunks:
            schema = _covering_all(schema, as_strings(chunk.columns[RECORD], False))
    if schema == source.schema:
        return opened
    wider = Schema({name: spec if name in source.schema else with_default(spec) for name, spec in schema.items()})
    records, line = _called(from_tfrecord, opened.found.where, schema=str(wider))
    return replace(opened, records=records, lines=[line])


def declaring(opened: Opened, types: dict[str, ColumnType]) -> Opened:
    """Opens it again with more in its schema."""
    if not types:
        return opened
    given = opened.given | {"schema": str(Schema({**Schema(opened.given.get("schema", "")), **types}))}
    records, line = _source(opened.found, opened.layout, given, None)
    records = records.select(*opened.records.schema) if opened.lines[1:] else records
    return replace(opened, records=records, lines=[line, *opened.lines[1:]], given=given)


def _covering_all(schema: Schema, records: Strings, halvings: int = 15) -> Schema:
    """But for the bad ones among them. Reading those will say what is wrong."""
    try:
        return covering(schema, infer_schema(records))
    except RowError:
        halves = (0, len(records) // 2), (len(records) // 2, len(records))
    for half in halves if len(records) > 1 and halvings else ():
        schema = _covering_all(schema, records.slice(*half), halvings - 1)
    return schema


def with_checked_files(dataset: Dataset, opened: Opened, column: str) -> Dataset:
    """A record fails if the file in that column is not sound."""
    check = functools.partial(_checked_path, dict(opened.decoders()).get(column), opened.layout is not None)
    return dataset.map(check, column, schema="path")


def with_checked_members(dataset: Dataset, opened: Opened) -> Dataset:
    """A sample fails if one of its files cannot be decoded, since tar has no checksum for them."""
    for column, step in opened.decoders() if opened.member_columns else ():
        dataset = dataset.map(
            functools.partial(_checked_member, step, opened.records.schema[column]), column, schema="bytes"
        )
    return dataset


def _checked_member(step: Decoder, spec: ColumnType, content: bytes) -> bytes:
    if spec.default is None or content != default_of(spec).item():
        step(content)
    return content


def _checked_path(usual: Decoder | None, is_stated: bool, path: str) -> str:
    """A file of another kind than its neighbours may be sound too. One of no known kind need only be readable."""
    try:
        kind = kind_by_name(path) or kind_of(File.at(as_spelt_on_disk(path)))
    except DataError:
        kind = "binary"
    make = _DECODERS[kind][0] if kind in _DECODERS and not is_stated else None
    if step := (make() if make and make is not type(usual) else usual):
        step._check_file(path)
        return path
    try:
        read_files(Strings.of([path], True))
    except RowError as error:
        raise error.at(None) from None
    return path
