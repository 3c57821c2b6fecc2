"""Text to times, a column at once. Only the order of day and month depends on other cells; `settled` finds it."""

from __future__ import annotations

import contextlib
import enum
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.core.dtypes import MICROSECONDS, TOO_FINE, Array
from feedline.core.errors import RowError, brief
from feedline.core.lazy import pa, pc
from feedline.core.time_formats import (
    DAY_FIRST,
    MONTH_FIRST,
    MONTHS,
    NUMBER,
    SPREADSHEET,
    UNITS,
    formats_with_short_year,
    patterns_for,
)

# Words how to state a format, such as schema='date: datetime @ "%d/%m/%Y"'.
Asking = Callable[[str], str]

_ABSENT = r"(?i)^(|nat|na|n/a|#n/a|<na>|nan|null|none|\\n|-|\?)$"
FIRST, LAST = np.array(["0001-01-01", "9999-12-31T23:59:59.999999"], MICROSECONDS).view(np.int64).tolist()
_SAMPLE = 16


class Fault(enum.IntEnum):
    NONE = 0
    MISSING = 1
    NO_TIME = 2
    IMPOSSIBLE = 3
    TOO_FINE = 4
    SWAPPABLE = 5


@dataclass(frozen=True)
class Times:
    """What some cells say. One with a fault has the value 1970-01-01."""

    cells: Any
    format: str | None
    values: Array
    faults: Array
    _misfits: dict[str, int] = field(default_factory=dict, init=False)  # By format, as many cells may ask.

    def error(self, row: int, asking: Asking) -> RowError:
        cell, fault = self.cells[row].as_py(), self.faults[row]
        if fault == Fault.SWAPPABLE:
            return _swappable(row, cell, "in which day and month could be swapped", asking)
        expected = "datetime" if self.format is None else f'datetime as "{self.format}"'
        fact = f"expected {expected}, found {brief(cell) if cell else 'no value'}"
        if fault == Fault.TOO_FINE:
            return RowError(row, f"{fact}, which is finer than a microsecond", remedy=TOO_FINE)
        if fault == Fault.IMPOSSIBLE:
            why = "is outside the years 1 to 9999" if self.format in UNITS else "no calendar or clock has"
            return RowError(row, f"{fact}, which {why}", remedy="Mend the value, or state another format.")
        if fault == Fault.MISSING:
            return RowError(row, fact, remedy="Fill it in, or leave the record out.")
        return RowError(row, fact, remedy=self._remedy(cell, asking))

    def _remedy(self, cell: str, asking: Asking) -> str:
        if self.format not in (None, DAY_FIRST, MONTH_FIRST):
            return "Mend the value, or state another format."
        if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
            return f"If it counts days, as a date does in a spreadsheet, state that: {asking(SPREADSHEET)}."
        if re.fullmatch(NUMBER, cell):
            units = f'{asking("s")} for seconds since 1970, or "ms", "us" or "ns"'
            return f'A number needs its unit: {units}. Digits of a date need their format, like "%Y" or "%d%m%Y".'
        if formats := formats_with_short_year(cell):
            for each in set(formats).difference(self._misfits):
                self._misfits[each] = int((read_times(self.cells, each).faults > Fault.MISSING).sum())
            wrong = [self._misfits[each] for each in formats]
            best = " or ".join(asking(each) for each, count in zip(formats, wrong, strict=True) if count == min(wrong))
            return f"A year of two digits needs the format, and then is one from 1969 to 2068: {best}."
        if re.search(r"\d:\d\d.* (?![AP]M)[A-Z]{3,4}\b", cell):
            return "The name of a zone can have several meanings. Write its offset, like -05:00."
        return f"Mend the value, or state the format, as in {asking('%d/%m/%Y %H:%M')}."

    def or_raise(self, asking: Asking) -> Array:
        if self.faults.any():
            raise self.error(int(np.flatnonzero(self.faults)[0]), asking)
        return self.values


def _swappable(row: int, cell: str, doubt: str, asking: Asking) -> RowError:
    one, other = re.findall(r"(?<=\d)[-/. ]\s?", cell)[:2]
    day_first, month_first = (asking(f"%{first}{one}%{then}{other}%Y") for first, then in ("dm", "md"))
    remedy = f"State the format: {day_first} if the day comes first, or {month_first} if the month does."
    error = RowError(row, f"found {brief(cell)}, {doubt}", remedy=remedy)
    error.skippable = False  # It is no fault of this record, and to skip such would lose 12 days of each month.
    return error


def as_cells(values: Any) -> Any:
    """Strings or numbers, in a list, a flat array or an Arrow array, as Arrow's text without spaces around it."""
    cells = values if isinstance(values, pa.Array) else pa.array(values)
    if pa.types.is_floating(cells.type):  # Arrow would write 1.58e+09.
        numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.rint(numbers))
        whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
        cells = whole if is_whole.all() else pc.if_else(is_whole, whole, numbers.astype(str))
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))


