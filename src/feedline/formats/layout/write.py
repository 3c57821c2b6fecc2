"""Writes one record in a layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core.dtypes import Array, as_string
from feedline.core.errors import RowError, brief, suggestion
from feedline.core.schema import ColumnType, write_shape
from feedline.core.values import conform
from feedline.formats.layout.fields import REST, Fields, Group, Value, evaluate, schema_of


def write_layout(fields: Fields, values: Mapping[str, Any]) -> bytes:
    if not isinstance(values, Mapping):
        remedy = "Encode one record at a time."
        raise RowError(0, f"expected a dict by field name, found {brief(values)}", remedy=remedy)
    schema = schema_of(fields)
    for name in values:
        if name not in schema:
            remedy = f"The fields are {list(schema)}.{suggestion(name, schema)}"
            raise RowError(0, "the layout has no such field", field=name, remedy=remedy)
    return b"".join(_write_fields(fields, values, {}))


def _write_fields(fields: Fields, values: Mapping[str, Any], outer: dict[str, Array]) -> Iterator[bytes]:
    known, implied = dict(outer), dict(reversed(list(_implied_sizes(fields, values))))
    for field in fields:
        try:
            if isinstance(field, Group):
                yield from _write_group(field, values, known)
            else:
                yield _write_value(field, values.get(field.name, field.constant), implied.get(field.name), known)
        except RowError as error:
            error.field = field.name if error.field is None else f"{field.name}.{error.field}"
            raise


def _implied_sizes(fields: Fields, values: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """What the values say about the fields that are their sizes."""
    for field in fields:
        if isinstance(field, Group):
            repetitions = _repetitions(field, values)
            own = {inner.name for inner in field.fields}
            within = _implied_sizes(field.fields, repetitions[0]) if repetitions else ()
            sizes = [(name, size) for name, size in within if name not in own]
            yield from [(field.count, len(repetitions)), *sizes] if isinstance(field.count, str) else sizes
        elif field.name in values:
            try:
                shape = _array(field, values[field.name]).shape
            except RowError as error:
                raise error.moved(field=field.name) from None
            yield from ((size, found) for size, found in zip(field.dims, shape, strict=True) if isinstance(size, str))


def _repetitions(group: Group, values: Mapping[str, Any]) -> list[dict[str, Any]]:
    prefix = f"{group.name}."
    own = {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
    try:
        return [dict(zip(own, each, strict=True)) for each in zip(*own.values(), strict=True)]
    except (TypeError, ValueError):
        raise RowError(0, f"expected the same number of values for each field of {group.name!r}") from None


def _write_group(group: Group, values: Mapping[str, Any], known: dict[str, Array]) -> Iterator[bytes]:
    repetitions = _repetitions(group, values)
    count = len(repetitions) if group.count == REST else int(evaluate(group.count, known, 1)[0])
    if repetitions and count != len(repetitions):
        raise RowError(0, f"expected {count:,} repetitions, found {len(repetitions):,}")
    for number in range(count):
        yield from _write_fields(group.fields, repetitions[number] if repetitions else {}, known)


def _array(field: Value, value: Any) -> Array:
    if not field.is_string:
        return np.asarray(conform(value, ColumnType(field.dtype, (None,) * len(field.dims)), True))
    if value is field.constant and field.dtype == "bytes" and isinstance(value, str):
        value = value.encode()
    string = as_string(value, field.dtype)
    try:
        data = string.encode() if isinstance(string, str) else string
    except UnicodeEncodeError:
        raise RowError(0, "expected text, found half of a surrogate pair") from None
    return np.frombuffer(data.ljust(field.fixed_size or 0, b"\0") if field.dtype == "text" else data, np.uint8)


def _write_value(field: Value, value: Any, implied: int | None, known: dict[str, Array]) -> bytes:
    shape = [None if size == REST else int(evaluate(size, known, 1)[0]) for size in field.dims]
    value = implied if value is None else value
    if value is None and not field.hidden:
        raise RowError(0, "no value is given, and none follows from the others")
    if value is None:
        array = np.zeros([size or 0 for size in shape], field.stored_dtype)
    else:
        array = field.expected if value is field.constant and not field.is_string else _array(field, value)
    if any(size not in (None, found) for size, found in zip(shape, array.shape, strict=True)):
        raise RowError(0, f"expected {field.dtype}{write_shape(shape)}, found {write_shape(array.shape)}")
    if field.constant is not None and value is not field.constant:
        expected = _array(field, field.constant) if field.is_string else field.expected
        if array.tobytes() != expected.tobytes():
            raise RowError(0, f"expected {brief(field.constant)}, found {brief(value)}")
    known[field.name] = array.reshape(-1)
    return array.astype(field.stored_dtype).tobytes()
