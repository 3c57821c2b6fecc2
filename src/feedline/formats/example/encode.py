"""Typed columns to framed Examples."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.columns import Column, Strings, as_jagged, as_strings, encode_texts
from feedline.core.dtypes import STRINGS, object_array
from feedline.core.errors import RowError
from feedline.core.schema import ColumnType, Schema
from feedline.formats import tensor_proto
from feedline.formats.example.decode import list_kind
from feedline.formats.example.features import BYTES, DTYPE_OF_KIND
from feedline.formats.tfrecord import LARGEST_RECORD


def needs_tensor(kind: ColumnType) -> bool:
    """Whether an Example's three lists would lose the precision or the shape."""
    return kind.dtype in ("float64", "uint64", "complex64", "complex128") or (kind.rank > 1 and None in kind.shape)


def encode_examples(columns: dict[str, Column], schema: Schema, count: int, note: str = "") -> memoryview:
    """The bytes of `count` TFRecords. The note goes into the first."""
    features = []
    for name, kind in schema.items():
        try:
            features.append((name, *_feature(columns[name], kind)))
        except RowError as error:
            raise error.moved(field=name) from None
    return _native.write_examples(features, count, note, LARGEST_RECORD).data


def _feature(column: Column, kind: ColumnType) -> tuple[Any, ...]:
    one_each = np.arange(len(column) + 1)
    if needs_tensor(kind):
        return BYTES, one_each, *Strings.of(_tensors(column, kind)).spans
    if kind.dtype in STRINGS and not kind.shape:
        return BYTES, one_each, *as_strings(column, kind.dtype != "bytes").spans
    flat = as_jagged(column)
    if kind.dtype in STRINGS:
        return BYTES, flat.offsets, *Strings.of(flat.values.tolist(), kind.dtype != "bytes").spans
    stored = list_kind(kind.dtype) or BYTES
    return stored, flat.offsets, flat.values.astype(DTYPE_OF_KIND[stored], copy=False)


def _tensors(column: Column, kind: ColumnType) -> list[bytes]:
    arrays = column.rows()
    if kind.dtype in ("text", "path"):
        arrays = [object_array(encode_texts(array.ravel().tolist())).reshape(array.shape) for array in arrays]
    return [tensor_proto.serialize(array, "bytes" if kind.dtype in STRINGS else kind.dtype) for array in arrays]
