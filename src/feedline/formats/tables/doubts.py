"""Warnings about a column whose type or values may not be what its writer meant. Each is None if there is no doubt."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import brief
from feedline.core.schema import ColumnType, declaration
from feedline.formats.tables.spelling import (
    NO_NUMBER,
    REAL,
    WHOLE,
    are_meant_as_numbers,
    fits,
    is_like_a_number,
    matching,
    respelled,
)

_MOST_LABELS = 1000


def declaring(name: str, dtype: str, shape: tuple[int | None, ...] = ()) -> str:
    return f"schema={declaration(name, ColumnType(dtype, shape))!r}"


def text_doubt(name: str, sample: list[str], row: int, cell: str, decimal: str | None) -> str | None:
    """Of a column that is text because of this cell."""
    if not are_meant_as_numbers(sample):
        return None
    as_text, as_numbers = declaring(name, "text"), declaring(name, "float64")
    if "," in cell and fits(re.sub(r"[\s'.,]", "", respelled(cell, None)), REAL) and decimal is None:
        return (
            f"{brief(cell)} may be a number or a list, so it is left as text. Declare {as_text}; or {as_numbers}, "
            "with decimal=',' if the comma is a decimal mark, or decimal='.' if it separates thousands."
        )
    if decimal == "." and "," in cell:
        return None
    if fits(respelled(cell.replace(",", ".") if decimal == "," else cell, decimal), REAL):
        remedy = f"To read numbers, declare {as_numbers}; to keep the text, {as_text}."
    elif is_like_a_number(cell) and not cell.startswith("#"):
        remedy = f"Save plain numbers, or declare {as_text} and convert it with map."
    else:
        remedy = f"Mend the cell, or declare {as_text}."
        if row == 0:
            remedy += " If the row is the header, pass header=True; if it holds units, pass skip_lines= and names=."
    return f"the cells look like numbers, but row {row} has {brief(cell)}, so the column is text. {remedy}"


def rounding_doubt(name: str, cells: Any, values: Array) -> str | None:
    """Of a column of floats: ids and precise times have more digits than those hold."""
    large = np.abs(values) >= 1e9
    if not large.any():
        return None
    import pyarrow.compute as pc

    remedy = f"Declare {declaring(name, 'text')} to keep the cells, or {declaring(name, 'float64')} to accept that."
    long, seen = large & (np.asarray(pc.binary_length(cells)) >= 16), dict[float, str]()
    if np.abs(values[large]).max() < 2**53:  # Then only neighbours can merge, which few do.
        distinct, counts = np.unique(values[long], return_counts=True)
        long &= np.isin(values, distinct[counts > 1])
    rows = np.flatnonzero(long)
    rows = rows[matching(cells.take(rows), r"[+-]?\d+(\.\d*)?")]
    for row, cell, value in zip(rows.tolist(), cells.take(rows).to_pylist(), values[rows].tolist(), strict=True):
        exact = Decimal(cell)
        if exact != Decimal(seen.setdefault(value, cell)) or (exact != value and exact == exact.to_integral_value()):
            return f"row {row} has {brief(cell)}, whose last digits float64 cannot hold. {remedy}"
    shortened = r"\d\.\d{4,5}E\+1[1-9]"
    first = cells[int(large.argmax())].as_py()
    if "E" in first and fits(first, shortened) and matching(cells, rf"{shortened}|{WHOLE}|{NO_NUMBER}").all():
        return (
            f"{brief(first)} is how a spreadsheet shortens a long number, whose last digits are then lost. "
            f"Save the column again as text, or declare {declaring(name, 'float64')} to accept that."
        )
    return None


def twin_doubt(name: str, cells: Any, sample: Any) -> str | None:
    """Of a column of text: labels that look the same would count as different classes."""
    import pyarrow.compute as pc

    if len(sample) < len(cells) and len(sample.unique()) > len(sample) / 4:
        return None
    distinct, seen = cells.unique()[:_MOST_LABELS], dict[str, str]()
    for cell in distinct.filter(pc.less(pc.binary_length(distinct), 64)).to_pylist():
        look = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip()
        if look[:1].isalnum() and (twin := seen.setdefault(look, cell)) != cell:
            return (
                f"{twin!a} and {cell!a} look the same, but differ in their spaces or the form of their accents. "
                f"Mend the cells, or declare {declaring(name, 'text')} to keep them apart."
            )
    return None