def read_times(cells: Any, format: str | None) -> Times:
    """From what `as_cells` gives."""
    if format is None and (values := _iso_times(cells)) is not None:
        return Times(cells, format, values, np.zeros(len(cells), np.uint8))
    distinct = cells.dictionary_encode()  # Patterns are slow, and dates repeat.
    values, faults = _read_distinct(distinct.dictionary, format)
    rows = np.asarray(distinct.indices)
    return Times(cells, format, values[rows].view(MICROSECONDS), faults[rows])


def _iso_times(cells: Any) -> Array | None:
    """Arrow reads the commonest spelling many times as fast, but is slow to fail."""
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:_SAMPLE].cast(pa.timestamp("us", zone))
            values = np.array(cells.cast(pa.timestamp("us", zone)).cast(pa.int64()))
            return values.view(MICROSECONDS) if ((values >= FIRST) & (values <= LAST)).all() else None
    return None


class _Parts:
    """The groups of a pattern, for the cells that match it."""

    def __init__(self, cells: Any, pattern: str) -> None:
        found = pc.extract_regex(cells, f"(?i)^(?:{pattern})$")
        self.matches = np.asarray(found.is_valid())
        self._groups = dict(zip((each.name for each in found.type), found.drop_null().flatten(), strict=True))
        self._count = int(self.matches.sum())

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> Any:
        return pc.utf8_lower(self._groups[name]) if name in self else pa.repeat("", self._count)

    def equals(self, name: str, text: str) -> Array:
        return np.asarray(pc.equal(self.text(name), text))

    def number(self, name: str, absent: int = 0) -> Array:
        if name not in self:
            return np.full(self._count, absent)
        return _whole(self._groups[name])


def _whole(digits: Any) -> Array:
    return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))


def _read_distinct(cells: Any, format: str | None) -> tuple[Array, Array]:
    is_absent = np.asarray(pc.match_substring_regex(cells, _ABSENT))
    values, faults = np.zeros(len(cells), np.int64), np.where(is_absent, Fault.MISSING, Fault.NO_TIME).astype(np.uint8)
    left = np.flatnonzero(~is_absent)
    for pattern in patterns_for(format):
        if len(left) and (parts := _Parts(cells.take(left), pattern)).matches.any():
            rows, left = left[parts.matches], left[~parts.matches]
            values[rows], faults[rows] = _values(parts, format)
    faults[(faults == Fault.NONE) & ((values < FIRST) | (values > LAST))] = Fault.IMPOSSIBLE
    return np.where(faults, 0, values), faults


def _values(parts: _Parts, format: str | None) -> tuple[Array, Array]:
    """Microseconds since 1970, and faults."""
    if format in UNITS:
        return _counted(parts, UNITS[format])
    return _serial(parts) if format == SPREADSHEET else _dated(parts, format)


def _serial(parts: _Parts) -> tuple[Array, Array]:
    """A spreadsheet's days. It keeps milliseconds, so later digits are noise. Before March 1900, programs disagree."""
    days = parts.number("whole")
    fraction = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text("fraction"), 12, "0"), 0, 12)) / 1e12
    milliseconds = (days - 25_569) * 86_400_000 + np.rint(fraction * 86_400_000).astype(np.int64)
    return milliseconds * 1000, np.where(days <= 60, Fault.IMPOSSIBLE, Fault.NONE)


def _counted(parts: _Parts, power: int) -> tuple[Array, Array]:
    """The point is moved in the text, since floats would round."""
    places = 9  # Of the fraction: enough for seconds, and for any unit some that are finer than a microsecond.
    fraction = pc.utf8_rpad(parts.text("fraction"), places, "0")
    nothing = pa.scalar("", fraction.type)
    digits = pc.binary_join_element_wise(parts.text("whole"), pc.utf8_slice_codeunits(fraction, 0, places), nothing)
    kept = pc.utf8_ltrim(pc.utf8_slice_codeunits(digits, 0, power - places), "0")
    is_too_fine = _has_more(pc.utf8_slice_codeunits(digits, power - places), 0) | _has_more(fraction, places)
    is_huge = np.asarray(pc.binary_length(kept)) > 18
    values = _whole(pc.utf8_slice_codeunits(kept, 0, 18)) * np.where(parts.equals("sign", "-"), -1, 1)
    return values, np.select([is_huge, is_too_fine], [Fault.IMPOSSIBLE, Fault.TOO_FINE])


def _has_more(digits: Any, count: int) -> Array:
    return np.asarray(pc.binary_length(pc.utf8_rtrim(digits, "0"))) > count


def _dated(parts: _Parts, format: str | None) -> tuple[Array, Array]:
    month, day, is_swappable = _month_and_day(parts, format)
    days, is_a_day = _days(parts, month, day)
    within, is_a_time = _time_of_day(parts)
    faults = [~(is_a_day & is_a_time), _has_more(parts.text("fraction"), 6), is_swappable]
    return days * 86_400_000_000 + within, np.select(faults, [Fault.IMPOSSIBLE, Fault.TOO_FINE, Fault.SWAPPABLE])


