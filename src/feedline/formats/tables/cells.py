"""Gives a column of text cells its type. The whole column has a say, not only its top."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.columns import Dense, as_dense
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS, Array, inexact
from feedline.core.errors import PlanError, RowError, brief, warn
from feedline.core.schema import ColumnType, declaration, default_of
from feedline.formats.tables.arrow import arrow_strings
from feedline.formats.tables.table import TableColumn, as_missing, missing_value

_INT64 = ColumnType("int64")
_WHOLE = r"[+-]?\d+"
_REAL = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_TRUTH = r"true|false"
# What spreadsheets, R and pandas write for a missing number. In a text column these are ordinary words.
_NO_NUMBER = r"|na|n/a|#n/a|<na>|nan|null|none|\\n|-|\?"
_IDENTIFIER = r"[+-]?(0\d+|\d{20,})"  # As a number, it would lose its zeros or its last digits.
_WITH_COMMA = r"[+-]?\d+(,\d+)?(e[+-]?\d+)?"
_GROUPED_BY_POINTS = r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2}(,\d{3})*|0"


def matching(cells: Any, pattern: str) -> Array:
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True))


@dataclass(frozen=True)
class Cells:
    """The cells of one column. `decimal` is the file's decimal mark, if it is known."""

    file: str
    name: str
    raw: Any
    trimmed: Any
    decimal: str | None

    def typed(self, kind: ColumnType | None) -> TableColumn:
        if kind is not None and (kind.shape or kind.dtype.startswith("complex")):
            remedy = "Read it as text, and convert it with map."
            raise PlanError(f"A cell holds one real number or string, so {self.name!r} cannot be {kind}. {remedy}")
        if kind is not None and kind.dtype in STRINGS:
            return self._strings(kind)
        if kind is None and self._is_plainly_text():
            return self._strings(ColumnType("text"))
        if kind in (None, _INT64) and (counts := self._plain_counts()) is not None:
            return TableColumn(_INT64, Dense(counts))
        numbers = self._with_points()
        absent = matching(numbers, _NO_NUMBER)
        kind = kind or ColumnType(self._infer(numbers, absent))
        return self._strings(kind) if kind.dtype == "text" else self._numbers(kind, numbers, absent)

    # Patterns take a second for each five million cells, so the two commonest kinds of column are told without them.

    def _is_plainly_text(self) -> bool:
        size = len(self.trimmed)
        sample = self.trimmed.take(np.random.default_rng(0).integers(0, size, 1000)) if size > 1000 else self.trimmed
        return len(sample) > 0 and not matching(sample, f"[-+.,\\de]*|{_REAL}|{_TRUTH}|{_NO_NUMBER}").any()

    def _plain_counts(self) -> Array | None:
        import pyarrow.compute as pc

        if not pc.all(pc.ascii_is_decimal(self.trimmed)).as_py():
            return None
        data, starts, ends = arrow_strings(self.trimmed, False).spans
        is_plain = (ends - starts).max() <= 18 and not ((data[starts] == ord("0")) & (ends - starts > 1)).any()
        return np.array(self.trimmed.cast("int64")) if is_plain else None

    def with_gaps(self) -> Any:
        """The values for a DataFrame, with NaN where they are missing."""
        column = self.typed(None)
        values = as_dense(column.values).array
        if column.bad is not None:
            values = values.astype(object if values.dtype.kind != "f" else values.dtype)
            values[column.bad] = np.nan
        return values

    def _with_points(self) -> Any:
        """With a point for a decimal comma."""
        import pyarrow.compute as pc

        has_commas = pc.any(pc.match_substring(self.trimmed, ",")).as_py()
        if self.decimal == "." or (self.decimal is None and not has_commas):
            return self.trimmed
        if self.decimal is None:
            if matching(self.trimmed, f"{_WITH_COMMA}|{_MAYBE_THOUSANDS}|{_NO_NUMBER}").all():
                example = self.trimmed.filter(pc.match_substring(self.trimmed, ","))[0].as_py()
                warn(
                    f"{self.file}, {self.name!r}: {brief(example)} may be a number or a list, so it is left as text. "
                    "Pass decimal=',' if the comma is a decimal mark, or decimal='.' if it is not."
                )
            return self.trimmed
        if matching(self.trimmed, f"{_WITH_COMMA}|{_GROUPED_BY_POINTS}|{_NO_NUMBER}").all():
            return pc.replace_substring(pc.replace_substring(self.trimmed, ".", ""), ",", ".")
        # Where the points cannot be separating thousands, a column without commas was written in the other way.
        if not has_commas and not matching(self.trimmed, _GROUPED_BY_POINTS).any():
            return self.trimmed
        return pc.replace_substring(pc.replace_substring(self.trimmed, ".", "_"), ",", ".")

    def _infer(self, numbers: Any, absent: Array) -> str:
        if absent.all() or matching(numbers, _IDENTIFIER).any():
            return "text"
        for dtype, pattern in (("int64", _WHOLE), ("bool", _TRUTH), ("float64", _REAL)):
            fitting = absent | matching(numbers, pattern)
            if fitting.all():
                return "text" if dtype == "int64" and _whole_numbers(numbers, ~absent, dtype)[1].any() else dtype
        if (fitting & ~absent).sum() >= 3 * (~fitting).sum():
            row = int(fitting.argmin())
            odd, as_text = brief(self.raw[row].as_py()), declaration(self.name, ColumnType("text"))
            warn(
                f"{self.file}, {self.name!r}: most cells are numbers, but row {row} has {odd}, "
                f"so the column is text. Mend the cell, or declare schema={as_text!r}."
            )
        return "text"

    def _strings(self, kind: ColumnType) -> TableColumn:
        import pyarrow as pa
        import pyarrow.compute as pc

        cells, empty = self.trimmed if kind.dtype == "path" else self.raw, pc.equal(self.trimmed, "")
        if kind.default is not None:
            cells = pc.if_else(
                empty, default_of(kind).item(), cells.cast(pa.large_binary()) if kind.dtype == "bytes" else cells
            )
        bad = np.asarray(empty) if kind.default is None and pc.any(empty).as_py() else None
        values = arrow_strings(cells, kind.dtype != "bytes")
        return TableColumn(kind, values, bad, as_missing(self.name, kind, "an empty cell"))

    def _numbers(self, kind: ColumnType, numbers: Any, absent: Array) -> TableColumn:
        parse = {"b": _truth_values, "f": _real_numbers}.get(NUMPY_DTYPES[kind.dtype].kind, _whole_numbers)
        values, bad = parse(numbers, ~absent, kind.dtype)
        if kind.default is None:
            bad |= absent
        else:
            values[absent] = default_of(kind)
        if not bad.any():
            return TableColumn(kind, Dense(values))
        return TableColumn(kind, Dense(values), bad, functools.partial(self._explain, kind, absent), bad & ~absent)

    def _explain(self, kind: ColumnType, absent: Array, row: int) -> RowError:
        cell = self.trimmed[row].as_py()
        if absent[row]:
            return missing_value(self.name, kind, brief(cell) if cell else "an empty cell")
        remedy = "Mend the cell, or declare another type."
        return RowError(0, f"expected {kind.dtype}, found {brief(cell)}", remedy=remedy)


