"""An `IterableDataset`, read in Arrow tables where it has them, and otherwise in dicts."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence, Set
from typing import Any

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt, empty_chunk, leaving_holes
from feedline.core.columns import Column
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, PlanError, RowError
from feedline.core.schema import formats_in
from feedline.engine.identity import Unknowable
from feedline.engine.run import Chunks
from feedline.engine.sizing import Stage, Tasks, regrouped
from feedline.engine.source import RECORD_BITS
from feedline.formats.tables.arrow import untyped_rank
from feedline.formats.tables.huggingface import Leaf, leaves_in
from feedline.sources.huggingface import chain
from feedline.sources.huggingface.blocks import Block, Dicts, Table, kept
from feedline.sources.huggingface.source import FeatureSource
from feedline.sources.huggingface.tables import name_of
from feedline.sources.table import PathChoice

_ROWS, _ROWS_OF_FILES = 1000, 32  # In a block.
_ROWS_TO_INFER_FROM = 100


class StreamSource(FeatureSource):
    streamed_by = "an IterableDataset can only be read from its start. cache() makes it indexed."
    scannable = one_thread = True
    _leaves_holes = False

    def __init__(self, dataset: Any, choice: PathChoice) -> None:
        if chain.is_resuming(dataset):
            remedy = "Pass it without that, and resume with iterate(state=)."
            raise PlanError(f"The dataset has a position from load_state_dict, which would be lost. {remedy}")
        self._name, self._first_epoch = name_of(dataset), dataset.epoch
        self._features, self._dataset = dataset.features, chain.detached(dataset, None)
        if self._features:
            self._dataset = self._dataset.decode(False)
        self.takes_epoch, self.functions = chain.is_random(dataset), chain.functions_in(dataset)
        self.part_count = dataset.num_shards if chain.can_be_divided(dataset) else 0
        super().__init__(self._name, (self._features or self._inferred(choice)).arrow_schema, choice)
        has_files = any(spec.dtype == "bytes" for spec in self.schema.values())
        self._block_rows = _ROWS_OF_FILES if has_files else _ROWS

    def _inferred(self, choice: PathChoice) -> Any:
        remedy = "State them, as in dataset.cast(features) or dataset.map(function, features=features)."
        if (first := self._first_block()) is None:
            raise PlanError(f"The dataset's features are unknown, and it has no row to find them in. {remedy}")
        try:
            features = first.features()
        except (TypeError, ValueError, OverflowError) as error:
            fact = f"The dataset's features are unknown, and its first rows do not agree on them ({error})."
            raise PlanError(f"{fact} {remedy}") from None
        for leaf in leaves_in(features.arrow_schema):
            if untyped_rank(leaf.stored) is not None and leaf.name not in choice.declared:
                fact = f"The dataset's features are unknown, and {leaf.name!r} has no value in its first rows."
                raise PlanError(f"{fact} {remedy} Or declare its type with schema=.")
        return features

    def _first_block(self) -> Block | None:
        with contextlib.closing(self._blocks(None, 0, _ROWS_TO_INFER_FROM)) as blocks:
            return next(blocks, None)

    def _pieces(self, leaf: Leaf) -> Iterable[Any]:
        return [first.in_arrow(leaf)] if (first := self._first_block()) else []

    def place(self, record_id: int, offset: int) -> str:
        """The offset is 0 if the stream is read whole, and else one more than the number of the shard."""
        shard = f", shard {offset - 1}" if offset else ""
        return f"{self._name}{shard}, row {record_id % (1 << RECORD_BITS)}"

    def identity(self) -> object:
        return Unknowable("what an IterableDataset reads"), self.contents(), self._root, formats_in(self._declared)

    def contents(self) -> Any:
        return self._name, self._dataset.num_shards, self._first_epoch

    def salvaging(self) -> StreamSource:
        other = copy.copy(self)
        other._leaves_holes = True
        return other

    def scan(
        self, parts: Sequence[int], epoch: int, wanted: Set[str], next_size: Callable[[], int], multiple: int
    ) -> Tasks:
        # Read whole, it keeps its own order, in which a shuffle mixes the shards.
        shards = [None] if list(parts) == list(range(self.part_count)) else parts
        with contextlib.closing(regrouped(self._chunks(shards, epoch, wanted), next_size, multiple)) as tasks:
            yield from filter(None, tasks)

    def _chunks(self, shards: Sequence[int | None], epoch: int, wanted: Set[str]) -> Chunks:
        try:
            for shard in shards:
                first = 0
                with contextlib.closing(self._blocks(shard, epoch, self._block_rows)) as blocks:
                    for block in blocks:
                        yield (chunk := self._chunk(block, self._origins(shard, first, len(block), epoch), wanted))
                        if chunk.error:
                            return
                        first += len(block)
        except DataError as error:
            yield empty_chunk(error)

    def _origins(self, shard: int | None, first: int, count: int, epoch: int) -> Origins:
        ids = ((shard or 0) << RECORD_BITS) + first + np.arange(count)
        offsets = np.full(count, 0 if shard is None else shard + 1)
        return Origins.of(self.place, ids, offsets, np.full(count, epoch, np.uint64))

    def _blocks(self, shard: int | None, epoch: int, size: int) -> Generator[Block, None, None]:
        """A failure comes after the rows before it. It ends the dataset's own generators, so it cannot be skipped."""
        gives_arrow, count, rows = chain.gives_arrow(self._dataset), 0, list[Any]()
        dataset = chain.detached(self._dataset, "arrow" if gives_arrow else None)
        dataset = dataset if shard is None else dataset.shard(self.part_count, shard)
        dataset.set_epoch(self._first_epoch + epoch * self.takes_epoch)
        try:
            # A plain loop over it would keep only some shards, in a worker of torch's DataLoader.
            with contextlib.closing(dataset.iter(size if gives_arrow else 1)) as batches:
                for batch in batches:
                    count += len(batch) if gives_arrow else 1
                    if gives_arrow:
                        yield Table(batch)
                        continue
                    rows.append({name: kept(values[0]) for name, values in batch.items()})
                    if len(rows) == size:
                        yield Dicts(rows)
                        rows = []
        except Exception as error:
            yield from itertools.repeat(Dicts(rows), bool(rows))
            place = self._origins(shard, count, 1, epoch).describe(0)
            raise DataError(f"it raised {type(error).__name__}: {error}", place=place)._for_all() from error
        yield from itertools.repeat(Dicts(rows), bool(rows))

    def _chunk(self, block: Block, origins: Origins, wanted: Set[str]) -> Chunk:
        def columns(chunk: Chunk) -> dict[str, Column]:
            rows = chunk.origins.ids - origins.ids[0]
            if not self._features:
                self._check_known(block, rows)
            return self._columns(functools.partial(block.values, rows=rows), wanted)

        stage: Stage = functools.partial(attempt, work=columns)
        stage = leaving_holes(stage, {name: self.schema[name] for name in wanted}) if self._leaves_holes else stage
        return stage(Chunk({}, origins))

    def _check_known(self, block: Block, rows: Array) -> None:
        """A column that the first rows lacked would be dropped unseen."""
        known = {leaf.route[:depth] for leaf in self._leaves.values() for depth in range(1, len(leaf.route) + 1)}
        for row, route in block.routes(rows):
            if route not in known:
                remedy = "State all the columns, as in dataset.cast(features)."
                error = RowError(row, "found a column that the first rows lack", field=".".join(route), remedy=remedy)
                error.skippable = False
                raise error
