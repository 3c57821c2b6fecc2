"""Settles from a whole column whether the day or the month comes first, as in 01/02/2020."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core.errors import brief, warn
from feedline.core.lazy import pc
from feedline.core.time_formats import (
    DAY_FIRST,
    MONTH_FIRST,
)
from feedline.core.time_text import (
    Asking,
    Fault,
    Parts,
    Times,
    read_times,
    swappable,
)

# Dates are told apart by a remainder, so that a source which keeps one of each keeps few, however long its column.
_KINDS_OF_DATE = 29
_FEW_PROOFS, _DOUBTS_FOR_EACH = 2, 5


class Witness(NamedTuple):
    """A kind of date. `order` is the one that it proves, or None if it needs one, and `mark` is its separator."""

    order: str | None
    mark: str
    remainder: int


_Evidence = dict[Witness, tuple[int, str]]  # The first row and cell of each kind, in the order of the rows.


def settled(
    pieces: Iterable[Times], asking: Asking, tell: Callable[[str], None] = warn, files: Sequence[str] = ()
) -> str | None:
    """The format for a column, given all its pieces as read without one. The row of the error counts through them.

    A date like 13/02/2020 tells the order only for those with its separator: where a spreadsheet has misread a column,
    it has written the dates that it swapped in its own way, and left the others.

    `tell` gets a warning if the evidence is weak. `files` names the file of each piece.
    """
    whole, by_file, start = _Evidence(), dict[str, _Evidence](), 0
    for number, piece in enumerate(pieces):
        own = by_file.setdefault(files[number] if files else "", {})
        for witness, row in witnesses_in(piece):
            if witness not in own:
                own[witness] = start + row, piece.cells[row].as_py()
                whole.setdefault(witness, own[witness])
        start += len(piece.cells)
    order = _proven_order(whole, asking)
    if order and (doubt := _thin_proof(whole, order, asking) or _borrowed_proof(by_file, order, asking)):
        tell(doubt)
    return order


def _cells_for(order: str | None, evidence: _Evidence) -> list[str]:
    return [cell for witness, (_, cell) in evidence.items() if witness.order == order]


def _unproven(evidence: _Evidence) -> list[tuple[int, str]]:
    marks = {witness.mark for witness in evidence if witness.order}
    return [place for witness, place in evidence.items() if witness.mark not in marks]


def _proven_order(evidence: _Evidence, asking: Asking) -> str | None:
    """None if no date needs one."""
    doubts = [place for witness, place in evidence.items() if witness.order is None]
    orders = list(dict.fromkeys(witness.order for witness in evidence if witness.order))
    if doubts and len(orders) > 1:
        both = " and ".join(brief(_cells_for(order, evidence)[0]) for order in orders)
        advice = " If its files differ in that, read the files apart and concat them."
        raise swappable(
            *doubts[0], f"in which day and month could be swapped: the column has both {both}", asking, advice
        )
    if unproven := _unproven(evidence):
        raise swappable(*unproven[0], "in which day and month could be swapped, and no other date tells", asking)
    return orders[0] if doubts else None


def _thin_proof(evidence: _Evidence, order: str, asking: Asking) -> str | None:
    """One slip among the firsts of months would make them all days of January."""
    proofs, doubts = _cells_for(order, evidence), _cells_for(None, evidence)
    if len(proofs) > _FEW_PROOFS or len(doubts) < _DOUBTS_FOR_EACH * len(proofs):
        return None
    other = MONTH_FIRST if order == DAY_FIRST else DAY_FIRST
    return (
        f"Many dates like {brief(doubts[0])} are read {order}, though very few show that order: "
        f"{' and '.join(map(brief, proofs))}. If it is right, confirm it with {asking(order)}. "
        f"If not, mend those few, and state {asking(other)}."
    )


def _borrowed_proof(by_file: dict[str, _Evidence], order: str, asking: Asking) -> str | None:
    """A short file may come from another country than the one beside it."""
    silent = [file for file, own in by_file.items() if _unproven(own)]
    if not silent:
        return None
    lender = next(file for file, own in by_file.items() if _cells_for(order, own))
    others = f" and {len(silent) - 1:,} more" if silent[1:] else ""
    return (
        f"No date in {silent[0]}{others} tells whether the day or the month comes first, so "
        f"{brief(_unproven(by_file[silent[0]])[0][1])} is read {order}, like "
        f"{brief(_cells_for(order, by_file[lender])[0])} in {lender}. If that is right, confirm it with "
        f"{asking(order)}. If not, read the files apart, each with its format, and concat them."
    )


def witnesses_in(times: Times) -> list[tuple[Witness, int]]:
    """The first row of each kind of date that proves an order or needs one, in the order of the rows."""
    pair = r"\D*(?P<first>\d\d?)(?P<mark>[-/. ])\s?(?P<next>\d\d?)[-/. ]\s?(?P<year>\d{4}).*"
    is_pair = np.asarray(pc.match_substring_regex(times.cells, f"^{pair}"))  # Far quicker than to extract.
    rows = np.flatnonzero(is_pair & np.isin(times.faults, (Fault.NONE, Fault.SWAPPABLE)))
    rows = rows[np.unique(np.asarray(times.cells.take(rows).dictionary_encode().indices), return_index=True)[1]]
    parts = Parts(times.cells.take(rows), f"(?s:{pair})")
    first, then = parts.number("first"), parts.number("next")
    remainders = ((parts.number("year") * 12 + first) * 31 + then) % _KINDS_OF_DATE
    orders = {None: times.faults[rows] == Fault.SWAPPABLE, DAY_FIRST: first > 12, MONTH_FIRST: then > 12}
    marks, found = {mark: parts.equals("mark", mark) for mark in "-/. "}, dict[Witness, int]()
    for order, mark in itertools.product(orders, marks):
        own = np.flatnonzero(orders[order] & marks[mark])
        for at in own[np.unique(remainders[own], return_index=True)[1]]:
            found[Witness(order, mark, int(remainders[at]))] = int(rows[at])
    return sorted(found.items(), key=lambda item: item[1])


def read_column(cells: Any, format: str | None, asking: Asking, files: Sequence[tuple[str, int]] = ()) -> Times:
    """Like `read_times`, for all the cells of a column. `files` has the name and the rows of each of several."""
    times = read_times(cells, format)
    if not (times.faults == Fault.SWAPPABLE).any():
        return times
    spans = itertools.pairwise(itertools.accumulate((count for _, count in files), initial=0))
    pieces = [times.part(*span) for span in spans] or [times]
    return read_times(cells, settled(pieces, asking, files=[name for name, _ in files]))
