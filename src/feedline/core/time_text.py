"""Text to times, a column at once. Only the order of day and month depends on other cells; see time_order.py."""

from __future__ import annotations

import contextlib
import enum
import re
from collections.abc import Callable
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
_LONGEST_ABSENT = 4
_WESTMOST, _EASTMOST = -12 * 60, 14 * 60  # In minutes. What lies beyond is more likely the end of a span, 14:00-15:00.
_FAR_OFFSET = r"(-1[3-9]|\+1[5-9]|[-+]2\d)(:?\d\d)?$|(-12|\+14):?([1-9]\d|0[1-9])$"


class Fault(enum.IntEnum):
    NONE = 0
    MISSING = 1
    NO_TIME = 2
    IMPOSSIBLE = 3
    TOO_FINE = 4
    SWAPPABLE = 5
    NO_ZONE = 6


@dataclass(frozen=True)
class Times:
    """What some cells say. One with a fault has the value 1970-01-01."""

    cells: Any
    format: str | None
    values: Array
    faults: Array
    _misfits: dict[str, int] = field(default_factory=dict, init=False)  # By format, as many cells may ask.

    def error(self, row: int, asking: Asking) -> RowError:
        cell, fault = as_cells(self.cells.slice(row, 1))[0].as_py(), self.faults[row]
        if fault == Fault.SWAPPABLE:
            return swappable(row, cell, "in which day and month could be swapped", asking)
        expected = "datetime" if self.format is None else f'datetime as "{self.format}"'
        fact = f"expected {expected}, found {brief(cell) if cell else 'no value'}"
        if fault == Fault.TOO_FINE:
            return RowError(row, f"{fact}, which is finer than a microsecond", remedy=TOO_FINE)
        if fault == Fault.IMPOSSIBLE:
            why = "is outside the years 1 to 9999" if self.format in UNITS else "no calendar or clock has"
            return RowError(row, f"{fact}, which {why}", remedy="Mend the value, or state another format.")
        if fault == Fault.NO_ZONE:
            remedy = "If it is a span of time, keep just its start or its end."
            return RowError(row, f"{fact}, whose zone is outside -12:00 to +14:00", remedy=remedy)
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

    def part(self, start: int, stop: int) -> Times:
        return Times(self.cells[start:stop], self.format, self.values[start:stop], self.faults[start:stop])

    def or_raise(self, asking: Asking) -> Array:
        if self.faults.any():
            raise self.error(int(np.flatnonzero(self.faults)[0]), asking)
        return self.values


def swappable(row: int, cell: str, doubt: str, asking: Asking, advice: str = "") -> RowError:
    one, other = re.findall(r"(?<=\d)[-/. ]\s?", cell)[:2]
    day_first, month_first = (asking(f"%{first}{one}%{then}{other}%Y") for first, then in ("dm", "md"))
    remedy = f"State the format: {day_first} if the day comes first, or {month_first} if the month does."
    error = RowError(row, f"found {brief(cell)}, {doubt}", remedy=remedy + advice)
    error.skippable = False  # It is no fault of this record, and to skip such would lose 12 days of each month.
    return error


def as_cells(values: Any, format: str | None = None) -> Any:
    """Strings or numbers, in a list, a flat array or an Arrow array, as Arrow's text without spaces around it.

    Integers stay as they are if the format is their unit.
    """
    cells = values if isinstance(values, pa.Array) else pa.array(values)
    if format in UNITS and pa.types.is_integer(cells.type):
        return cells
    if pa.types.is_floating(cells.type):  # Arrow would write 1.58e+09.
        numbers = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.rint(numbers))
        whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
        cells = whole if is_whole.all() else pc.if_else(is_whole, whole, numbers.astype(str))
    return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))


