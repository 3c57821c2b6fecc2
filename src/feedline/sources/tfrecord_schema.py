"""The schema of a set of TFRecord files, from a fixed sample of them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from feedline.core.chunk import Chunk, attempt, empty_chunk, join_chunks
from feedline.core.columns import Column, Strings, as_strings
from feedline.core.errors import DataError, RowError, suggestion, warn
from feedline.core.schema import ColumnType, Schema, widest
from feedline.formats.example.features import Others, parse_features
from feedline.formats.example.infer import infer_schema
from feedline.formats.example.note import read_note
from feedline.formats.tfrecord import verify
from feedline.sources.tfrecord_files import RECORD, RecordFiles

SAMPLE_FILES, SAMPLE_RECORDS, SAMPLE_BYTES = 32, 1024, 32 << 20


def find_schema(files: RecordFiles) -> Schema:
    """Faults past the first record are left for iteration to meet, so that the records before them are usable."""
    found: list[tuple[Schema, Chunk]] = []
    foreign = []
    samples = _samples(files)
    for sample in filter(len, samples):
        if (embedded := _embedded_schema(sample)) is None:
            foreign.append(sample.with_error(None))
        else:
            found.append((embedded, sample))
    if foreign:
        found.append((_inferred(join_chunks(foreign)), foreign[0]))
    if not found and (error := next((sample.error for sample in samples if sample.error), None)):
        raise error
    schema = found[0][0] if found else Schema()
    for other, sample in found[1:]:
        try:
            schema = covering(schema, other)
        except RowError as conflict:
            raise conflict.at(sample.origins.describe(0)) from None
    return schema


def reconcile(declared: Schema, files: RecordFiles) -> Schema:
    """Adds the sample rates that the files state, and warns of names that would only ever give empty values."""
    try:
        found = find_schema(files)
    except DataError:
        return declared
    types = {}
    for name, kind in declared.items():
        if found and name not in found and None in kind.shape and kind.default is None:
            warn(
                f"None of the first records has a feature {name!r}, so it is empty there.{suggestion(name, found)} "
                "If it is just rare, end its type with '= []'."
            )
        types[name] = replace(
            kind, sample_rate=kind.sample_rate or (found[name].sample_rate if name in found else None)
        )
    return Schema(types)


def covering(first: Schema, second: Schema) -> Schema:
    """A schema that reads the records of both."""
    types = {}
    for name in {**first, **second}:
        known, other = first.get(name), second.get(name)
        if known and other and (same_rank := widest(known, other)):
            types[name] = same_rank
        elif known and other and (known.dtype != other.dtype or max(known.rank, other.rank) > 1):
            remedy = "Read these files apart, or name the features that they share with schema=."
            raise RowError(0, f"expected {known}, as in the other records, found {other}", field=name, remedy=remedy)
        else:
            kind = known or second[name]
            shape = (None, *kind.shape[1:])
            types[name] = ColumnType(kind.dtype, shape, sample_rate=kind.sample_rate)
    return Schema(types)


def _samples(files: RecordFiles) -> list[Chunk]:
    filled = [number for number, file in enumerate(files.files) if file.size]
    picks = np.unique(np.linspace(0, len(filled) - 1, min(len(filled), SAMPLE_FILES)).round().astype(int))
    return [_sample(files, filled[pick], SAMPLE_RECORDS // len(picks), SAMPLE_BYTES // len(picks)) for pick in picks]


def _sample(files: RecordFiles, number: int, records: int, size: int) -> Chunk:
    """The first records of one file, as far as they are sound Examples."""

    def check(chunk: Chunk) -> dict[str, Column]:
        verify(_payloads(chunk))
        parse_features(_payloads(chunk), [], Others.IGNORE)
        return chunk.columns

    parts = []
    try:
        with files.reader(number) as reader:
            while records > 0 and size > 0 and (block := reader.read(records)):
                parts.append(attempt(files.chunk_of(number, block, 0), check))
                records, size = records - len(block), size - block.nbytes
    except DataError as error:
        parts.append(empty_chunk(error))
    return join_chunks(parts or [empty_chunk()])


def _payloads(chunk: Chunk) -> Strings:
    return as_strings(chunk.columns[RECORD], False)


def _embedded_schema(sample: Chunk) -> Schema | None:
    try:
        notes = parse_features(_payloads(sample).slice(0, 1), [], Others.IGNORE).notes
        return next((schema for _, note in notes if (schema := read_note(note)) is not None), None)
    except RowError as error:
        raise error.at(sample.origins.describe(0)) from None


def _inferred(sample: Chunk) -> Schema:
    try:
        return infer_schema(_payloads(sample))
    except RowError as error:
        if error.row == 0 or error.field is None:
            raise error.at(sample.origins.describe(error.row)) from None
        return _inferred(sample.slice(0, error.row))
