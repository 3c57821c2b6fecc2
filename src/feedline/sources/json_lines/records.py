"""The careful parser: lines of JSON to flat records. It decides what is sound, and words every error."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from feedline.core.columns import Strings
from feedline.core.errors import DataError, Report, brief, suggestion
from feedline.formats.json import check_nesting
from feedline.storage.files import changed_file

Record = dict[str, Any]


def parse_lines(
    name: str, lines: Iterable[tuple[int, str]], explode: str | None, report: Report | None
) -> Iterator[tuple[int, list[Record]]]:
    """The number and the records of each line that is neither blank nor reported."""
    for number, line in lines:
        try:
            if line.strip():
                yield number, _parse(line, f"{name}, line {number}", explode)
        except DataError as fault:
            if report is None:
                raise
            report(fault)


def parse_again(lines: Strings, explode: str | None) -> list[Record]:
    """Of lines that were sound before, which spares the checks. So any failure means that they have changed."""
    try:
        records = [dict(_flattened(json.loads(line.lstrip("\ufeff")), "")) for line in lines.rows()]
        return records if explode is None else [item for record in records for item in _exploded(record, explode)]
    except (ValueError, RecursionError, AttributeError):  # The last is for a value that is no object.
        raise changed_file() from None


def _unique(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {next(name for name in names if names.count(name) > 1)!r} appears twice")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


def _parse(line: str, place: str, explode: str | None) -> list[Record]:
    remedy = "Each line must be one whole JSON object, or the file one array of objects."
    try:
        check_nesting(line.encode(), "the line")
        value = _DECODER.decode(line.lstrip("\ufeff"))
        if "\\u" in line:  # An escape can stand for half of a surrogate pair, which is not text.
            json.dumps(value, ensure_ascii=False).encode()
        if isinstance(value, dict):
            record = _unique(list(_flattened(value, "")))
            return [record] if explode is None else _exploded(record, explode)
    except DataError as error:
        raise error._in_row(0).at(place) from None
    except json.JSONDecodeError as error:
        fact = f"cannot read it as JSON ({error.msg} at character {error.colno})"
        raise DataError(fact, place=place, remedy=remedy) from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"cannot read it as JSON ({error})", place=place) from None
    raise DataError(f"expected an object, found {brief(line.strip())}", place=place, remedy=remedy)


def _exploded(record: Record, key: str) -> list[Record]:
    if not isinstance(items := record.get(key), list):
        found = brief(items) if key in record else f"the keys {brief(list(record), 120)}"
        remedy = f"A line without any has an empty list.{'' if key in record else suggestion(key, record)}"
        raise DataError(f"expected a list to explode, found {found}", field=key, remedy=remedy)
    return [_unique(list(_flattened(record | {key: item}, ""))) for item in items]


def _flattened(record: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value