def read_times(cells: Any, format: str | None) -> Times:
    """From what `as_cells` gives."""
    if format in UNITS and pa.types.is_integer(cells.type):
        return Times(cells, format, *_multiplied(cells, UNITS[format]))
    if format is None and (times := _iso_times(cells)) is not None:
        return times
    distinct = cells.dictionary_encode()  # Patterns are slow, and dates repeat.
    values, faults = _read_distinct(distinct.dictionary, format)
    rows = np.asarray(distinct.indices)
    return Times(cells, format, values[rows].view(MICROSECONDS), faults[rows])


def _multiplied(integers: Any, power: int) -> tuple[Array, Array]:
    """Like `_counted`, without the way through text."""
    counts, times, over = np.asarray(integers.fill_null(0)), 10 ** max(power, 0), 10 ** max(-power, 0)
    whole, rest = np.divmod(counts if counts.dtype == np.uint64 else counts.astype(np.int64), over)
    is_far = (whole < -(-FIRST // times)) | (whole > LAST // times)
    kinds = [np.asarray(integers.is_null()), is_far, rest != 0]
    faults = np.select(kinds, [Fault.MISSING, Fault.IMPOSSIBLE, Fault.TOO_FINE]).astype(np.uint8)
    return (np.where(faults, 0, whole).astype(np.int64) * times).view(MICROSECONDS), faults


def _iso_times(cells: Any) -> Times | None:
    """Arrow reads the commonest spelling many times as fast, but is slow to fail."""
    is_absent = _are_absent(cells)
    present = cells.filter(~is_absent) if is_absent.any() else cells
    if (found := _cast_by_arrow(present)) is None or ((found < FIRST) | (found > LAST)).any():
        return None
    values = np.zeros(len(cells), np.int64)
    values[~is_absent] = found
    return Times(cells, None, values.view(MICROSECONDS), is_absent * np.uint8(Fault.MISSING))


def _cast_by_arrow(cells: Any) -> Array | None:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:_SAMPLE].cast(pa.timestamp("us", zone))
            values = np.asarray(cells.cast(pa.timestamp("us", zone)).cast(pa.int64()))
            return None if zone and _has_far_offset(cells) else values
    return None


def _has_far_offset(cells: Any) -> bool:
    """Arrow takes any that is less than a day."""
    with_offset = cells.filter(pc.invert(pc.ends_with(cells, "Z")))
    return bool(pc.any(pc.match_substring_regex(with_offset, _FAR_OFFSET)).as_py())


def _are_absent(cells: Any) -> Array:
    is_absent: Array = np.asarray(pc.binary_length(cells)) <= _LONGEST_ABSENT  # So that few need the pattern.
    is_absent[is_absent.copy()] = np.asarray(pc.match_substring_regex(cells.filter(is_absent), _ABSENT))
    return is_absent


class Parts:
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
    is_absent = _are_absent(cells)
    values, faults = np.zeros(len(cells), np.int64), np.where(is_absent, Fault.MISSING, Fault.NO_TIME).astype(np.uint8)
    left = np.flatnonzero(~is_absent)
    for pattern in patterns_for(format):
        if len(left) and (parts := Parts(cells.take(left), pattern)).matches.any():
            rows, left = left[parts.matches], left[~parts.matches]
            values[rows], faults[rows] = _values(parts, format)
    faults[(faults == Fault.NONE) & ((values < FIRST) | (values > LAST))] = Fault.IMPOSSIBLE
    return np.where(faults, 0, values), faults


def _values(parts: Parts, format: str | None) -> tuple[Array, Array]:
    """Microseconds since 1970, and faults."""
    if format in UNITS:
        return _counted(parts, UNITS[format])
    return _serial(parts) if format == SPREADSHEET else _dated(parts, format)


def _serial(parts: Parts) -> tuple[Array, Array]:
    """A spreadsheet's days. It keeps milliseconds, so later digits are noise. Before March 1900, programs disagree."""
    days = parts.number("whole")
    fraction = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text("fraction"), 12, "0"), 0, 12)) / 1e12
    milliseconds = (days - 25_569) * 86_400_000 + np.rint(fraction * 86_400_000).astype(np.int64)
    return milliseconds * 1000, np.where(days <= 60, Fault.IMPOSSIBLE, Fault.NONE)


