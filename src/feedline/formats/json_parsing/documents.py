"""A column of JSON documents to typed columns: by Arrow where that is sure to agree, and else one by one."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from feedline.core.columns import Column, Strings
from feedline.core.errors import DataError, RowError, map_rows, suggestion
from feedline.core.schema import ColumnType
from feedline.formats.json_parsing.arrow import document_arrays
from feedline.formats.json_parsing.records import Record, parse_document
from feedline.formats.json_parsing.values import WHOLE, column_of_array, column_of_values, parsed_as
from feedline.formats.text import codec_of


def decode_objects(documents: Strings, types: Mapping[str, ColumnType]) -> dict[str, Column]:
    return _decode(documents, types, None)


def decode_values(documents: Strings, spec: ColumnType) -> Column:
    """Each whole document is one value."""
    return _decode(documents, {WHOLE: spec}, WHOLE)[WHOLE]


def _decode(documents: Strings, types: Mapping[str, ColumnType], whole: str | None) -> dict[str, Column]:
    arrays = document_arrays(documents, {name: parsed_as(spec) for name, spec in types.items()}, whole)
    contents = Strings(*documents.spans)
    records = functools.cache(lambda: map_rows(lambda each: parse_document(_text(each), whole), contents.rows()))

    def column(key: str, spec: ColumnType) -> Column:
        name = None if whole else key
        if arrays and (quick := column_of_array(name, arrays[key], spec)) is not None:
            return quick
        parsed = records()
        try:
            return column_of_values(name, [record.get(key) for record in parsed], spec)
        except RowError as error:
            raise _with_hint(error, key, parsed[error.row], types).moved(field=name) from None

    return {key: column(key, spec) for key, spec in types.items()}


def _text(content: bytes) -> str:
    codec = codec_of(content, None) or "utf-8"
    try:
        return content.decode(codec)
    except UnicodeDecodeError as error:
        fact = f"found bytes that are not {codec.upper()} text, at byte {error.start:,}"
        raise DataError(fact, remedy="Save the document as UTF-8.") from None


def _with_hint(error: RowError, key: str, record: Record, types: Mapping[str, ColumnType]) -> RowError:
    if key not in record:
        others = [name for name in record if name not in types]
        inner = next((name for name in others if name.startswith(f"{key}.")), None)
        hint = suggestion(key, others) if inner is None else f" It is an object, whose keys are named like {inner!r}."
        error.remedy = f"{error.remedy}{hint}"
    return error
