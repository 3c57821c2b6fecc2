"""The bridge to Ray. The plan goes into Ray's object store once, and each task runs a piece of it."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import cloudpickle
import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from feedline.core.errors import DataError, PlanError
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import Op
from feedline.engine.pieces import Piece, cut
from feedline.engine.processes import warning_of_copied_generators
from feedline.formats.tables.arrow import arrow_schema, arrow_table

_T = TypeVar("_T")


def _pickled(node: Op) -> bytes:
    try:
        return bytes(cloudpickle.dumps(node))
    except Exception as error:
        raise PlanError(f"The dataset cannot be sent to Ray: {error}. Make such things inside its functions.") from None


def _blocks(plan: Any, piece: Piece, epoch: int) -> Iterator[Any]:
    node = pickle.loads(ray.get(plan))
    with ChunkIterator(piece.of(node), node.schema, epoch, 1) as chunks:  # A task has one core.
        for chunk in warning_of_copied_generators(node, chunks):
            yield arrow_table(chunk, node.schema)


class _Feedline(Datasource):  # type: ignore[misc]
    def __init__(self, node: Op, epoch: int) -> None:
        super().__init__()
        self._types, self._epoch = arrow_schema(node.schema), epoch
        cut(node, 1, exactly=False)  # Refuses now what cannot be cut.
        self._plan = _pickled(node)

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        node = pickle.loads(self._plan)
        pieces = cut(node, parallelism, exactly=False)
        plan = ray.put(_pickled(node))  # Now with its index, if that took one.
        return [
            ReadTask(functools.partial(_blocks, plan, piece, self._epoch), _metadata(piece), self._types)
            for piece in pieces
        ]


def _metadata(piece: Piece) -> Any:
    rows = None if piece.depth or piece.by_parts else len(piece.span)
    return BlockMetadata(num_rows=rows, size_bytes=None, input_files=None, exec_stats=None)


def ray_dataset(node: Op, epoch: int, pieces: int | None) -> Any:
    return ray.data.read_datasource(_Feedline(node, epoch), override_num_blocks=pieces)


def run_pieces(node: Op, works: Sequence[Callable[[Op], _T]]) -> list[_T]:
    """Gives each work its piece of the plan. All have ended when this does, so that the caller can clear up."""
    pieces = cut(node, len(works), exactly=True)
    plan, task = ray.put(_pickled(node)), ray.remote(_run_piece)
    results = [task.remote(plan, piece, work) for piece, work in zip(pieces, works, strict=True)]
    try:
        return list(ray.get(results))
    except BaseException as error:
        for result in results:
            ray.cancel(result)
        ray.wait(results, num_returns=len(results), timeout=60, fetch_local=False)
        if isinstance(cause := getattr(error, "cause", None), DataError | PlanError | OSError):
            raise cause from None
        raise


def _run_piece(plan: bytes, piece: Piece, work: Callable[[Op], _T]) -> _T:
    return work(piece.of(pickle.loads(plan)))
