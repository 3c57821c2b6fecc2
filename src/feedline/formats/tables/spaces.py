"""Spaces that lay a table out. They are taken from the text before it is parsed; lines keep their numbers."""

from __future__ import annotations

import re
from collections import Counter

from feedline.formats.tables.spelling import NO_NUMBER, REAL, fits, is_like_a_number

ANY_GAP = r"[ \t]+"
WIDE_GAP = r"[ \t]{2,}|\t"  # Cells may then hold single spaces.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def unpadded(text: str, delimiter: str) -> str:
    """Without spaces around its cells, if some stand outside quotes, where parsers take those for text."""
    mark = re.escape(delimiter)
    hint = rf'"(?:(?<=[{mark}\n ] ")(?!"[^{mark}\n"])|(?<!"") +(?:[{mark}\n]|$))'
    if delimiter == " " or '"' not in text or not (text.startswith(" ") or re.search(hint, text)):
        return text
    cell = re.compile(rf"(?<![^{mark}\n])(?: *({_QUOTED}) *(?![^{mark}\n])|[^{mark}\n]+)")
    if not any(found[1] and found[1] != found[0] for found in cell.finditer(text)):
        return text
    return cell.sub(lambda found: found[0].strip(" "), text)


def with_tabs(text: str, gap: str, quotes: bool) -> str:
    """With a tab for each gap between cells."""
    quoted = re.compile(rf"(?<![^ \t])({_QUOTED})(?![^ \t])|{gap}")

    def convert(line: str) -> str:
        return quoted.sub(lambda found: found[1] or "\t", line) if quotes and '"' in line else re.sub(gap, "\t", line)

    return "\n".join(convert(line.strip(" \t")) for line in text.split("\n"))


def _split(head: str, gap: str) -> list[list[str]]:
    return [with_tabs(line, gap, True).split("\t") for line in _lines(head)]


def _lines(head: str) -> list[str]:
    """Without comments."""
    return [line for line in map(str.strip, head.split("\n")) if line and not re.match(r"#(\s|#|$)", line)]


def even_gap(head: str) -> str | None:
    """The gap at which all lines have the same number of cells, and more than one."""
    for gap in (ANY_GAP, WIDE_GAP):
        widths = set(map(len, _split(head, gap)))
        if len(widths) == 1 and widths != {1}:
            return gap
    return None


def _is_number(cell: str) -> bool:
    return fits(cell.replace(",", "."), f"{REAL}|{NO_NUMBER}")


def _number_columns(rows: list[list[str]]) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    return [i for i, cells in columns if all(map(_is_number, cells)) and any(map(is_like_a_number, cells))]


def is_table(head: str, gap: str, names: int) -> bool:
    """Whether lines that split evenly are more than sentences of equal length. The caller has this many `names`."""
    rows, lines = _split(head, gap), _lines(head)
    below = rows[1:] or rows
    numbers, width = _number_columns(below), len(rows[0])
    if width == names:
        return True
    runs = [re.search(r"[^\s.!?:](\s\s|\t)", line) is not None for line in lines]
    if any(runs) and (numbers or (len(rows) > 1 and (all(runs) or _is_aligned(lines, gap)))):
        return True
    if all(map(is_like_a_number, lines[1:] or lines)):  # Like 1 234, or 12 kg.
        return len(numbers) == width and not any(map(_is_number, rows[0]))
    has_files = (width == 2 or bool(numbers)) and all(fits(row[0], r".+\.[a-z][a-z\d]{1,4}") for row in below)
    has_quotes = any(fits(cell, '".*[ ,].*"') for row in rows for cell in row)
    has_fractions = 2 * len(numbers) > width and any(fits(below[0][i], r".*\d\.\d.*") for i in numbers)
    return len(numbers) == width or has_files or has_fractions or (has_quotes and bool(numbers))


def _is_aligned(lines: list[str], gap: str) -> bool:
    return len({tuple(found.end() for found in re.finditer(gap, line)) for line in lines}) == 1


def has_other_delimiters(head: str) -> bool:
    """Outside quotes, and but for decimal commas."""
    cells = (cell for row in _split(head, ANY_GAP) for cell in row)
    return any(re.search("[,;|]", cell) and not fits(cell, r'".*"|[+-]?\d+,\d+(e[+-]?\d+)?') for cell in cells)


def may_be_table(head: str) -> bool:
    """Whether most lines split evenly, with a column of numbers."""
    rows = _split(head, ANY_GAP)
    if len(rows) < 2 or all(is_like_a_number(" ".join(row)) for row in rows[1:]):
        return False
    if len(rows[0]) == 1 and not re.search(r"\S  +\S", head):  # One name above them all.
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    even = [row for row in rows if len(row) == width]
    return width > 1 and count > max(len(rows) / 2, 1) and bool(_number_columns(even[1:]))
