"""Decodes binary files from a description of their fields."""

from __future__ import annotations

import functools
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from feedline.core.columns import Column, Jagged, Strings, as_strings
from feedline.core.dtypes import STRINGS, Array
from feedline.core.errors import DataError, PlanError, RowError, warn
from feedline.core.public import public
from feedline.core.schema import ColumnType, Schema
from feedline.formats.layout.fields import REST, Fields, Value, parse_layout, schema_of
from feedline.formats.layout.read import FOR_EXTRA_BYTES, header_size, read_layout
from feedline.formats.layout.write import write_layout
from feedline.formats.mistyped import look_like
from feedline.steps.base import Decoder, Output, naming_files, one_of
from feedline.storage.compression import FIRST_BYTES, SIGNATURE_SIZE, compression_of, decompressed
from feedline.storage.files import read_split_files, split_strings

ByteOrder = Literal["little", "big"]

_MAY_BEGIN_A_STREAM = np.array([byte in FIRST_BYTES for byte in range(256)])


class _Binary(Decoder):
    byte_order: ByteOrder
    compression: Literal["auto", "none"]
    _fields: Fields

    def _check_options(self) -> None:
        one_of(self.byte_order, "byte_order", ("little", "big"))
        one_of(self.compression, "compression", ("auto", "none"))

    def _run(self, column: Column, given: ColumnType) -> Output:
        if given.dtype != "path":
            return super()._run(column, given)
        paths = as_strings(column, True)
        headers, bodies = read_split_files(paths, header_size(self._fields))
        with naming_files(paths):
            return self._decode_parts(headers, bodies, is_own=headers.data is not bodies.data)

    def _decode(self, contents: Strings) -> Output:
        return self._decode_parts(*self._split(contents), is_own=False)

    def _split(self, contents: Strings) -> tuple[Strings, Strings]:
        return split_strings(contents, header_size(self._fields))

    def _decode_parts(self, headers: Strings, bodies: Strings, *, is_own: bool) -> Output:
        if self.compression == "auto" and _any_compressed(headers, bodies):
            (headers, bodies), is_own = self._split(_decompressed(headers, bodies)), False
        return self._read(headers, bodies, is_own)

    @abstractmethod
    def _read(self, headers: Strings, bodies: Strings, is_own: bool) -> Output: ...


def _first_bytes(strings: Strings) -> Array:
    """Zero for an empty string."""
    filled = strings.ends > strings.starts
    firsts = np.zeros(len(strings), np.uint8)
    firsts[filled] = strings.data[strings.starts[filled]]
    return firsts


def _any_compressed(headers: Strings, bodies: Strings) -> bool:
    firsts = _first_bytes(headers if (headers.ends > headers.starts).any() else bodies)
    for row in np.flatnonzero(_MAY_BEGIN_A_STREAM[firsts]).tolist():
        if compression_of(bytes(headers.view(row)[:SIGNATURE_SIZE]) + bytes(bodies.view(row)[:SIGNATURE_SIZE])):
            return True
    return False


def _decompressed(headers: Strings, bodies: Strings) -> Strings:
    contents: list[bytes] = []
    try:
        contents.extend(decompressed(header + body) for header, body in zip(headers.rows(), bodies.rows(), strict=True))
    except DataError as error:
        remedy = error.remedy or "If it only happens to begin like a compressed file, pass compression='none'."
        raise RowError(len(contents), error.fact, remedy=remedy) from None
    return Strings.of(contents)


