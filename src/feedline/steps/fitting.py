"""What steps need from a dataset in order to be fitted on it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from feedline.core.chunk import Chunk
from feedline.core.errors import PlanError, unknown_column
from feedline.core.schema import ColumnType, Schema


class Fittable(Protocol):
    @property
    def schema(self) -> Schema: ...

    def _blocks(self, column: str, rows: int) -> Iterator[Chunk]:
        """Epoch 0, cut after every `rows` records, so that sums do not depend on the size of chunks."""


def type_to_fit(dataset: Fittable, column: str) -> ColumnType:
    if not hasattr(dataset, "_blocks"):
        raise PlanError("fit takes a dataset and the name of a column.")
    if not isinstance(column, str) or column not in dataset.schema:
        raise unknown_column(column, dataset.schema)
    return dataset.schema[column]