# Each of these gives the values, and which of the present cells are bad.


def _truth_values(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    true = matching(cells, "true|1")
    return true.copy(), present & ~true & ~matching(cells, "false|0")


def _real_numbers(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    import pyarrow.compute as pc

    valid = matching(cells, _REAL)
    wide = np.asarray(pc.if_else(valid, pc.utf8_ltrim(cells, "+"), "0").cast("float64"))
    with np.errstate(over="ignore"):
        values = wide.astype(dtype)
    overflows = np.isinf(values) & ~matching(cells, "[+-]?inf.*") if np.isinf(values).any() else False
    return values, present & (~valid | overflows)


def _whole_numbers(cells: Any, present: Array, dtype: str) -> tuple[Array, Array]:
    import pyarrow.compute as pc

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


def has_doubtful_points(cells: Any) -> bool:
    """Whether the column is numbers like 1.250, which mean different things under the two decimal marks."""
    pointed = matching(cells, _GROUPED_BY_POINTS)
    return bool(
        pointed.any() and (pointed | matching(cells, f"{_REAL}|{_NO_NUMBER}")).all() and not has_decimal_commas(cells)
    )


def has_decimal_commas(cells: Any) -> bool:
    """Whether the column is numbers with a comma that cannot be separating thousands."""
    numbers = matching(cells, f"{_WITH_COMMA}|{_GROUPED_BY_POINTS}|{_NO_NUMBER}")
    return bool(numbers.all() and (matching(cells, ".*,.*") & ~matching(cells, _MAYBE_THOUSANDS)).any())
