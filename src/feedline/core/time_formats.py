"""The spellings of times, as patterns for Arrow whose groups are named for the parts of a time.

Arrow's own strptime has no fractions, and takes 31 February for a day in March. So a format becomes such a pattern too.
"""

from __future__ import annotations

import functools
import itertools
import re

from feedline.core.errors import PlanError

UNITS = {"s": 6, "ms": 3, "us": 0, "ns": -3}  # Each is this power of ten in microseconds.
DAY_FIRST, MONTH_FIRST = "day first", "month first"
SPREADSHEET = "spreadsheet"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NUMBER = r"(?P<sign>[+-]?)(?P<whole>\d+)(?:\.(?P<fraction>\d*))?"

_GAP = r"[\s\p{Zs}]"
_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = "(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
_ANY_WEEKDAY = rf"(?:{_WEEKDAY}\.?,?{_GAP}+)?"
_YEAR, _SHORT_YEAR = r"(?P<year>\d{4})", r"(?P<short_year>\d\d)"
_MONTH, _MONTH_NAME = r"(?P<month>\d\d?)", rf"(?P<month_name>{_NAME})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_FRACTION = r"(?:[.,](?P<fraction>\d+))?"
_HALF = rf"(?P<half>[ap])\.?{_GAP}?m\.?"
_OFFSET = r"(?P<sign>[+-])(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?"
# JavaScript and Go add the name of the zone to its offset. A name alone, such as CST, has several meanings.
_ZONE = rf"(?:{_GAP}*(?:z|utc?|gmt|(?:utc|gmt)?{_OFFSET}(?: \([^()]*\)| [a-z]{{3,5}})?))?"
_CLOCK = rf"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d){_FRACTION})?)?(?:{_GAP}*{_HALF})?"
_ANY_TIME = rf"(?:(?:[t_:]|,?{_GAP}+(?:at |- )?){_CLOCK}{_ZONE}|z)?"
_COMPACT_DATE = r"(?P<year>[12]\d{3})(?P<month>\d\d)(?P<day>\d\d)"
_BETWEEN = rf"(?:[-/.,]|{_GAP})*"
_MARK = rf"[-/.]{_GAP}?"

# None has a two-digit year, which hides its century, and which of the numbers it is.
_DATES = (
    rf"{_YEAR}(?:{_MARK}|年){_MONTH}(?:{_MARK}|月)(?P<day>\d\d?)[.日]?",
    rf"(?P<first>\d\d?)(?P<mark>{_MARK}| )(?P<next>\d\d?)(?:{_MARK}| ){_YEAR}\.?",
    rf"{_DAY}{_BETWEEN}(?:of )?{_MONTH_NAME}{_BETWEEN}{_YEAR}",
    rf"{_MONTH_NAME}{_BETWEEN}{_DAY}(?:[-/.,]|{_GAP})+{_YEAR}",
    rf"{_YEAR}{_BETWEEN}{_MONTH_NAME}{_BETWEEN}{_DAY}",
    _COMPACT_DATE,
)
_USUAL = (
    *(_ANY_WEEKDAY + date + _ANY_TIME for date in _DATES),
    rf"{_COMPACT_DATE}[-t_ ]?(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d){_FRACTION})?{_ZONE}",
    rf"{_ANY_WEEKDAY}{_MONTH_NAME}{_GAP}+{_DAY}{_GAP}+{_CLOCK}{_ZONE}{_GAP}+{_YEAR}",
    rf"{_YEAR}(?:[-/]|年){_MONTH}月?",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"{_MONTH_NAME}{_BETWEEN}{_YEAR}",
    rf"{_YEAR}{_BETWEEN}{_MONTH_NAME}",
)