@public
@dataclass(frozen=True)
class Layout(_Binary):
    """Reads a binary format into a column for each named field.

    >>> flow = Layout("w: int32; h: int32; flow: float32[h, w, 2]")
    >>> flow(flow.encode({"flow": [[[0.5, 1.5]]]}))["flow"].shape
    (1, 1, 2)

    Args:
        fields: `name: dtype[dims]`, joined by `;`. Sizes are arithmetic on earlier fields, `*` takes the rest,
            `== value` checks a constant, `_` skips, and `name: {...}[count]` repeats fields.
        byte_order: For fields whose dtype does not begin with `<` or `>`.
        allow_extra: Ignores bytes after the last field.
        compression: "auto" opens gzip, bz2, xz and zstd by content.
    """

    fields: str
    _: KW_ONLY
    byte_order: ByteOrder = "little"
    allow_extra: bool = False
    compression: Literal["auto", "none"] = "auto"

    def __post_init__(self) -> None:
        self._check_options()
        object.__setattr__(self, "_fields", parse_layout(self.fields, self.byte_order == "big"))

    @property
    def schema(self) -> Schema:
        """The columns that it gives."""
        return schema_of(self._fields)

    def _decoded_type(self) -> Schema:
        return self.schema

    def _read(self, headers: Strings, bodies: Strings, is_own: bool) -> Output:
        return read_layout(self._fields, headers, bodies, allow_extra=self.allow_extra, is_own=is_own)

    def encode(self, values: Mapping[str, Any]) -> bytes:
        """The bytes of one record. Constants, skips, and fields that are just another's size may be left out."""
        try:
            return write_layout(self._fields, values)
        except RowError as error:
            raise error.at(None) from None


@public
@dataclass(frozen=True)
class Raw(_Binary):
    """Reads bytes that are just the values of one array, like "float32[3]" or "int16[?, 2]".

    `byte_order` and `compression` are as in `Layout`.
    """

    type: str | ColumnType
    _: KW_ONLY
    byte_order: ByteOrder = "little"
    compression: Literal["auto", "none"] = "auto"

    def __post_init__(self) -> None:
        self._check_options()
        kind = self._decoded_type()
        if kind.dtype in STRINGS or kind.shape.count(None) > 1 or kind.default is not None or kind.ragged:
            raise PlanError(f"Raw reads numbers, with at most one '?' and no default, like 'float32[?]'; found {kind}.")
        dims = tuple(REST if size is None else size for size in kind.shape)
        object.__setattr__(self, "_fields", (Value("", kind.dtype, dims, self.byte_order == "big"),))

    def _decoded_type(self) -> ColumnType:
        return self.type if isinstance(self.type, ColumnType) else ColumnType.parse(str(self.type))

    def _read(self, headers: Strings, bodies: Strings, is_own: bool) -> Column:
        if self._decoded_type().dtype not in ("uint8", "int8"):
            _refuse_base64(bodies)
        try:
            column = read_layout(self._fields, headers, bodies, allow_extra=False, is_own=is_own)[""]
        except RowError as error:
            error.field = None
            if error.remedy == FOR_EXTRA_BYTES:
                error.remedy = "If its length varies, write '?' for one size."
            raise
        # Files of one set are of one dtype, so the first will do.
        kind = self._decoded_type()
        if isinstance(column, Jagged) and look_like("float64", kind, column.values, column.offsets[:2]).any():
            warn(f"Raw reads {kind}, but the values look like float64. Declare that, or else use a Layout.")
        return column


@functools.cache
def _base64_bytes() -> Array:
    return np.array([re.fullmatch(rb"[\w+/-]", bytes([byte])) is not None for byte in range(256)])


def _refuse_base64(contents: Strings) -> None:
    """Any text of the right length would pass for numbers. Random bytes are this much like base64 once in 2**28."""
    rows = np.flatnonzero(contents.ends - contents.starts >= 8)
    for offset in range(6):
        rows = rows[_base64_bytes()[contents.data[contents.starts[rows] + offset]]]
    for row in rows.tolist():
        found = re.fullmatch(rb"([\w+/\r\n-]+)(={0,2})\s*", contents.view(row))
        if found and 2 * len(found[1]) + 8 * len(found[2]) >= 28:
            remedy = "Decode it with Base64() first. If these really are numbers, read them with a Layout."
            raise RowError(row, "expected raw numbers, found base64 text", remedy=remedy)