def _counted(parts: Parts, power: int) -> tuple[Array, Array]:
    """The point is moved in the text, since floats would round."""
    places = 9  # Of the fraction: enough for seconds, and for any unit some that are finer than a microsecond.
    fraction = pc.utf8_rpad(parts.text("fraction"), places, "0")
    nothing = pa.scalar("", fraction.type)
    digits = pc.binary_join_element_wise(parts.text("whole"), pc.utf8_slice_codeunits(fraction, 0, places), nothing)
    kept = pc.utf8_ltrim(pc.utf8_slice_codeunits(digits, 0, power - places), "0")
    finer = pc.utf8_slice_codeunits(digits, power - places)
    # A float of seconds, as from time.time(), prints digits beyond the microsecond that no clock gave it.
    is_too_fine = (_has_more(finer, 0) | _has_more(fraction, places)) & (power <= 0)
    is_huge = np.asarray(pc.binary_length(kept)) > 18
    sizes = _whole(pc.utf8_slice_codeunits(kept, 0, 18)) + (_whole(pc.utf8_slice_codeunits(finer, 0, 1)) >= 5)
    values = sizes * np.where(parts.equals("sign", "-"), -1, 1)
    return values, np.select([is_huge, is_too_fine], [Fault.IMPOSSIBLE, Fault.TOO_FINE])


def _has_more(digits: Any, count: int) -> Array:
    return np.asarray(pc.binary_length(pc.utf8_rtrim(digits, "0"))) > count


def _dated(parts: Parts, format: str | None) -> tuple[Array, Array]:
    month, day, is_swappable = _month_and_day(parts, format)
    days, is_a_day = _days(parts, month, day)
    within, is_a_time = _time_of_day(parts)
    offset = _offset(parts)
    faults = {
        Fault.IMPOSSIBLE: ~(is_a_day & is_a_time),
        Fault.NO_ZONE: (offset < _WESTMOST) | (offset > _EASTMOST),
        Fault.TOO_FINE: _has_more(parts.text("fraction"), 6),
        Fault.SWAPPABLE: is_swappable,
    }
    return days * 86_400_000_000 + within - offset * 60_000_000, np.select(list(faults.values()), list(faults))


def _offset(parts: Parts) -> Array:
    """In minutes east of UTC."""
    minutes: Array = parts.number("zone_hour") * 60 + parts.number("zone_minute")
    return np.where(parts.equals("sign", "-"), -minutes, minutes)


def _month_and_day(parts: Parts, format: str | None) -> tuple[Array, Array, Array]:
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


def _days(parts: Parts, month: Array, day: Array) -> tuple[Array, Array]:
    """Since 1970, and whether the calendar has each."""
    year = (parts.number("short_year") - 69) % 100 + 1969 if "short_year" in parts else parts.number("year")
    months = (year - 1970) * 12 + month - 1
    bounds = np.stack([months, months + (12 if "day_of_year" in parts else 1)])
    start, end = bounds.astype("datetime64[M]").astype("datetime64[D]").view(np.int64)
    return start + day - 1, (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)


def _time_of_day(parts: Parts) -> tuple[Array, Array]:
    """In microseconds after midnight, and whether a clock shows each. 24:00 is the end of the day."""
    hour, minute, second = map(parts.number, ("hour", "minute", "second"))
    is_am, is_pm = parts.equals("half", "a"), parts.equals("half", "p")
    is_valid = (np.maximum.reduce([minute, second, parts.number("zone_minute")]) < 60) & ~(is_am & (hour > 12))
    hour = hour + 12 * (is_pm & (hour < 12)) - 12 * (is_am & (hour == 12))
    fraction = _whole(pc.utf8_slice_codeunits(pc.utf8_rpad(parts.text("fraction"), 6, "0"), 0, 6))
    local = ((hour * 60 + minute) * 60 + second) * 1_000_000 + fraction
    return local, is_valid & (local <= 86_400_000_000)
