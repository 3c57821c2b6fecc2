"""How a plan shows itself, as text and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from feedline.core.display import preview
from feedline.core.errors import DataError, printable
from feedline.core.schema import declaration
from feedline.engine.op import Op


def as_text(op: Op) -> str:
    plan = [f"  {line}" for line in _plan_lines(op)]
    columns = [f"  {declaration(name, spec)}" for name, spec in op.schema.items()]
    title = f"Dataset ({'indexed' if op.indexed else 'streamed'})"
    return "\n".join(printable(line) for line in [title, *plan, "Schema", *columns])


def _plan_lines(op: Op) -> list[str]:
    if not (op.source or hasattr(op, "child")):
        parts = [[*lines[:-1], lines[-1] + ","] for lines in map(_plan_lines, op.inputs)]
        return [f"{op.label}(", *(f"  {line}" for lines in parts for line in lines), ")"]
    return [*_plan_lines(op.upstream[0]), f".{op.label}"] if op.upstream else [op.label]


def as_html(op: Op, first_rows: Iterable[dict[str, Any]]) -> str:
    rows, note = [_row("th", op.schema)], ""
    try:
        if not all(op.source.is_filled for op in op.walk() if op.source):
            note, first_rows = "No rows are shown until the cache is filled. head() fills it.", ()
        rows.extend(_row("td", map(preview, row.values())) for row in first_rows)
    except DataError as error:
        note = str(error)
    return f"<pre>{html.escape(as_text(op))}</pre><table>{''.join(rows)}</table><pre>{html.escape(note)}</pre>"


def _row(tag: str, cells: Iterable[str]) -> str:
    # The class keeps Jupyter from reading dollar signs as mathematics.
    inner = "".join(f'<{tag} style="text-align: left">{html.escape(printable(cell))}</{tag}>' for cell in cells)
    return f'<tr class="tex2jax_ignore mathjax_ignore">{inner}</tr>'
