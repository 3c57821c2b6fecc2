"""How a delimited text file is written: its delimiter, its quoting, and where its table begins."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.core.errors import DataError, plural
from feedline.formats.tables.spaces import unpadded, with_tabs

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith("#")

    @property
    def is_remark(self) -> bool:
        """Among the data, a comment must look less like a value: `#2 take.wav` is none."""
        return self.cells == [""] or re.match(r"\s*#(\s|#|$)", self.cells[0]) is not None


def bare(cells: Iterable[str]) -> list[str]:
    """Without spaces, or the byte-order mark that joining two files leaves."""
    return [cell.lstrip("\ufeff").strip() for cell in cells]


class BadQuotes(DataError):
    line = 0


@dataclass(frozen=True)
class Dialect:
    """`skip` counts the lines before the first row of data, and `width` the cells in a row.

    `gap` is the pattern of the spaces between cells, which `normalized` turns into the delimiter.
    `doubts` are warnings about what had to be guessed. With `keeps_empty`, a line of nothing but delimiters is a row.
    """

    name: str
    delimiter: str
    quotes: bool
    skip: int = 0
    width: int = 0
    header: tuple[str, ...] | None = None
    gap: str | None = None
    doubts: tuple[str, ...] = ()
    keeps_empty: bool = False

    @property
    def shown_delimiter(self) -> str:
        return repr(" " if self.gap else self.delimiter)

    def normalized(self, text: str) -> str:
        """The text as the other methods take it."""
        if self.gap:
            return with_tabs(text, self.gap, self.quotes)
        return unpadded(text, self.delimiter) if self.quotes else text

    def rows(self, text: str) -> Iterator[Row]:
        """Those that are not blank."""
        return self.rows_in(found[0] for found in _LINE.finditer(text, self.start(text)))

    def rows_in(self, lines: Iterable[str]) -> Iterator[Row]:
        """Of the lines that follow those skipped."""
        quoting: Any = csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE
        # The module's limit on a cell is one for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
        reader, line = csv.reader(lines, delimiter=self.delimiter, quoting=quoting, strict=True), self.skip + 1
        try:
            for cells in reader:
                is_kept = self.keeps_empty and len(cells) == self.width
                if is_kept or "".join(cells).strip() or cells == [""]:  # That is a line with two quotes.
                    yield Row(line, self.skip + reader.line_num, cells)
                line = self.skip + reader.line_num + 1
        except csv.Error as error:
            remedy = 'Double each quote inside a quoted cell (""), or pass quotes=False if quotes are ordinary text.'
            fault = BadQuotes(f"cannot read the row ({error})", place=f"{self.name}, line {line}", remedy=remedy)
            fault.line = line
            raise fault from None

    def data_rows(self, text: str) -> Iterator[Row]:
        """Also leaves out comments, and raises at a row of the wrong width."""
        for row in self.rows(text):
            if len(row.cells) == self.width:
                yield row
            elif not row.is_remark:
                raise self.wrong_width(row)

    def wrong_width(self, row: Row) -> DataError:
        fact = f"expected {plural(self.width, 'cell')}, found {len(row.cells)}"
        fact += f" in a row that runs to line {row.last_line}" if row.last_line > row.line else ""
        remedy = (
            f"Put quotes around cells that contain {self.shown_delimiter}. If that is not the delimiter, pass "
            "delimiter=; if lines come before the table, pass skip_lines=. To leave such lines out, pass "
            "report=print, or use: feedline convert --skip-errors"
        )
        return DataError(fact, place=f"{self.name}, line {row.line}", remedy=remedy)

    def start(self, text: str) -> int:
        return max((line.end() for line in itertools.islice(_LINE.finditer(text), self.skip)), default=0)