def _month_and_day(parts: _Parts, format: str | None) -> tuple[Array, Array, Array]:
    """And whether they might be the other way round."""
    if "first" in parts:
        first, then = parts.number("first"), parts.number("next")
        is_day_first = first > 12 if format is None else format == DAY_FIRST
        is_swappable = (np.maximum(first, then) <= 12) & (first != then) & (format is None)
        return np.where(is_day_first, then, first), np.where(is_day_first, first, then), is_swappable
    month = parts.number("month", 1)
    if "month_name" in parts:
        short = pc.utf8_slice_codeunits(parts.text("month_name"), 0, 3)
        month = np.asarray(pc.index_in(short, pa.array(MONTHS, short.type)).fill_null(-1)) + 1
    return month, parts.number("day_of_year" if "day_of_year" in parts else "day", 1), np.zeros(len(month), bool)


def _days(parts: _Parts, month: Array, day: Array) -> tuple[Array, Array]:
    """Since 1970, and whether the calendar has each."""
    year = (parts.number("short_year") - 69) % 100 + 1969 if "short_year" in parts else parts.number("year")
    months = (year - 1970) * 12 + month - 1
    bounds = np.stack([months, months + (12 if "day_of_year" in parts else 1)])
    start, end = bounds.astype("datetime64[M]").astype("datetime64[D]").view(np.int64)
    return start + day - 1, (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)


def _time_of_day(parts: _Parts) -> tuple[Array, Array]:
    """In microseconds after midnight in UTC, and whether a clock shows each. 24:00 is the end of the day."""
    hour, minute, second = map(parts.number, ("hour", "minute", "second"))
    zone_hour, zone_minute = parts.number("zone_hour"), parts.number("zone_minute")
    is_am, is_pm = parts.equals("half", "a"), parts.equals("half", "p")
    is_valid = (np.maximum.reduce([minute, second, zone_minute]) < 60) & (zone_hour < 24) & ~(is_am & (hour > 12))
    hour = hour + 12 * (is_pm & (hour < 12)) - 12 * (is_am & (hour == 12))
    fraction = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text("fraction"), 6, "0"), 0, 6))
    local = ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction
    offset = (zone_hour * 60 + zone_minute) * np.where(parts.equals("sign", "-"), -60_000_000, 60_000_000)
    return local - offset, is_valid & (local <= 86_400_000_000)


def settled(pieces: Iterable[Times], asking: Asking) -> str | None:
    """The format for a column, given all its pieces as read without one. The row of the error counts through them.

    A date like 13/02/2020 tells the order only for those with its separator: where a spreadsheet has misread a column,
    it has written the dates that it swapped in its own way, and left the others.
    """
    doubts, proofs, start = dict[str, tuple[int, str]](), dict[str, dict[str, str]](), 0
    for piece in pieces:
        for order, mark, row in witnesses_in(piece):
            if order is None:
                doubts.setdefault(mark, (start + row, piece.cells[row].as_py()))
            else:
                proofs.setdefault(order, {}).setdefault(mark, piece.cells[row].as_py())
        start += len(piece.cells)
    for mark, (row, cell) in sorted(doubts.items(), key=lambda item: item[1]):
        if len(proofs) > 1:
            both = " and ".join(brief(next(iter(own.values()))) for own in proofs.values())
            raise _swappable(row, cell, f"in which day and month could be swapped: the column has both {both}", asking)
        if not any(mark in own for own in proofs.values()):
            raise _swappable(row, cell, "in which day and month could be swapped, and no other date tells", asking)
    return next(iter(proofs)) if doubts else None


def witnesses_in(times: Times) -> list[tuple[str | None, str, int]]:
    """For each separator, the first row that proves each order, and under None the first that needs one."""
    pair = r"\D*(?P<first>\d\d?)(?P<mark>[-/. ])\s?(?P<next>\d\d?)[-/. ]\s?\d{4}.*"
    is_pair = np.asarray(pc.match_substring_regex(times.cells, f"^{pair}"))  # Far quicker than to extract.
    rows = np.flatnonzero(is_pair & np.isin(times.faults, (Fault.NONE, Fault.SWAPPABLE)))
    rows = rows[np.unique(np.asarray(times.cells.take(rows).dictionary_encode().indices), return_index=True)[1]]
    parts = _Parts(times.cells.take(rows), f"(?s:{pair})")
    kinds = {
        None: times.faults[rows] == Fault.SWAPPABLE,
        DAY_FIRST: parts.number("first") > 12,
        MONTH_FIRST: parts.number("next") > 12,
    }
    found = [(order, mark, rows[own & parts.equals("mark", mark)]) for order, own in kinds.items() for mark in "-/. "]
    return [(order, mark, int(own[0])) for order, mark, own in found if len(own)]


def read_column(cells: Any, format: str | None, asking: Asking) -> Times:
    """Like `read_times`, for all the cells of a column."""
    times = read_times(cells, format)
    return read_times(cells, settled([times], asking)) if (times.faults == Fault.SWAPPABLE).any() else times
