"""Gives the rows that are read from a file the types and checks of arrays in memory."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core.columns import Dense
from feedline.core.dtypes import NUMBERS, Array, cast, decode_texts
from feedline.core.errors import RowError
from feedline.core.schema import ColumnType, fits
from feedline.formats.tables.arrow import TableColumn
from feedline.sources.chunked.groups import Field
from feedline.sources.table import as_paths
from feedline.sources.typed_columns import table_column


@dataclass(frozen=True)
class ChunkedColumn:
    """`is_path` and `root` are as for `as_paths`."""

    name: str
    field: Field
    declared: ColumnType | None
    is_path: bool = False
    root: str | None = None

    def __len__(self) -> int:
        return len(self.field)

    @property
    def _dtype(self) -> np.dtype[Any]:
        dtype = self.field.array.dtype
        for name in self.field.route:
            dtype = dtype[name].base
        return dtype

    @property
    def _notes(self) -> Mapping[str, Any]:
        return self._dtype.metadata or {}

    @property
    def _varying(self) -> Any:
        """For objects: str, bytes, the dtype of arrays, or None if only their values tell."""
        return self._notes.get("vlen")

    def _blank(self) -> Array:
        """One row that is not from the file, but like those that are."""
        array = self.field.array
        blank: Array = self.field.of(np.zeros((1, *array.shape[1:]), array.dtype))
        if isinstance(self._varying, np.dtype):
            sizes = self.declared.shape[:1] if self.declared else ()
            blank.fill(np.zeros(next(iter(sizes), 0) or 0, self._varying))
        elif self._varying:
            blank.fill(self._varying() if array.gives_text else b"")
        return blank

    @property
    def needs_all_values(self) -> bool:
        """To find its type, or how its times are written."""
        if self.declared and self.declared.dtype == "datetime" and self._dtype.kind != "M":
            return not self.declared.format
        if isinstance(self._varying, np.dtype):
            return self._varying.name not in NUMBERS or self._blank().ndim > 1
        return self._dtype.kind == "O" and self._varying is None

    def with_length(self) -> ChunkedColumn:
        """Rows of varying length have a fixed one if they all share it, as in memory."""
        if self.declared or not isinstance(self._varying, np.dtype):
            return self
        lengths = set[int]()
        for values in self.field.array.blocks():
            lengths.update(() if values is None else map(len, self.field.of(values)))
            if len(lengths) > 1:
                break
        return replace(self, declared=ColumnType(self._varying.name, (lengths.pop() if len(lengths) == 1 else None,)))

    def spec(self) -> ColumnType:
        """Also refuses a declared type that no row could have."""
        return self.typed(self._blank()).spec

    def classes(self) -> tuple[str, ...] | None:
        """The names in an HDF5 enum, if it counts them from 0."""
        members = self._notes.get("enum") or {}
        is_counted = sorted(members.values()) == list(range(len(members))) and "int" in self.spec().dtype
        return tuple(sorted(members, key=members.__getitem__)) if members and is_counted else None

    def whole(self, values: Array) -> TableColumn:
        """From all its values, which then settle its type like those of any array in memory."""
        return table_column(self.name, self._decoded(values), self.declared)

    def typed(self, values: Array) -> TableColumn:
        if values.dtype.name in NUMBERS:
            values = values.view(values.dtype.str)  # Without h5py's notes.
        column = _cast_at_once(values, self.declared) or self.whole(values)
        return as_paths(self.name, column, self.root) if self.is_path else column

    def _decoded(self, values: Array) -> Array:
        """Bytes that are said to be text. HDF5 has no other way to hold any."""
        is_text = self.is_path or (self.declared and self.declared.dtype in ("text", "path", "datetime"))
        if not is_text or not values.size or not (values.dtype.kind == "S" or isinstance(values.flat[0], bytes)):
            return values
        try:
            return decode_texts(values.reshape(-1).tolist()).reshape(values.shape)
        except RowError as error:
            raise error.moved(error.row // (values.size // len(values))) from None


def _cast_at_once(values: Array, spec: ColumnType | None) -> TableColumn | None:
    """Numbers that all fit. Leaves all else, and every error, to the conversion row by row."""
    if spec and spec.dtype in NUMBERS and values.dtype.name in NUMBERS and spec.default is None and not spec.ragged:
        with contextlib.suppress(RowError):
            if fits(values.shape[1:], spec.shape):
                return TableColumn(replace(spec, format=None), Dense(cast(values, spec.dtype, rounding=True)))
    return None
