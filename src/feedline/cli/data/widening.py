"""A schema that covers all the records of TFRecords that other software wrote."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace

from feedline.cli.data.opening import Opened, called
from feedline.core.columns import Strings, as_strings
from feedline.core.errors import DataError, PlanError, RowError
from feedline.core.schema import Schema, with_default
from feedline.formats.blocks import RECORD
from feedline.formats.example.features import infer_schema
from feedline.sources.tfrecord.reading import TFRecordSource, from_tfrecord
from feedline.sources.tfrecord.schema import covering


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
    if not isinstance(source, TFRecordSource) or source.form != "foreign" or source.is_declared or opened.is_selected:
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
    records, line = called(from_tfrecord, opened.found.where, schema=str(wider))
    return replace(opened, records=records, lines=[line])


def _covering_all(schema: Schema, records: Strings, halvings: int = 15) -> Schema:
    """But for the bad ones among them. Reading those will say what is wrong."""
    try:
        return covering(schema, infer_schema(records))
    except RowError:
        halves = (0, len(records) // 2), (len(records) // 2, len(records))
    for half in halves if len(records) > 1 and halvings else ():
        schema = _covering_all(schema, records.slice(*half), halvings - 1)
    return schema
