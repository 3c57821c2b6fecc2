"""Output. Whatever comes from data is escaped, and is never taken for markup."""

from __future__ import annotations

import base64
import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from feedline.core.dtypes import write_times
from feedline.core.errors import DataError, printable


def say(text: str = "") -> None:
    print(printable(text))


def say_error(error: object, opening: str = "") -> None:
    """A DataError has escaped its parts already, and puts its remedy on a line of its own."""
    print(opening + (str(error) if isinstance(error, DataError) else printable(str(error))), file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(_plain(value)))


def _plain(value: Any) -> Any:
    """Bytes go as in a prediction request. Strict JSON has no NaN or infinity, so they go as strings."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain((write_times(value) if value.dtype.kind == "M" else value).tolist())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def say_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Columns that are empty throughout are left out. In a pipe, nothing is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = list(rows)
    kept = [i for i in range(len(titles)) if not cells or any(row[i] for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i in kept:
        table.add_column(Text(printable(titles[i])), overflow="fold")
    for row in cells:
        table.add_row(*(Text(printable(row[i])) for i in kept))
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))
