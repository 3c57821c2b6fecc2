"""Gives a column of text cells its type, and warns where that may not be what its writer meant."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from feedline.core.columns import Dense, as_dense
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS, Array, inexact
from feedline.core.errors import PlanError, RowError, brief
from feedline.core.lazy import pa, pc
from feedline.core.schema import ColumnType, declaration, default_of
from feedline.formats.tables.arrow import TableColumn, arrow_strings, as_missing, missing_value, scalar_column
from feedline.formats.tables.slices import by_slices, slices
from feedline.formats.tables.spelling import (
    IDENTIFIER,
    NO_NUMBER,
    REAL,
    TRUTH,
    WHOLE,
    are_meant_as_numbers,
    fits,
    is_like_a_number,
    matching,
    respelled,
)
from feedline.formats.tables.times import spelled_times

_MOST_LABELS = 1000

_INT64 = ColumnType("int64")
_SAMPLE = 200
_WITH_COMMA = r"[+-]?\d+(,\d+)?(e[+-]?\d+)?"
_GROUPED_BY_POINTS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})*|0"


def declaring(name: str, dtype: str, shape: tuple[int | None, ...] = ()) -> str:
    return f"schema={declaration(name, ColumnType(dtype, shape))!r}"


def _text_doubt(name: str, sample: list[str], row: int, cell: str, decimal: str | None) -> str | None:
    """A warning, if there is cause, about a column that is text because of this cell."""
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


def _rounding_doubt(name: str, cells: Any, values: Array) -> str | None:
    """Of a column of floats: ids and precise times have more digits than those hold."""
    large = (values >= 1e9) | (values <= -1e9)
    if not large.any():
        return None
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


def _twin_doubt(name: str, cells: Any, sample: Any) -> str | None:
    """Of a column of text: labels that look the same would count as different classes."""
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


@dataclass(frozen=True)
class Cells:
    """The cells of one column. `decimal` is the file's decimal mark, if it is known."""

    file: str
    name: str
    raw: Any
    trimmed: Any
    decimal: str | None
    tell: Callable[[str], None]

    def typed(self, spec: ColumnType | None) -> TableColumn:
        if spec is not None and (spec.shape or spec.dtype.startswith("complex")):
            remedy = "Read it as text, and convert it with map."
            raise PlanError(f"A cell holds one real number or string, so {self.name!r} cannot be {spec}. {remedy}")
        if spec is not None and spec.dtype in STRINGS:
            return self._strings(spec)
        if spec is not None and spec.dtype == "datetime":
            return self._times(spec)
        if spec is None and self._is_plainly_text():
            self._tell(_twin_doubt(self.name, self.raw, self._sample(self.raw)))
            return self._strings(ColumnType("text"))
        if spec in (None, _INT64) and (counts := self._plain_counts()) is not None:
            return TableColumn(_INT64, Dense(counts))
        numbers = self.with_points()
        absent = matching(numbers, NO_NUMBER)
        if spec is not None:
            return self._declared(spec, numbers, absent)
        if (dtype := self._infer(numbers, absent)) == "text":
            return self._strings(ColumnType("text"))
        column = self._numbers(ColumnType(dtype), numbers, absent)
        return self._exact(column, numbers, absent) if dtype == "float64" else column

    def _tell(self, doubt: str | None) -> None:
        if doubt:
            self.tell(f"{self.file}, {self.name!r}: {doubt}")

    # Patterns take a second for each five million cells, so the two commonest kinds of column are told without them.

    def _sample(self, cells: Any) -> Any:
        return cells.take(_sample_rows(len(cells))) if len(cells) > _SAMPLE else cells

    def _is_plainly_text(self) -> bool:
        sample = self._sample(self.trimmed)
        plain = matching(sample, f"{REAL}|{TRUTH}|{NO_NUMBER}")
        if plain.all():
            return False
        others = [cell for cell in sample.filter(~plain).to_pylist() if not is_like_a_number(cell)]
        return len(others) > 0.6 * len(sample)

    def _plain_counts(self) -> Array | None:
        if not pc.all(pc.ascii_is_decimal(self.trimmed)).as_py():
            return None
        cells = self.trimmed
        if not all(_are_plain_digits(cells[rows]) for rows in slices(len(cells))):
            return None
        return by_slices(lambda rows: (np.asarray(cells[rows].cast("int64")),), len(cells))[0]

    def with_gaps(self, column: TableColumn) -> Array:
        """The values for a DataFrame: NaN where they are missing, and the cell itself where it does not fit."""
        values = as_dense(column.values).array
        if column.bad is None:
            return values
        wrong = np.flatnonzero(() if column.wrong is None else column.wrong)
        values = values.astype(object if values.dtype.kind != "f" or len(wrong) else values.dtype)
        values[column.bad] = np.nan
        values[wrong] = self.trimmed.take(wrong).to_pylist()
        return values

    def with_points(self) -> Any:
        """With a point for a decimal comma."""
        if self.decimal != ",":
            return self.trimmed
        if matching(self.trimmed, f"{_WITH_COMMA}|{_GROUPED_BY_POINTS}|{NO_NUMBER}").all():
            return pc.replace_substring(pc.replace_substring(self.trimmed, ".", ""), ",", ".")
        # Where the points cannot be separating thousands, a column without commas was written in the other way.
        has_commas = pc.any(pc.match_substring(self.trimmed, ",")).as_py()
        if not has_commas and not matching(self.trimmed, _GROUPED_BY_POINTS).any():
            return self.trimmed
        return pc.replace_substring(pc.replace_substring(self.trimmed, ".", "_"), ",", ".")

    def _infer(self, numbers: Any, absent: Array) -> str:
        if absent.all():
            return "text"
        identifiers = matching(numbers, IDENTIFIER)
        for dtype, pattern in (("int64", WHOLE), ("bool", TRUTH), ("float64", REAL)):
            fitting = absent | matching(numbers, pattern)
            if fitting.all() and dtype == "int64":
                return "text" if identifiers.any() or _parsed(numbers, ~absent, dtype)[1].any() else dtype
            if fitting.all() and not identifiers.any():
                return dtype
        if fitting.all() or not identifiers.any():
            row = int((fitting & ~identifiers).argmin())
            sample = self._sample(self.trimmed.filter(~absent)).to_pylist()
            self._tell(_text_doubt(self.name, sample, row, self.trimmed[row].as_py(), self.decimal))
        return "text"

    def _exact(self, column: TableColumn, numbers: Any, absent: Array) -> TableColumn:
        """Whole numbers that floats would round are int64, even if some are written like 7.0."""
        values = as_dense(column.values).array
        if (doubt := _rounding_doubt(self.name, numbers, values)) and np.abs(values).max() >= 2**53:
            whole = self._numbers(_INT64, numbers, absent)
            if whole.wrong is None or not whole.wrong.any():
                return whole
        self._tell(doubt)
        return column

    def _declared(self, spec: ColumnType, numbers: Any, absent: Array) -> TableColumn:
        """Once a column is said to hold numbers, other spellings of them are no guess."""
        column = self._numbers(spec, numbers, absent)
        if column.wrong is None or not column.wrong.any():
            return column
        cells = [respelled(cell, self.decimal) for cell in numbers.filter(column.wrong).to_pylist()]
        return self._numbers(spec, pc.replace_with_mask(numbers, column.wrong, pa.array(cells, numbers.type)), absent)

    def _strings(self, spec: ColumnType) -> TableColumn:
        cells, empty = self.trimmed if spec.dtype == "path" else self.raw, pc.equal(self.trimmed, "")
        if spec.default is not None:
            cells = cells.cast(pa.large_binary()) if spec.dtype == "bytes" else cells
            cells = pc.if_else(empty, default_of(spec).item(), cells)
        bad = np.asarray(empty) if spec.default is None and pc.any(empty).as_py() else None
        values = arrow_strings(cells, spec.dtype != "bytes")
        return TableColumn(spec, values, bad, as_missing(self.name, spec, "an empty cell"))

    def _files(self) -> list[tuple[str, int]]:
        """The name and the number of rows of each, if the cells come from several."""
        return []

    def _times(self, spec: ColumnType) -> TableColumn:
        try:
            times = spelled_times(self.name, self.trimmed, spec, self._files())
        except RowError as error:
            raise error.moved(field=self.name).at(f"{self.file}, row {error.row}") from None
        return times.marking(scalar_column(self.name, times.array, replace(spec, format=None)))

    def _numbers(self, spec: ColumnType, numbers: Any, absent: Array) -> TableColumn:
        values, bad = _parsed(numbers, ~absent, spec.dtype)
        if spec.default is None:
            bad |= absent
        else:
            values[absent] = default_of(spec)
        if not bad.any():
            return TableColumn(spec, Dense(values))
        explain = functools.partial(_explain, self.name, self.trimmed, spec, absent)
        return TableColumn(spec, Dense(values), bad, explain, bad & ~absent)


