"""Decides whether quotes enclose cells, and which lines are no rows either way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from feedline.core.errors import DataError
from feedline.formats.tables.dialect import BadQuotes, Dialect, Row, bare

_MOST_CELL_LINES = 100


def settle_quotes(dialect: Dialect, text: str, *, is_stated: bool) -> Dialect:
    may_quote = dialect.quotes and '"' in text
    return replace(dialect, quotes=_uses_quotes(dialect, text, is_stated=is_stated)) if may_quote else dialect


def _uses_quotes(dialect: Dialect, text: str, *, is_stated: bool) -> bool:
    """Transcripts often hold stray quotes. Taking those for quoting would merge rows."""
    literal = replace(dialect, quotes=False)
    try:
        spanning = [row for row in dialect.data_rows(text) if row.line != row.last_line]
    except DataError:
        if is_stated or not _is_regular(literal, text) or _quotes_whole_cells(literal, text):
            raise
        return False
    merged = spanning if spanning and _is_regular(literal, text) else list(_mostly_rows(dialect, text, spanning))
    if merged and not is_stated:
        fact = (
            f"a quote opens here and closes on line {merged[0].last_line}, yet the lines are whole rows by themselves"
        )
        remedy = "Pass quotes=False if quotes are ordinary text, or quotes=True if this is one cell."
        raise DataError(fact, place=f"{dialect.name}, line {merged[0].line}", remedy=remedy)
    return True


def _mostly_rows(dialect: Dialect, text: str, spanning: list[Row]) -> Iterator[Row]:
    """The rows that run over many lines, of which nearly each has as many cells as a row."""
    long = [row for row in spanning if row.last_line - row.line >= 10 and dialect.width > 1]
    lines = text.split("\n") if long else []
    for row in long:
        widths = [line.count(dialect.delimiter) + 1 for line in lines[row.line - 1 : row.last_line]]
        if widths.count(dialect.width) > 0.8 * len(widths):
            yield row


def _is_regular(dialect: Dialect, text: str) -> bool:
    return all(len(row.cells) == dialect.width or row.is_remark for row in dialect.rows(text))


def _quotes_whole_cells(literal: Dialect, text: str) -> bool:
    """Whether a program quoted the cells, so that a stray quote is damage rather than text."""
    quoted = [any(re.fullmatch(r'".*"', cell) for cell in row.cells) for row in literal.rows(text)]
    return any(quoted) if literal.delimiter in ",;" else sum(quoted) > len(quoted) / 2


class BadRow(NamedTuple):
    lines: range
    fault: DataError


def find_bad_rows(dialect: Dialect, text: str, *, is_stated: bool) -> list[BadRow]:
    """Under the reading of its quotes that loses fewer lines."""
    lines, literal = text.split("\n"), replace(dialect, quotes=False)
    may_be_literal = '"' in text and not is_stated and not _quotes_whole_cells(literal, text)
    readings = [list(_bad_rows(each, lines)) for each in ([dialect, literal] if may_be_literal else [dialect])]
    return min(readings, key=lambda bad: sum(len(row.lines) for row in bad))


def _bad_rows(dialect: Dialect, lines: list[str]) -> Iterator[BadRow]:
    header = bare(dialect.header) if dialect.header and dialect.width > 1 else None
    while True:
        try:
            for row in dialect.rows_in(lines[at] + "\n" for at in range(dialect.skip, len(lines))):
                if len(row.cells) != dialect.width and not row.is_remark:
                    yield _bad_row(row.line, row.last_line, dialect.wrong_width(row))
                elif bare(row.cells) == header:
                    yield _bad_row(row.line, row.last_line, second_header(f"{dialect.name}, line {row.line}"))
            return
        except BadQuotes as error:
            last = _end_of_cell(dialect, lines, error.line)
            fact = error.fact + (f", which runs to line {last}" if last > error.line else "")
            yield _bad_row(error.line, last, DataError(fact, place=error.place, remedy=error.remedy))
            dialect = replace(dialect, skip=last)


def _bad_row(first: int, last: int, fault: DataError) -> BadRow:
    fault._records = last - first + 1  # Its lines may each have been meant as one.
    return BadRow(range(first, last + 1), fault)


def _end_of_cell(dialect: Dialect, lines: list[str], first: int) -> int:
    """The line that closes the cell which line `first` leaves open, or else `first`. Those between are no rows."""
    unpaired = [n for n, line in enumerate(lines[first - 1 : first + _MOST_CELL_LINES], first) if line.count('"') % 2]
    if len(unpaired) < 2 or unpaired[0] != first:
        return first
    opens_another = re.search(f'(^|{re.escape(dialect.delimiter)})"[^"]+$', lines[unpaired[1] - 1])
    return first if opens_another else unpaired[1]


def second_header(place: str) -> DataError:
    remedy = "Remove the second header, which probably comes from joining two files."
    return DataError("the header appears again", place=place, remedy=remedy)


def blanked(text: str, bad_lines: Iterable[int]) -> str:
    """So that the others keep their numbers."""
    if not (numbers := set(bad_lines)):
        return text
    return "\n".join("" if number in numbers else line for number, line in enumerate(text.split("\n"), 1))
