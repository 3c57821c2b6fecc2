"""Limits that keep a damaged or hostile file from using up the machine.

They are set in the environment, so that they hold in worker processes and on the command line too. A request has one
more, on all that it decodes to together.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, brief

_UNLIMITED = 2**62


class Limit(NamedTuple):
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        try:
            if (number := int(float(text)) if text else self.default) > 0:
                return min(number, _UNLIMITED)
        except (ValueError, OverflowError):
            pass
        raise PlanError(f"{self.variable} must be a positive number, like 8e9, not {brief(text)}.")

    def passed(self, subject: str) -> DataError:
        """`subject` is like "the record has"."""
        fact = f"{subject} more than {self.value:,} {self.unit}"
        return DataError(fact, remedy=f"If that is meant, raise the limit with the variable {self.variable}.")

    def check(self, amount: float, subject: str) -> None:
        if amount > self.value:
            raise self.passed(subject)


RECORD_BYTES = Limit("FEEDLINE_MAX_RECORD_BYTES", 2 << 30, "bytes")
INFLATED_BYTES = Limit("FEEDLINE_MAX_INFLATED_BYTES", 4 << 30, "bytes")
HELD_TEXT_BYTES = Limit("FEEDLINE_MAX_HELD_TEXT_BYTES", 128 << 20, "bytes")
DECODED_VALUES = Limit("FEEDLINE_MAX_DECODED_VALUES", 1 << 30, "values")
PADDED_BYTES = Limit("FEEDLINE_MAX_PADDED_BYTES", 16 << 30, "bytes")
NESTING = Limit("FEEDLINE_MAX_NESTING", 64, "levels")

REQUEST_BYTES = 256 << 20


@dataclass
class Budget:
    """The bytes that a request may decode to. Once it is passed it stays so, whoever catches the error."""

    most: int
    spent: float = 0

    @property
    def is_passed(self) -> bool:
        return self.spent > self.most

    def passed(self) -> DataError:
        fact = f"with it, the request decodes to more than {self.most:,} bytes"
        remedy = "Send fewer or smaller instances, or raise the limit: --max-decoded, or max_decoded= of Predictor."
        return DataError(fact, remedy=remedy)._for_all()


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)
request_budget = _budget.get


@contextlib.contextmanager
def for_request(most_bytes: int | None) -> Iterator[None]:
    """Limits what all the instances together decode to, on this thread, until the block ends.

    Passing it is a DataError, raised before the memory is taken. Each block starts from nothing. None lifts the limit.
    """
    token = _budget.set(None if most_bytes is None else Budget(most_bytes))
    try:
        yield
    finally:
        _budget.reset(token)


def bytes_left() -> int:
    """Outside a request, more than anything has."""
    budget = _budget.get()
    return _UNLIMITED if budget is None else max(int(budget.most - budget.spent), 0)


def spend(size: float) -> None:
    """Counts bytes against the request, if there is one. Call it before taking them."""
    if budget := _budget.get():
        budget.spent += size
        if budget.is_passed:
            raise budget.passed()


def afford(size: float) -> None:
    """Like `spend`, for bytes that are soon given back, or are counted later."""
    if size > bytes_left():
        spend(size)


def spend_rows(shapes: Array, item_bytes: float = 1) -> None:
    """Like `spend`, for an array of each of these shapes. Raises RowError for the one that passes the limit."""
    if budget := _budget.get():
        sizes, left = shapes.prod(axis=1, dtype=float) * item_bytes, budget.most - budget.spent
        budget.spent += float(sizes.sum())
        if budget.is_passed:
            raise budget.passed()._in_row((sizes.cumsum() > left).argmax())