def _are_plain_digits(cells: Any) -> bool:
    """Of cells that are digits: whether none is too long, or has leading zeros."""
    data, starts, ends = arrow_strings(cells, False).spans
    return bool((ends - starts).max() <= 18 and not ((data[starts] == ord("0")) & (ends - starts > 1)).any())


def _explain(name: str, cells: Any, spec: ColumnType, absent: Array, row: int) -> RowError:
    cell = cells[row].as_py()
    if absent[row]:
        return missing_value(name, spec, brief(cell) if cell else "an empty cell")
    remedy = "Mend the cell, or declare another type."
    if "," in cell and is_like_a_number(cell):
        remedy = "Pass decimal=',' if the comma is a decimal mark, or decimal='.' if it separates thousands."
    return RowError(0, f"expected {spec.dtype}, found {brief(cell)}", remedy=remedy)


@functools.lru_cache(1)
def _sample_rows(size: int) -> Array:
    return np.random.default_rng(0).choice(size, _SAMPLE, replace=False)


# Each of these gives the values, and which of the present cells are bad.


def _parsed(cells: Any, present: Array, dtype: str) -> tuple[Array, ...]:
    parse = {"b": _truth_values, "f": _real_numbers}.get(NUMPY_DTYPES[dtype].kind, _whole_numbers)
    return by_slices(lambda rows: parse(cells[rows], present[rows], dtype), len(cells))


