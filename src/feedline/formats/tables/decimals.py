"""Arrow's decimals as numbers, by way of their digits: its own cast does not always give the nearest float."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from feedline.core.errors import RowError
from feedline.core.lazy import pa, pc
from feedline.core.schema import ColumnType, declaration
from feedline.formats.tables.converted import Converted

_SAFE_DIGITS = 15  # Any number of so many comes back from a float64.


def decimal_numbers(name: str, array: Any, spec: ColumnType, is_declared: bool) -> Converted:
    """A float stands for a decimal if that is how it is printed. Whoever declares floats has accepted rounding."""
    texts = array.cast(pa.large_string())
    if spec.dtype.startswith(("float", "complex")):
        numbers, wrong = texts.cast(pa.float64()), np.zeros(len(array), bool)
        if not is_declared and array.type.precision > _SAFE_DIGITS:
            wrong = np.asarray(pc.not_equal(_digits(texts), _digits(numbers.cast(texts.type))).fill_null(False))
    else:
        whole = pa.uint64() if spec.dtype == "uint64" else pa.int64()
        numbers = array.cast(whole, safe=False)
        back = numbers.cast(texts.type)
        is_same = pc.and_(pc.equal(_digits(texts), _digits(back)), _are_close(texts, back))
        wrong = ~np.asarray(is_same.fill_null(True))
    return Converted(pc.if_else(wrong, None, numbers), wrong, functools.partial(_too_long, name, spec, texts))


def _digits(texts: Any) -> Any:
    """The significant ones."""
    return pc.utf8_trim(pc.replace_substring_regex(texts, r"[-.]|[eE].*", ""), "0")


def _are_close(texts: Any, others: Any) -> Any:
    """With the same digits, that leaves only the sign and the place of the point."""
    return pc.equal(texts.cast(pa.float64()), others.cast(pa.float64()))


def _too_long(name: str, spec: ColumnType, texts: Any, row: int) -> RowError:
    rounded, kept = (declaration(name, ColumnType(dtype, spec.shape)) for dtype in ("float64", "text"))
    remedy = f"Declare schema={rounded!r} to accept rounding, or schema={kept!r} to keep every digit."
    return RowError(row, f"found the decimal {texts[row].as_py()}, which {spec.dtype} cannot hold", remedy=remedy)
