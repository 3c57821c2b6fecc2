"""Splits delimited text into columns of strings."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.formats.tables.arrow import arrow_strings
from feedline.formats.tables.dialect import Dialect

_BLOCK = 32 << 20  # A row must fit in one.


def split_cells(text: str, dialect: Dialect, *, blank_lines: bool = False) -> list[Any]:
    """An Arrow string array for each column. With `blank_lines`, those amid a single column are empty cells."""
    import pyarrow as pa

    body = text[dialect.start(text) :]
    if not dialect.width or body.isspace() or not body:
        return [pa.array([], pa.large_string())] * dialect.width
    # A blank after every line comes from converting line ends twice.
    blank_lines = blank_lines and dialect.width == 1 and re.search(r"[^\n]\n[^\n]", text) is not None
    try:
        table = _read(body.rstrip() + "\n" if blank_lines else body, dialect, blank_lines)
    except pa.ArrowInvalid as error:
        for _ in dialect.data_rows(text):  # Raises, with the line.
            pass
        raise DataError(f"cannot read the table ({error})", place=dialect.name) from None
    return [column.combine_chunks() for column in table.columns]


def empty_rows(columns: list[Any]) -> Array | None:
    """Marks the rows without a value, unless there is plainly none."""
    import pyarrow.compute as pc

    if not columns or _all_begin_with_a_sign(columns[0]):
        return None
    empty = np.asarray(functools.reduce(pc.and_, map(_is_blank, columns)))
    return empty if empty.any() else None


def _all_begin_with_a_sign(cells: Any) -> bool:
    """A quick proof that none is blank."""
    data, starts, ends = arrow_strings(cells, False).spans
    return bool((ends > starts).all() and (data[starts] - np.uint8(33) < 94).all())


def _is_blank(cells: Any) -> Any:
    import pyarrow.compute as pc

    return pc.or_(pc.utf8_is_space(cells), pc.equal(cells, ""))


def _read(body: str, dialect: Dialect, blank_lines: bool) -> Any:
    import pyarrow as pa
    import pyarrow.csv

    def skip_blanks_and_comments(row: Any) -> str:
        parsed = next(Dialect(dialect.name, dialect.delimiter, False).rows(row.text.replace('"', "")), None)
        return "skip" if parsed is None or parsed.is_remark else "error"

    names = [str(number) for number in range(dialect.width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=len(body) > _BLOCK, block_size=min(len(body) * 4 + 64, _BLOCK)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quotes else False,
            newlines_in_values=dialect.quotes and '"' in body,
            ignore_empty_lines=not blank_lines,
            invalid_row_handler=skip_blanks_and_comments,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
