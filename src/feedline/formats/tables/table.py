"""A column of a table in memory, with its bad cells."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from feedline.core.columns import Column, Dense
from feedline.core.dtypes import Array
from feedline.core.errors import RowError
from feedline.core.schema import ColumnType, declaration, with_default


@dataclass(frozen=True)
class TableColumn:
    """A bad cell holds a placeholder and fails only when it is read, so columns that nobody uses may have gaps.

    Attributes:
        wrong: Marks those of the bad cells that are not merely missing.
        finish: Turns stored values into real ones, for work that can wait until a row is read.
    """

    kind: ColumnType
    stored: Column
    bad: Array | None = None
    explain: Callable[[int], RowError] | None = None
    wrong: Array | None = None
    finish: Callable[[Column], Column] | None = None

    def __len__(self) -> int:
        return len(self.stored)

    @functools.cached_property
    def values(self) -> Column:
        return self.finish(self.stored) if self.finish else self.stored

    def take(self, rows: Array) -> Column:
        if self.bad is not None and self.explain and (bad := self.bad[rows]).any():
            raise self.explain(int(rows[bad.argmax()])).moved(bad.argmax())
        return self.finish(self.stored.take(rows)) if self.finish else self.stored.take(rows)


def missing_value(name: str, kind: ColumnType, found: str) -> RowError:
    example = declaration(name, with_default(kind))
    return RowError(
        0, f"expected {kind}, found {found}", remedy=f"Fill it in, or declare a default: schema={example!r}."
    )


@dataclass(frozen=True)
class Explanation:
    """Why a cell is bad: as `own` says for its row, or else as `usual` does. Unlike a closure, it can be pickled."""

    usual: Callable[[], RowError]
    own: Mapping[int, str] = field(default_factory=dict)

    def __call__(self, row: int) -> RowError:
        return RowError(0, self.own[row]) if row in self.own else self.usual()


def as_missing(name: str, kind: ColumnType, found: str) -> Explanation:
    return Explanation(functools.partial(missing_value, name, kind, found))


def unreadable_column(rows: int, fact: str) -> TableColumn:
    remedy = "Give all its values one type, declare one with schema=, or leave the column out with select."
    nothing = Dense(np.full(rows, b"", object))
    everyone = np.ones(rows, bool)
    explain = Explanation(functools.partial(RowError, 0, fact, remedy=remedy))
    return TableColumn(ColumnType("bytes"), nothing, everyone, explain, everyone)