def _truth_values(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    true = matching(cells, "true|1")
    return true.copy(), present & ~true & ~matching(cells, "false|0")


def _real_numbers(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    valid = matching(cells, REAL)
    wide = np.asarray(pc.if_else(valid, pc.utf8_ltrim(cells, "+"), "0").cast("float64"))
    with np.errstate(over="ignore"):
        values = wide.astype(dtype)
    overflows = np.isinf(values) & ~matching(cells, "[+-]?inf.*") if np.isinf(values).any() else False
    return values, present & (~valid | overflows)


def _whole_numbers(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    simple = matching(cells, r"-?\d{1,18}")
    wide = np.asarray(pc.if_else(simple, cells, "0").cast("int64"))
    values = wide.astype(dtype)
    bad = inexact(wide, values, rounding=False) | (present & ~simple)
    # Very long numbers, and those written as +3 or 3.0.
    others, limits = present & ~simple, np.iinfo(dtype)
    if others.any():
        rows = np.flatnonzero(others & matching(cells, r"[+-]?\d{1,40}(\.0*)?"))
        for row, cell in zip(rows.tolist(), cells.take(rows).to_pylist(), strict=True):
            if limits.min <= (number := int(cell.partition(".")[0])) <= limits.max:
                values[row], bad[row] = number, False
    return values, bad


def may_group_by_points(columns: list[Any]) -> str | None:
    """A number like 1.250, if there is one, and none with a point that can only be a decimal mark."""
    grouped = f"{_GROUPED_BY_POINTS}|{WHOLE}|{NO_NUMBER}"
    pointed = [cells for cells in columns if matching(cells[:_SAMPLE], r"[+-]?\d*\.\d+").any()]
    if not pointed or not all(matching(cells[:_SAMPLE], grouped).all() for cells in pointed):
        return None
    if not all(matching(cells, grouped).all() for cells in pointed):
        return None
    return str(next(cell for cell in pointed[0][:_SAMPLE].to_pylist() if "." in cell))


def has_doubtful_points(cells: Any) -> bool:
    """Whether the column is numbers like 1.250, which mean different things under the two decimal marks."""
    pointed = matching(cells, _GROUPED_BY_POINTS)
    return bool(
        pointed.any() and (pointed | matching(cells, f"{REAL}|{NO_NUMBER}")).all() and not has_decimal_commas(cells)
    )


def doubtful_point(cells: Any) -> str:
    """The first of the cells for which `has_doubtful_points` holds."""
    return str(cells[int(matching(cells, _GROUPED_BY_POINTS).argmax())].as_py())


def has_decimal_points(cells: Any) -> bool:
    """Whether a number has a point that cannot be separating thousands."""
    return bool((matching(cells, r"[+-]?\d*\.\d+") & ~matching(cells, _GROUPED_BY_POINTS)).any())


def has_decimal_commas(cells: Any) -> bool:
    """Whether the column is numbers with a comma that cannot be separating thousands."""
    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return False
    numbers = matching(cells, f"{_WITH_COMMA}|{_GROUPED_BY_POINTS}|{NO_NUMBER}")
    return bool(numbers.all() and (matching(cells, ".*,.*") & ~matching(cells, _MAYBE_THOUSANDS)).any())
