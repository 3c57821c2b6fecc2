"""The Dataset class."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np

from feedline.api.display import as_html, as_text
from feedline.api.habits import NO_ARRAY, no_such_method, with_remedies
from feedline.api.mapping import filter_node, map_node, seed_of
from feedline.api.outputs import Outputs
from feedline.api.splitting import split_nodes
from feedline.bridges.wiring import check_use_by_index
from feedline.core.errors import PlanError, Report, brief, check_report, whole_number
from feedline.core.public import public
from feedline.core.schema import ColumnType, Schema, SchemaLike
from feedline.engine import indexed
from feedline.engine.cache import CacheSource
from feedline.engine.pool import Scope
from feedline.plan.base import Node
from feedline.plan.batching import Sizes, plan_batching
from feedline.plan.bucketing import plan_bucket
from feedline.plan.nodes import Batch, Cached, Repeat, Select, Shuffle, Slice
from feedline.plan.ranks import rank_and_world
from feedline.plan.sharding import Masked, Shard
from feedline.plan.skipping import SkipErrors, checked_limit, tolerant
from feedline.steps.base import one_of
from feedline.storage.files import PathLike, path_text


@public
class Dataset(Outputs):
    """A recipe for records or batches, which are dicts by column name. Make one with a `from_*` function.

    A dataset never changes: each method returns a new one.
    """

    def __init__(self, _node: Node, _workers: int | None = None) -> None:
        if not isinstance(_node, Node):
            raise PlanError("Make a dataset with from_csv, from_arrays or another from_* function.")
        self._node, self._workers = _node, _workers

    def _then(self, node: Node) -> Dataset:
        return Dataset(node, self._workers)

    @property
    def schema(self) -> Schema:
        """The types of the columns. After `batch` they include the batch's axis."""
        return self._node.schema

    @property
    def classes(self) -> list[Any] | None:
        """What the label's numbers stand for, from `from_folders` or `Lookup`; None if nothing says.

        If several columns have classes, these are of `label`, or else of the last to get them.
        """
        known = self._node.classes
        present = [name for name in known if name in self.schema] or list(known)
        return list(known["label" if "label" in present else present[-1]]) if present else None

    @with_remedies
    def map(
        self,
        step: Callable[..., Any],
        *columns: str,
        into: str | None = None,
        seed: int | None = None,
        batched: bool = False,
        schema: ColumnType | SchemaLike | None = None,
        workers: int | None = None,
        processes: bool = False,
        serve: Callable[..., Any] | None = None,
    ) -> Dataset:
        """Applies a step, or any function, to each record.

        The result replaces the first column, unless `into` names another; a dict adds all its columns. With no
        column, the function gets the whole record. Unless `schema` is a bare type, it is called once now,
        to find its dtype and rank.

        Args:
            seed: Passes a NumPy generator as the last argument, distinct for each step, epoch and record.
            batched: Passes the columns of many records at once. Each record's result must depend on it alone.
            schema: The type of the result, like "float32[?, 64]", or a schema for a dict.
            workers: The most threads that may be in the function at once.
            processes: Runs the function in worker processes, for code that holds the GIL.
            serve: Stands in for the function in a graph: a step that has a graph form, or a function of tensors.
        """
        return self._then(
            map_node(self._node, step, columns, into, seed, batched, schema, workers, serve=serve, processes=processes)
        )

    @with_remedies
    def flat_map(
        self,
        function: Callable[..., Iterable[Any]],
        *columns: str,
        into: str | None = None,
        seed: int | None = None,
        schema: ColumnType | SchemaLike | None = None,
        workers: int | None = None,
    ) -> Dataset:
        """Like `map`, but the function returns or yields any number of results, and each becomes a record.

        The columns that it does not write are repeated. The dataset becomes streamed.
        """
        return self._then(map_node(self._node, function, columns, into, seed, False, schema, workers, flat=True))

    @with_remedies
    def filter(self, predicate: Callable[..., Any], *columns: str) -> Dataset:
        """Keeps the records for which `predicate`, given these columns or else the record, is true.

        On the columns of a manifest it is worked out once, and the dataset stays indexed.
        """
        return self._then(filter_node(self._node, predicate, columns))

    def select(self, *columns: str) -> Dataset:
        """Keeps these columns. What only the others needed is no longer read or computed."""
        return self._then(Select(self._node, columns))

    @with_remedies
    def shuffle(self, seed: int = 0, *, window: int | None = None) -> Dataset:
        """Gives all records in a new order each epoch. A stream needs `window`: how many to hold and mix at a time."""
        size = None if window is None else whole_number(window, "window", 1)
        return self._then(Shuffle(self._node, seed_of(seed), size))

    def split(
        self,
        shares: Mapping[str, float],
        seed: int = 0,
        *,
        stratify: str | None = None,
        group: str | None = None,
        key: str | None = None,
    ) -> dict[str, Dataset]:
        """Deals the records at random into parts, like `{"train": 0.8, "test": 0.2}`, each in the source's order.

        Args:
            stratify: Each value of this column is divided by the shares.
            group: Records with the same value in this column stay together.
            key: A record's part depends on its value in this column alone, so it stays there as the data grows.
        """
        parts = split_nodes(self._node, shares, seed_of(seed), stratify, group, key)
        return {name: self._then(part) for name, part in parts.items()}

    @with_remedies
    def shard(
        self, rank: int | None = None, world: int | None = None, *, remainder: Literal["pad", "drop"] = "pad"
    ) -> Dataset:
        """Every `world`th record, or batch, so that all ranks get equally many. Shuffle before it, with one seed.

        Rows that only fill up, or that a later `filter` or `skip_errors` drops, are false in the column `_valid`.

        Args:
            rank, world: By default from torch.distributed, JAX, torchrun, TF_CONFIG, mpirun or srun; or else 0 and 1.
            remainder: "drop" leaves out the last records rather than filling up.
        """
        one_of(remainder, "remainder", ("pad", "drop"))
        return self._then(
            Shard(self._node, *rank_and_world(rank, world), remainder == "pad", is_automatic=rank is None)
        )

    def skip_errors(self, limit: float | None = None, *, report: Report | None = None) -> Dataset:
        """Leaves out each record that fails in the source or in a step before this one, and warns of it.

        Args:
            limit: The most bad records in an epoch: a whole number, or a share like 0.01. One more raises.
            report: Gets each record's error, in place of the warning.
        """
        check_report(report)
        node = SkipErrors(tolerant(self._node), checked_limit(limit), report)
        return self._then(Masked(node.child, node) if node.sharded else node)

    def repeat(self, count: int | None = None) -> Dataset:
        """Runs through `count` epochs, or without end."""
        if isinstance(count, int) and count == -1:
            raise PlanError("count must be at least 0. To repeat without end, use repeat().")
        return self._then(Repeat(self._node, None if count is None else whole_number(count, "count")))

    def take(self, count: int) -> Dataset:
        """The first `count` records. After a shuffle, those are others in each epoch."""
        if isinstance(count, int) and count == -1:
            raise PlanError("count must be at least 0. To take all records, leave take out.")
        return self._then(Slice(self._node, 0, whole_number(count, "count", 0, indexed.ENDLESS - 1)))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` records."""
        return self._then(Slice(self._node, whole_number(count, "count", 0, 2**48), None))

    @with_remedies
    def batch(
        self,
        size: int,
        *,
        pad: Any = None,
        mask: bool = False,
        pad_to: Sizes = None,
        pad_multiple: Sizes = None,
        ragged: bool = False,
        drop_last: bool = False,
    ) -> Dataset:
        """Stacks `size` records. Their shapes must be equal, unless they are padded or ragged.

        Args:
            pad: The value that pads each column whose type has a `?`, or a dict of values by column. Adds
                `<name>_length`, or `<name>_shape` if several axes vary.
            mask: Also adds `<name>_mask`, true where there is data.
            pad_to: Pads to this size, and refuses longer values. One for each padded axis, or a dict of those.
            pad_multiple: Pads to a multiple of this size, given like `pad_to`.
            ragged: Gives columns whose first axis varies as `Ragged`.
            drop_last: Leaves out a last batch that is not full.
        """
        batching = plan_batching(
            self.schema,
            size,
            pad=pad,
            mask=mask,
            pad_to=pad_to,
            pad_multiple=pad_multiple,
            ragged=ragged,
            drop_last=drop_last,
        )
        return self._then(Batch(self._node, batching))

    @with_remedies
    def bucket(
        self,
        by: str,
        size: int | None = None,
        *,
        boundaries: Sequence[float] | None = None,
        budget: float | None = None,
        pad: Any = 0,
        mask: bool = False,
        pad_multiple: Sizes = None,
        drop_last: bool = False,
    ) -> Dataset:
        """Like `batch`, but of records whose lengths are alike, so that little is padding.

        Args:
            by: An array, whose first axis is the length; or a number that stands for it, such as a duration.
            size: The most records in a batch.
            boundaries: The longest length in each bucket but the last. By default, each is 15% above the one before.
            budget: The most that a batch's records times their padded length may come to.
        """
        self._node.check_columns((by,))
        batching = plan_batching(
            self.schema,
            1 if size is None else size,
            pad=pad,
            mask=mask,
            pad_to=None,
            pad_multiple=pad_multiple,
            ragged=False,
            drop_last=drop_last,
        )
        return self._then(plan_bucket(self._node, batching, by, size, boundaries, budget))

    @with_remedies
    def cache(self, dir: PathLike | None = None, *, key: Any = None) -> Dataset:
        """Computes all records once, when they are first needed, and keeps them in memory or in the folder `dir`.

        The result is indexed. A cache on disk is rebuilt when the files, steps or functions behind it change.

        Args:
            key: Stands for whatever cannot be hashed, or is not seen, such as a database. Change it when that does.
        """
        if dir == "":
            raise PlanError("For a cache in memory, use cache(). For one in the working folder, use cache('.').")
        source = CacheSource(self._node, None if dir is None else path_text(dir), key, self._workers)
        return self._then(Cached(source, self._node))

    def options(self, *, workers: int | None = None) -> Dataset:
        """Sets the number of threads: None for the cores that the process may use, 0 to work in the caller's."""
        return Dataset(self._node, None if workers is None else whole_number(workers, "workers", 0, 1024))

    def head(self, count: int = 5) -> list[dict[str, Any]]:
        """The first records, or batches, of epoch 0."""
        return list(self.take(count).options(workers=0).iterate(epoch=0))

    def __len__(self) -> int:
        check_use_by_index(self._node)
        return indexed.length_for_len(self._node)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        """The record, or batch, at this position of epoch 0."""
        if not hasattr(index, "__index__"):
            raise TypeError(f"A dataset is indexed by one whole number, not {brief(index)}. See select, take and skip.")
        check_use_by_index(self._node)
        position = operator.index(index)
        if (not self._node.indexed or position < 0) and (reason := self._node.why_no_positions(f"[{position}]")):
            raise PlanError(reason)
        size = indexed.length(self._node)
        if not -size <= position < size:
            raise IndexError(f"Position {position:,} is outside a dataset of length {size:,}.")
        with Scope(0) as scope:
            read = indexed.reader(self._node, self.schema.keys(), scope)
            chunk = read(np.array([position % size]), np.zeros(1, np.uint64)).or_raise()
        return {name: chunk.columns[name].rows()[0] for name in self.schema}

    if not TYPE_CHECKING:  # A type checker would take any name for a method.

        def __getattr__(self, name):
            if name.startswith("_") or hasattr(Dataset, name):
                return object.__getattribute__(self, name)
            raise no_such_method(name, dir(Dataset))

        def __array__(self, *_, **__):
            """Without this, NumPy would read every record, to make an array of dicts."""
            raise PlanError(f"Expected an array, found a feedline dataset. {NO_ARRAY}")

    def __bool__(self) -> bool:
        """Always true, so that `if dataset:` reads no file."""
        return True

    def __repr__(self) -> str:
        return as_text(self._node)

    def _repr_html_(self) -> str:
        return as_html(self._node, self.take(2 if self._node.batched else 5).options(workers=0).iterate(epoch=0))
