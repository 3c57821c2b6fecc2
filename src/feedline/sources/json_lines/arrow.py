"""Arrow's parser, for many lines at once. Wherever it might differ from the careful one, these give None."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.core.columns import Strings
from feedline.core.errors import DataError
from feedline.core.lazy import LazyModule, pa, pc
from feedline.core.limits import NESTING
from feedline.core.schema import ColumnType
from feedline.formats.json import check_nesting
from feedline.formats.tables.arrow import to_arrow

arrow_json = LazyModule("pyarrow.json")

_MOST_BYTES = 1 << 30  # Arrow counts a block's in 32 bits.


def inferred_arrays(lines: Strings) -> dict[str, Any] | None:
    """The columns, if each line is one sound object. Strings may come as times."""
    if not len(lines) or not _are_enclosed(lines) or not _are_shallow(lines):
        return None
    if (table := _read(_joined(lines), len(lines), None)) is None:
        return None
    try:
        table.validate(full=True)  # Some releases let half of a surrogate pair through.
        pairs = list(_flattened(table.column_names, table.columns))
    except (pa.ArrowException, UnicodeError):
        return None
    arrays = dict(pairs)
    return arrays if len(arrays) == len(pairs) and all(map(_is_finite, arrays.values())) else None


def typed_arrays(lines: Strings, types: Mapping[str, ColumnType]) -> dict[str, Any] | None:
    """Some columns, of lines that are known to be sound and to have these types."""
    fields = _nested({tuple(name.split(".")): _arrow_type(spec) for name, spec in types.items()})
    if fields is None or (table := _read(text := _joined(lines), len(lines), pa.schema(fields))) is None:
        return None
    arrays = dict(_flattened(table.column_names, table.columns))
    # What is missing among nested keys may stand under one key with a dot in it.
    if any("." in name and array.null_count for name, array in arrays.items()):
        return None
    # To Python, -0 is a whole number, and so has no sign.
    return None if any(map(_has_negative_zero, arrays.values())) and re.search(rb"-0(?![.eE\d])", text) else arrays


def leaves_of(array: Any) -> Any:
    return leaves_of(array.flatten()) if pa.types.is_list(array.type) else array


def largest_magnitude(array: Any) -> float:
    return max(abs(bound or 0) for bound in pc.min_max(leaves_of(array)).as_py().values())


def _are_enclosed(lines: Strings) -> bool:
    """Arrow cares nothing for lines. But no object holds `}{`, so then as many rows as lines are one for each."""
    data, starts, ends = lines.spans
    return bool(((data[starts] == ord("{")) & (data[ends - 1] == ord("}"))).all())


def _are_shallow(lines: Strings) -> bool:
    data, starts, ends = lines.spans
    openings = np.flatnonzero((data | 0x20) == ord("{"))  # That bit is all that tells [ from {.
    counts = np.searchsorted(openings, ends) - np.searchsorted(openings, starts)
    try:
        for row in np.flatnonzero(counts > NESTING.value).tolist():
            check_nesting(bytes(lines.view(row)), "the line")
    except DataError:
        return False
    return True


def _joined(lines: Strings) -> Any:
    data, starts, ends = lines.spans
    gaps = starts[1:] - ends[:-1]
    if ((gaps == 1) | (gaps == 2)).all() and np.isin(data[np.append(ends[:-1], starts[1:] - 1)], list(b"\r\n")).all():
        return data[starts[0] : ends[-1]].data  # Only line ends lie between them.
    nothing, end = (pa.scalar(text, pa.large_binary()) for text in (b"", b"\n"))
    joined = pc.binary_join_element_wise(to_arrow(lines), nothing, end)
    return memoryview(joined.buffers()[2])[: int((ends - starts).sum()) + len(lines)]


def _read(text: memoryview, rows: int, schema: Any) -> Any:
    if len(text) >= _MOST_BYTES:
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
        )
    except pa.ArrowException:
        return None
    return table if table.num_rows == rows else None


def _flattened(names: list[str], arrays: list[Any]) -> Iterator[tuple[str, Any]]:
    for name, given in zip(names, arrays, strict=True):
        array = given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given
        if pa.types.is_struct(array.type):
            yield from _flattened([f"{name}.{field.name}" for field in array.type], array.flatten())
        else:
            yield name, array


def _is_finite(array: Any) -> bool:
    """Some releases take spellings like Inf, which Python does not."""
    leaves = leaves_of(array)
    if pa.types.is_struct(leaves.type):
        return all(map(_is_finite, leaves.flatten()))
    return not pa.types.is_floating(leaves.type) or not pc.is_finite(leaves).false_count


def _has_negative_zero(array: Any) -> bool:
    leaves = leaves_of(array)
    return pa.types.is_floating(leaves.type) and bool((np.asarray(leaves).view(np.uint64) == 1 << 63).any())


def _arrow_type(spec: ColumnType) -> Any:
    dtype = pa.string() if spec.dtype == "text" else pa.from_numpy_dtype(np.dtype(spec.dtype))
    for _ in spec.shape:
        dtype = pa.list_(dtype)
    return dtype


def _nested(types: Mapping[tuple[str, ...], Any]) -> dict[str, Any] | None:
    """None if a key has a value in some lines, and an object in others."""
    groups: dict[str, dict[tuple[str, ...], Any]] = {}
    for (key, *rest), dtype in types.items():
        groups.setdefault(key, {})[tuple(rest)] = dtype
    fields = {}
    for key, group in groups.items():
        if list(group) == [()]:
            fields[key] = group[()]
        elif () in group or (inner := _nested(group)) is None:
            return None
        else:
            fields[key] = pa.struct(inner)
    return fields
