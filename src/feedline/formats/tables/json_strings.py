"""Numbers that were saved as JSON strings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from feedline.core.errors import brief
from feedline.core.schema import ColumnType
from feedline.formats.tables import spelling
from feedline.formats.tables.doubts import declaring
from feedline.formats.tables.spelling import fits

_SAMPLE = 200
# Digits under such a name are quoted on purpose.
_NAME_OF_A_CODE = re.compile(r"(?i:(^|[^a-z])(u?u?ids?|idx|key|code|zip|phone|version)(_str)?)$|[a-z](Id|ID)$")


def as_numbers(value: Any) -> Any:
    """For a column that is declared to hold them. What is no number stays as it is."""
    if isinstance(value, list):
        return list(map(as_numbers, value))
    if not isinstance(value, str):
        return value
    cell = spelling.respelled(value.strip(), None)
    if fits(cell, r"[+-]?\d{1,40}(\.0*)?"):
        return int(cell.partition(".")[0])
    return float(cell) if fits(cell, spelling.REAL) else None if fits(cell, spelling.NO_NUMBER) else value


def strings_doubt(name: str, values: list[Any], kind: ColumnType) -> str | None:
    present = [value for value in values if value is not None]
    sample = list(itertools.islice(_strings(present[:: len(present) // _SAMPLE + 1]), 10 * _SAMPLE))
    if (
        _NAME_OF_A_CODE.search(name)
        or not spelling.are_meant_as_numbers(sample)
        or any(fits(s, spelling.IDENTIFIER) for s in sample)
    ):
        return None
    numbers = list(filter(spelling.is_like_a_number, sample))
    dtype = "int64" if all(fits(cell, spelling.WHOLE) for cell in numbers) else "float64"
    as_declared, as_text = declaring(name, dtype, kind.shape), declaring(name, "text", kind.shape)
    remedy = f"To read numbers, declare {as_declared}; to keep the text, {as_text}."
    if any(isinstance(as_numbers(cell), str) for cell in numbers):
        remedy = f"Save plain numbers, or declare {as_text} and convert it with map."
    return f"the values look like numbers, but are strings like {brief(numbers[0])}, so the column is text. {remedy}"


def _strings(values: list[Any]) -> Iterator[str]:
    for value in values:
        yield from _strings(value) if isinstance(value, list) else [value.strip()]
