"""The bridge to Ray. The plan goes into Ray's object store once, and each task runs a piece of it."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import cloudpickle
import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from feedline.core.dtypes import plain_dtype
from feedline.core.errors import DataError, PlanError
from feedline.core.schema import Schema
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import Op
from feedline.engine.pieces import Piece, cut
from feedline.engine.processes import warning_of_copied_generators
from feedline.formats.tables.arrow import arrow_schema, arrow_table

_T = TypeVar("_T")


def _pickled(plan: Op) -> bytes:
    try:
        return bytes(cloudpickle.dumps(plan))
    except Exception as error:
        raise PlanError(f"The dataset cannot be sent to Ray: {error}. Make such things inside its functions.") from None


def _plain_schema(plan: Op) -> Schema:
    """Ray could not make tensors of Arrow's timestamps."""
    return Schema(
        {
            name: replace(spec, dtype=plain_dtype(spec.dtype), default=None, format=None)
            for name, spec in plan.schema.items()
        }
    )


def _blocks(sent: Any, epoch: int, piece: Piece) -> Iterator[Any]:
    plan = pickle.loads(ray.get(sent))
    with ChunkIterator(piece.of(plan), plan.schema, epoch, 1) as chunks:  # A task has one core.
        for chunk in warning_of_copied_generators(plan, chunks):
            yield arrow_table(chunk, _plain_schema(plan))


class _Feedline(Datasource):  # type: ignore[misc]
    def __init__(self, plan: Op, epoch: int) -> None:
        super().__init__()
        self._types, self._epoch = arrow_schema(_plain_schema(plan)), epoch
        cut(plan, 1, exactly=False)  # Refuses now what cannot be cut.
        self._pickle = _pickled(plan)

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        plan = pickle.loads(self._pickle)
        pieces = cut(plan, parallelism, exactly=False)
        sent = ray.put(_pickled(plan))  # Now with its index, if that took one.
        read = functools.partial(_blocks, sent, self._epoch)
        return [ReadTask(functools.partial(read, piece), _metadata(piece), self._types) for piece in pieces]


def _metadata(piece: Piece) -> Any:
    rows = None if piece.depth or piece.by_parts else len(piece.span)
    return BlockMetadata(num_rows=rows, size_bytes=None, input_files=None, exec_stats=None)


def ray_dataset(plan: Op, epoch: int, pieces: int | None) -> Any:
    return ray.data.read_datasource(_Feedline(plan, epoch), override_num_blocks=pieces)


def run_pieces(plan: Op, works: Sequence[Callable[[Op], _T]]) -> list[_T]:
    """Gives each work its piece of the plan. All have ended when this does, so that the caller can clear up."""
    pieces = cut(plan, len(works), exactly=True)
    sent, task = ray.put(_pickled(plan)), ray.remote(_run_piece)
    results = [task.remote(sent, piece, work) for piece, work in zip(pieces, works, strict=True)]
    try:
        return list(ray.get(results))
    except BaseException as error:
        for result in results:
            ray.cancel(result)
        ray.wait(results, num_returns=len(results), timeout=60, fetch_local=False)
        if isinstance(cause := getattr(error, "cause", None), DataError | PlanError | OSError):
            raise cause from None
        raise


def _run_piece(sent: bytes, piece: Piece, work: Callable[[Op], _T]) -> _T:
    return work(piece.of(pickle.loads(sent)))
