"""How a dataset shows itself, as text and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from feedline.core.errors import DataError, printable
from feedline.core.preview import preview
from feedline.core.schema import declaration
from feedline.engine.cache import CacheSource
from feedline.plan.base import Node
from feedline.plan.combining import Combined
from feedline.plan.nodes import Cached


def as_text(node: Node) -> str:
    plan = [f"  {line}" for line in _plan_lines(node)]
    columns = [f"  {declaration(name, kind)}" for name, kind in node.schema.items()]
    title = f"Dataset ({'indexed' if node.indexed else 'streamed'})"
    return "\n".join(printable(line) for line in [title, *plan, "Schema", *columns])


def _plan_lines(node: Node) -> list[str]:
    if isinstance(node, Combined):
        parts = [[*lines[:-1], lines[-1] + ","] for lines in map(_plan_lines, node.parts)]
        return [f"{node.label}(", *(f"  {line}" for lines in parts for line in lines), ")"]
    return [*_plan_lines(node.inputs[0]), f".{node.label}"] if node.inputs else [node.label]


def as_html(node: Node, first_rows: Iterable[dict[str, Any]]) -> str:
    rows, note = [_row("th", node.schema)], ""
    caches = [below.source for below in node.chain() if isinstance(below, Cached)]
    try:
        if not all(isinstance(cache, CacheSource) and cache.is_filled for cache in caches):
            note, first_rows = "No rows are shown until the cache is filled. head() fills it.", ()
        rows.extend(_row("td", map(preview, row.values())) for row in first_rows)
    except DataError as error:
        note = str(error)
    return f"<pre>{html.escape(as_text(node))}</pre><table>{''.join(rows)}</table><pre>{html.escape(note)}</pre>"


def _row(tag: str, cells: Iterable[str]) -> str:
    # The class keeps Jupyter from reading dollar signs as mathematics.
    inner = "".join(f'<{tag} style="text-align: left">{html.escape(printable(cell))}</{tag}>' for cell in cells)
    return f'<tr class="tex2jax_ignore mathjax_ignore">{inner}</tr>'