_TWO_DIGITS = {"m": "month", "d": "day", "H": "hour", "I": "hour", "M": "minute", "S": "second"}
_CODES = {
    "Y": _YEAR,
    "y": _SHORT_YEAR,
    "j": r"(?P<day_of_year>\d{1,3})",
    "f": r"(?P<fraction>\d+)",
    "p": _HALF,
    "z": f"(?:z|{_OFFSET})",
    "Z": "(?:z|utc|gmt)",
    "%": "%",
    **dict.fromkeys("bB", f"(?P<month_name>{_NAME})"),
    **dict.fromkeys("aA", _WEEKDAY),
}
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d", "%h": "%b"}
_NUMERIC = {f"%{code}" for code in (*_TWO_DIGITS, *"Yyjf")}
# Each part, with those of which it needs one.
_NEEDS = {"d": "mbB", "H": "dj", "I": "p", "p": "HI", "M": "HI", "S": "M", "f": "S"}
_RIVALS = ("Yy", "mbBj", "dj", "HI", *"MSfpz")
_ADVICE = 'Write strptime codes, like "%d/%m/%Y %H:%M", or for numbers their unit: "s", "ms", "us" or "ns".'


@functools.lru_cache(maxsize=64)
def patterns_for(format: str | None) -> tuple[str, ...]:
    """Those to try in turn. Raises PlanError for a format that cannot give a time."""
    if format in UNITS:
        return (NUMBER,)
    if format == SPREADSHEET:
        return (r"(?P<whole>\d{1,7})(?:[.,](?P<fraction>\d+))?",)
    if format is None or format in (DAY_FIRST, MONTH_FIRST):
        return _USUAL
    spelled_out = re.sub("%[-#]?(.)", lambda code: _SHORTHANDS.get(f"%{code[1]}", f"%{code[1]}"), format.strip())
    tokens = re.findall(r"%.?|\s+|.", spelled_out)
    codes = [token[1:] for token in tokens if token[0] == "%"]
    if fault := _fault_among(codes):
        raise PlanError(f"The format {format!r} {fault}. {_ADVICE}")
    crowded = {token for pair in itertools.pairwise(tokens) if _NUMERIC.issuperset(pair) for token in pair}
    pattern = "".join(_pattern_of(token, token in crowded) for token in tokens)
    # So the date's format is enough, also where only some cells have a time of day.
    is_just_a_day = not {"d", "j"}.isdisjoint(codes) and {"H", "I", "z"}.isdisjoint(codes)
    return (_ANY_WEEKDAY + pattern + _ANY_TIME * is_just_a_day,)


def _fault_among(codes: list[str]) -> str | None:
    for code in codes:
        if code not in _CODES and code not in _TWO_DIGITS:
            return f"has '%{code}', which is not among {' '.join(f'%{each}' for each in (*_TWO_DIGITS, *_CODES))}"
        if code in _NEEDS and set(_NEEDS[code]).isdisjoint(codes):
            return f"has %{code} without {' or '.join(f'%{each}' for each in _NEEDS[code])}"
    for rivals in _RIVALS:
        if len(own := [code for code in codes if code in rivals]) > 1:
            return f"gives one part twice, as %{own[0]} and %{own[1]}"
    return "has no year, %Y or %y" if {"Y", "y"}.isdisjoint(codes) else None


def _pattern_of(token: str, is_crowded: bool) -> str:
    """Between other digits, a part needs both of its own: 2020111 could be in January or in November."""
    if token[0] != "%":
        return f"{_GAP}+" if token.isspace() else f"\\x{{{ord(token):x}}}"
    return _CODES.get(token[1]) or rf"(?P<{_TWO_DIGITS[token[1]]}>\d\d{'' if is_crowded else '?'})"


def formats_with_short_year(cell: str) -> list[str]:
    """Those that a cell like 31/01/20 or 31-Jan-20 may have."""
    if numbers := re.match(r"\d\d?([-/.])\d\d?\1\d\d(?!\d)", cell):
        return [numbers[1].join(f"%{code}" for code in order) for order in ("dmy", "mdy", "ymd")]
    if named := re.match(rf"\d\d?([-/. ]*)(?:{_NAME})([-/., ]*)\d\d(?!\d)", cell, re.IGNORECASE):
        return [f"%d{named[1]}%b{named[2]}%y", f"%y{named[1]}%b{named[2]}%d"]
    if named := re.match(rf"(?:{_NAME})([-/. ]*)(?:\d\d?([-/., ]+))?\d\d(?!\d)", cell, re.IGNORECASE):
        return [f"%b{named[1]}%d{named[2]}%y" if named[2] else f"%b{named[1]}%y"]
    return []
