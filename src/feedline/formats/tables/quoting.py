"""Decides whether quotes enclose cells, and which lines are no rows either way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from feedline.core.errors import DataError
from feedline.formats.tables.dialect import BadQuotes, Dialect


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
    if spanning and not is_stated and _is_regular(literal, text):
        fact = f"a quote opens here and closes on line {spanning[0].last_line}, yet each line is a whole row by itself"
        remedy = "Pass quotes=False if quotes are ordinary text, or quotes=True if this is one cell."
        raise DataError(fact, place=f"{dialect.name}, line {spanning[0].line}", remedy=remedy)
    return True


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
    """Under the reading of its quotes that finds fewer."""
    lines, literal = text.split("\n"), replace(dialect, quotes=False)
    may_be_literal = '"' in text and not is_stated and not _quotes_whole_cells(literal, text)
    return min((list(_bad_rows(each, lines)) for each in [dialect, literal][: 1 + may_be_literal]), key=len)


def _bad_rows(dialect: Dialect, lines: list[str]) -> Iterator[BadRow]:
    header = dialect.header if dialect.width > 1 else None
    while True:
        try:
            for row in dialect.rows_in(lines[at] + "\n" for at in range(dialect.skip, len(lines))):
                if len(row.cells) != dialect.width and not row.is_remark:
                    yield BadRow(range(row.line, row.last_line + 1), dialect.wrong_width(row))
                elif tuple(row.cells) == header:
                    fault = second_header(f"{dialect.name}, line {row.line}")
                    yield BadRow(range(row.line, row.last_line + 1), fault)
            return
        except BadQuotes as error:
            yield BadRow(range(error.line, error.line + 1), error)
            dialect = replace(dialect, skip=error.line)


def second_header(place: str) -> DataError:
    remedy = "Remove it; it probably comes from joining two files."
    return DataError("the header appears again", place=place, remedy=remedy)


def blanked(text: str, bad_lines: Iterable[int]) -> str:
    """So that the others keep their numbers."""
    if not (numbers := set(bad_lines)):
        return text
    return "\n".join("" if number in numbers else line for number, line in enumerate(text.split("\n"), 1))
