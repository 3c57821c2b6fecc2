"""Notices a last row that sums up the others."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from feedline.core.columns import as_dense
from feedline.core.dtypes import Array
from feedline.core.errors import brief
from feedline.formats.tables.cells import Cells
from feedline.formats.tables.options import CsvOptions
from feedline.formats.tables.spelling import fits, is_like_a_number
from feedline.formats.tables.table import TableColumn

_LABEL = r"((grand |sub)?totals?|sum|summe|gesamt|totale?|totaal|[иИ]того|合计|合計|总计|합계)( ?:)?"
_LEADING_LABEL = r"(average|mean|overall)( ?:)?"  # After another cell, these are more likely a rating or a method.


def check_totals(cells: Mapping[str, Cells], columns: Mapping[str, TableColumn], options: CsvOptions) -> None:
    first = next(iter(cells.values()))
    if options.skip_footer is not None or len(first.raw) < 2:
        return
    last = [column.trimmed[-1].as_py() for column in cells.values()]
    has_label = any(_is_label(last[i], column, not any(last[:i])) for i, column in enumerate(cells.values()))
    numbers = [
        as_dense(column.values).array
        for cell, column in zip(last, columns.values(), strict=True)
        if cell and column.kind.dtype.startswith(("int", "uint", "float"))
    ]
    is_sum = bool(numbers) and all(map(_adds_up, numbers))
    if (has_label and any(map(is_like_a_number, last))) or (is_sum and ("" in last or _are_telling(numbers))):
        options.tell(
            f"{first.file}: the last row, {brief(last, 80)}, looks like totals, but is read as a record. "
            "Pass skip_footer=1 to leave it out, or skip_footer=0 to confirm that it is one."
        )


def _is_label(cell: str, column: Cells, is_leading: bool) -> bool:
    """A class may be called "average" too, but then it comes more than once."""
    import pyarrow.compute as pc

    is_worded = fits(cell, _LABEL) or (is_leading and fits(cell, _LEADING_LABEL))
    return is_worded and pc.index(column.trimmed, cell).as_py() == len(column.trimmed) - 1


def _adds_up(values: Array) -> bool:
    with np.errstate(all="ignore"):
        total = values[:-1].sum(dtype=float)
    is_close = math.isfinite(total) and math.isclose(total, values[-1], rel_tol=1e-6)
    return is_close and int(np.count_nonzero(values[:-1])) > 1


def _are_telling(columns: list[Array]) -> bool:
    """A few small numbers often add up by chance."""
    return all(np.count_nonzero(values[:-1]) > 2 for values in columns) and (
        len(columns) > 1 or abs(columns[0][-1]) > 100
    )
