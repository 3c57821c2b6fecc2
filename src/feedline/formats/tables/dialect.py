"""Works out how a delimited text file is written: its delimiter, its quoting, and where its table begins."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from feedline.core.errors import DataError, plural

_DELIMITERS = "\t|;,"  # On a tie the earlier wins, because it is less likely to be part of a value.
_USUAL_NAMES = {"path", "filename", "label", "transcript"}
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_FILE_NAME = re.compile(r".*[^\s.]\.([A-Za-z][A-Za-z0-9]{1,7})")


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
    """`skip` counts the lines before the first row of data, and `width` the cells in a row."""

    name: str
    delimiter: str
    quotes: bool
    skip: int = 0
    width: int = 0
    header: tuple[str, ...] | None = None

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
                if "".join(cells).strip() or cells == [""]:  # That is a line with two quotes.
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
            f"Put quotes around cells that contain {self.delimiter!r}. If that is not the delimiter, pass "
            "delimiter=; if lines come before the table, pass skip_lines=. To leave such lines out, pass "
            "report=print, or use: feedline convert --skip-errors"
        )
        return DataError(fact, place=f"{self.name}, line {row.line}", remedy=remedy)

    def start(self, text: str) -> int:
        return max((line.end() for line in itertools.islice(_LINE.finditer(text), self.skip)), default=0)


def find_dialect(
    name: str, text: str, *, delimiter: str | None, quotes: bool | None, header: bool | None, skip_lines: int
) -> Dialect:
    """Whatever is None is found from the text; but for `quotes`, which `settle_quotes` decides."""
    if stated := re.match(r'"?sep=(.)"?[^\w\n]*\n', text, re.IGNORECASE):
        delimiter, skip_lines = delimiter or stated[1], max(skip_lines, 1)
        if not delimiter.isascii() or delimiter == '"':
            raise DataError(f"{delimiter!r} cannot be the delimiter", place=f"{name}, line 1", remedy="Use commas.")
    options = [Dialect(name, mark, quotes is not False, skip_lines) for mark in delimiter or _DELIMITERS]
    dialect = max(options, key=lambda option: _regularity(option, text))
    return _find_table(dialect, _sample(dialect, text), header)


def _sample(dialect: Dialect, text: str) -> list[Row]:
    try:
        return list(itertools.islice(dialect.rows(text), _SAMPLE_ROWS))
    except BadQuotes:
        return list(itertools.islice(replace(dialect, quotes=False).rows(text), _SAMPLE_ROWS))


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in [row for row in rows if not row.is_comment] or rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def _regularity(dialect: Dialect, text: str) -> tuple[float, bool]:
    rows = _sample(dialect, text)
    # Titles above the table do not count against a delimiter, as long as they are few.
    titles = next((i for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if row.filled > 1), 0)
    width, share = _usual_width(rows[titles:])
    if width < 2 or titles > max(len(rows) - titles, 4):
        return 0, dialect.delimiter == ","
    return share - titles / 1000, False


def _find_table(dialect: Dialect, rows: list[Row], header: bool | None) -> Dialect:
    width = _usual_width(rows)[0]
    rows = list(itertools.dropwhile(lambda row: row.is_comment and len(row.cells) != width, rows))
    if not rows:
        return dialect
    top = _count_titles(rows) if header is not False else 0
    if header is None:
        header = _is_header(rows[top], rows[top + 1 :])
    if not header:
        return replace(dialect, skip=rows[0].line - 1, width=len(rows[0].cells))
    return replace(dialect, skip=rows[top].last_line, width=len(rows[top].cells), header=tuple(rows[top].cells))


def _count_titles(rows: list[Row]) -> int:
    """Rows of one cell and comments are titles, but only above a row that is clearly a header."""
    top = next((i for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if row.filled > 1 and not row.is_comment), 0)
    if top == 0 or not _is_header(rows[top], rows[top + 1 :]):
        return 0
    first_cells = [row.cells[0].strip() for row in rows[top:]]
    if any(
        not row.is_comment and _is_like(row.cells[0].strip(), first_cells) for row in rows[:top] if len(row.cells) > 1
    ):
        return 0  # It is a row of data with empty cells.
    narrow = all(len(row.cells) < len(rows[top].cells) for row in rows[:top])
    return top if narrow or _stands_out(rows[top], rows[top + 1 :]) else 0


def _columns(top: Row, below: list[Row]) -> Iterator[tuple[str, list[str]]]:
    alike = [row.cells for row in below if len(row.cells) == len(top.cells)]
    for i, cell in enumerate(top.cells):
        yield cell.strip(), [cells[i].strip() for cells in alike if cells[i].strip()]


def _kind(cell: str) -> str:
    is_number = _NUMBER.fullmatch(cell) or cell in ("nan", "NaN", "NA", "N/A", "inf", "-inf", "null", "NULL")
    return "number" if is_number else "file" if _FILE_NAME.fullmatch(cell) else "word"


def _stands_out(top: Row, below: list[Row]) -> bool:
    """Whether a word stands above a column of numbers or file names. Joined files may have the row again."""
    below = [row for row in below if bare(row.cells) != bare(top.cells)]
    return any(
        cell and _kind(cell) == "word" and values and all(_kind(value) != "word" for value in values)
        for cell, values in _columns(top, below)
    )


def _is_header(top: Row, below: list[Row]) -> bool:
    columns = [(cell, values) for cell, values in _columns(top, below) if cell]
    if any(_kind(cell) == "file" and _shares_ending(cell, values) for cell, values in columns):
        return False
    is_conventional = all(_kind(cell) == "word" for cell, _ in columns) and any(
        cell.lower() in _USUAL_NAMES for cell, _ in columns
    )
    if is_conventional or _stands_out(top, below) or _numbers_the_columns(top, columns):
        return True
    return not any(_is_like(cell, values) for cell, values in columns)


def _numbers_the_columns(top: Row, columns: list[tuple[str, list[str]]]) -> bool:
    """pandas writes 0,1,2 above columns that have no names, and leaves a gap above the index."""
    if len(columns) < 2 or [cell for cell, _ in columns] != [str(number) for number in range(len(columns))]:
        return False
    return not top.cells[0].strip() or not all(value.lstrip("-").isdigit() for _, values in columns for value in values)


def _shares_ending(cell: str, values: list[str]) -> bool:
    ending = cell[cell.rindex(".") :].lower()
    is_media = ending in (".wav", ".flac", ".mp3", ".ogg", ".jpg", ".png", ".npy", ".bin")
    return is_media or any(value.lower().endswith(ending) for value in values)


def _is_like(cell: str, values: list[str]) -> bool:
    """Whether the cell could be one more of the values."""
    if _kind(cell) == "number" or len(cell) > 64 or cell in values:
        return True
    pattern = re.sub(r"\d+", "0", cell)
    return "0" in pattern and any(re.sub(r"\d+", "0", value) == pattern for value in values)
