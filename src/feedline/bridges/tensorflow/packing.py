"""Packs many elements into few arrays, and unpacks them in the graph.

Each call from TensorFlow into Python costs about 200 µs, and each array in it more, so a call carries a group.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import tf_dtype
from feedline.core.chunk import Chunk
from feedline.core.columns import empty, size_of
from feedline.core.dtypes import NUMPY_DTYPES, Array
from feedline.core.schema import Schema, Shape

# From this size on, a call costs less than the copy that grouping takes.
_LARGE_ELEMENT = 1 << 20
_WORTH_A_LOOK = 32 << 10  # Smaller arrays are copied sooner than their addresses are compared.


@dataclass(frozen=True)
class _Part:
    """One array of an element: a column, or the `values` or `offsets` of a ragged one."""

    column: str
    attribute: str | None
    dtype: str
    shape: Shape

    def arrays(self, chunk: Chunk) -> list[Any]:
        rows = chunk.columns[self.column].rows()
        if self.attribute:
            return [getattr(row, self.attribute) for row in rows]
        return rows if self.shape else [np.array(row, NUMPY_DTYPES[self.dtype]) for row in rows]


def _parts(schema: Schema) -> Iterator[_Part]:
    for name, kind in schema.items():
        if kind.ragged:
            yield _Part(name, "values", kind.dtype, kind.shape[1:])
            yield _Part(name, "offsets", "int64", (kind.shape[0] and kind.shape[0] + 1,))
        else:
            yield _Part(name, None, kind.dtype, kind.shape)


class Packing:
    """Parts whose shape follows from the batch size are stacked, alike ones together. The others go flat.

    A packed group is: the number of elements, each stack, each flat part, and a table with a row for each element
    that gives every flat part's start, size and shape. `one_a_record` names the columns whose first axis is known to
    be the batch's.
    """

    def __init__(self, schema: Schema, one_a_record: Set[str], sparse: Set[str]) -> None:
        self._schema, self._sparse = schema, sparse
        stacks: dict[tuple[str, Shape, object], list[_Part]] = {}
        self._flat: list[_Part] = []
        for part in _parts(schema):
            if part.attribute == "values" or None in part.shape[part.column in one_a_record :]:
                self._flat.append(part)
            else:
                stacks.setdefault((part.dtype, part.shape, part.attribute), []).append(part)
        self._stacks = list(stacks.values())
        self._stacked = [part for stack in self._stacks for part in stack]
        is_plain = (part.attribute and len(part.shape) == 1 and part.column in one_a_record for part in self._flat)
        self._needs_table = bool(sparse) or not all(is_plain)
        self._dtypes = [
            "int64",
            *(stack[0].dtype for stack in self._stacks),
            *(part.dtype for part in self._flat),
            "int64",
        ]

    @property
    def tf_dtypes(self) -> list[Any]:
        return list(map(tf_dtype, self._dtypes))

    def end(self) -> list[Array]:
        return [np.zeros((), np.int64), *(np.empty(0, NUMPY_DTYPES[dtype]) for dtype in self._dtypes[1:])]

    def pack(self, chunk: Chunk) -> Iterator[list[Array]]:
        arrays = {part: part.arrays(chunk) for part in (*self._stacked, *self._flat)}
        if sum(size_of(each[0]) for each in arrays.values()) >= _LARGE_ELEMENT:
            keys: list[Any] = list(range(len(chunk)))
        else:
            keys = list(
                zip([0] * len(chunk), *(map(len, arrays[part]) for part in self._stacked if part.shape), strict=True)
            )
        start = 0
        for _, run in itertools.groupby(keys):
            stop = start + len(list(run))
            yield self._pack_group({part: each[start:stop] for part, each in arrays.items()}, stop - start)
            start = stop

    def _pack_group(self, arrays: dict[_Part, list[Array]], count: int) -> list[Array]:
        stacks = [
            _joined([array for part in stack for array in arrays[part]]).reshape(
                len(stack), count, *arrays[stack[0]][0].shape
            )
            for stack in self._stacks
        ]
        table = [np.empty((count, 0), np.int64)]
        for part in self._flat if self._needs_table else ():
            shapes = np.array([array.shape for array in arrays[part]], np.int64)
            sizes = shapes.prod(axis=1)
            table += [np.cumsum(sizes) - sizes, sizes, shapes]
        return [np.array(count), *stacks, *(_joined(arrays[part]) for part in self._flat), np.column_stack(table)]

    def unpack(self, group: tuple[Any, ...], arrange: Any) -> Any:
        """A dataset of the group's elements, each put in order by `arrange`."""
        stacks, flat, table = group[1 : 1 + len(self._stacks)], group[1 + len(self._stacks) : -1], group[-1]
        stacked: dict[_Part, Any] = {}
        for stack, tensor in zip(self._stacks, stacks, strict=True):
            tensor.set_shape([len(stack), None, *stack[0].shape])
            stacked |= dict(zip(stack, tf.unstack(tensor), strict=True))
        if not self._needs_table:  # Slicing then takes no function call for each element.
            return tf.data.Dataset.from_tensor_slices(arrange(self._whole_columns(stacked, flat)))
        table.set_shape([None, sum(2 + len(part.shape) for part in self._flat)])
        widths = [width for part in self._flat for width in (1, 1, len(part.shape))]

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def element(even: tuple[Any, ...], where: tuple[Any, ...]) -> Any:
            parts = dict(zip(stacked, even, strict=True))
            for i, (part, values) in enumerate(zip(self._flat, flat, strict=True)):
                start, size, shape = where[3 * i : 3 * i + 3]
                piece = tf.slice(values, start, size)
                parts[part] = piece if len(part.shape) == 1 else tf.reshape(piece, shape)
                parts[part].set_shape(part.shape)
            return arrange(self._columns(parts))

        return tf.data.Dataset.from_tensor_slices(
            (tuple(stacked.values()), tuple(tf.split(table, widths, axis=1)))
        ).map(element)

    def _whole_columns(self, stacked: dict[_Part, Any], flat: tuple[Any, ...]) -> dict[str, Any]:
        """Of the whole group, with one more axis."""
        columns = {part.column: tensor for part, tensor in stacked.items()}
        for part, values in zip(self._flat, flat, strict=True):
            offsets = columns[part.column]
            lengths = offsets[:, 1:] - offsets[:, :-1]
            rows = tf.RaggedTensor.from_row_lengths(tf.reshape(values, [-1]), tf.reshape(lengths, [-1]), validate=False)
            count, size = tf.unstack(tf.shape(lengths, tf.int64))
            size = self._schema[part.column].shape[0] or size
            columns[part.column] = tf.RaggedTensor.from_uniform_row_length(rows, size, count, validate=False)
        return columns

    def _columns(self, parts: dict[_Part, Any]) -> dict[str, Any]:
        by_key = {(part.column, part.attribute): tensor for part, tensor in parts.items()}
        columns = {}
        for name, kind in self._schema.items():
            if not kind.ragged:
                columns[name] = by_key[name, None]
                continue
            ragged = tf.RaggedTensor.from_row_splits(by_key[name, "values"], by_key[name, "offsets"], validate=False)
            columns[name] = ragged.to_sparse() if name in self._sparse else ragged
            if name in self._sparse:
                columns[name].set_shape(kind.shape)
        return columns


def _joined(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0].reshape(-1)
    if arrays[0].nbytes >= _WORTH_A_LOOK and (whole := _as_one_view(arrays)) is not None:
        return whole
    return np.concatenate(arrays, axis=None, out=empty([sum(array.size for array in arrays)], arrays[0].dtype))


def _as_one_view(arrays: list[Array]) -> Array | None:
    """A chunk's batches are often slices of one array. None unless they are, and it starts aligned."""
    first, base = arrays[0], arrays[0].base
    if first.dtype.hasobject or (end := first.ctypes.data) % 64 or base is None:
        return None
    for array in arrays:
        if array.base is not base or array.ctypes.data != end or not array.flags.c_contiguous:
            return None
        end += array.nbytes
    return np.lib.stride_tricks.as_strided(first, [sum(array.size for array in arrays)], [first.itemsize])
