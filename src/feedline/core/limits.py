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

from feedline.core.errors import DataError, PlanError, brief


class Limit(NamedTuple):
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        try:
            if (number := int(float(text)) if text else self.default) > 0:
                return min(number, 2**62)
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
    """What one call of a model may decode to."""

    most: int
    spent: float = 0


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def for_request(most_bytes: int) -> Iterator[None]:
    """Limits what all the instances together decode to, on this thread, until the block ends.

    Passing it is a DataError, raised before the memory is taken. Each block starts from nothing.
    """
    token = _budget.set(Budget(most_bytes))
    try:
        yield
    finally:
        _budget.reset(token)
