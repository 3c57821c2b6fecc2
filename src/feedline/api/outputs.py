"""The ways out of a dataset: iteration, and the bridges to frameworks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from feedline.api.mapping import weighed_by_validity
from feedline.bridges.loader import Loader
from feedline.bridges.selection import Selection, Selector, sparse_columns
from feedline.bridges.wiring import warn_of_unmarked_fillers
from feedline.core.chunk import Chunk
from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError, warn, whole_number
from feedline.core.optional import require
from feedline.engine.iterator import DatasetIterator, Pass, Passes
from feedline.engine.state import first_position
from feedline.engine.streams import evenly_cut
from feedline.plan.base import Node
from feedline.plan.serving import Inputs, plan_serving, report_left_out

if TYPE_CHECKING:
    import tensorflow as tf

State = Mapping[str, Any] | None


def _no_stats_in_a_graph() -> NoReturn:
    raise PlanError("With graph=True, TensorFlow does all the work, so only its profiler has the figures.")


class Outputs:
    """The half of `Dataset` that runs its plan."""

    _node: Node
    _workers: int | None
    _finished = False

    def iterate(self, *, epoch: int | None = None, step: int = 0, state: State = None) -> DatasetIterator:
        """Runs one epoch, by default number 0, or the rest of one.

        Args:
            step: Passes over this many records, or batches. Past an indexed epoch's end, it counts on into the next.
            state: Goes on from where an iterator's `state()` was taken.
        """
        is_unnamed = epoch is None and state is None and not step
        on_end = self._note_finished if is_unnamed and self._node.varies_by_epoch else None
        first = first_position(self._node, epoch, step, state)
        return DatasetIterator(Passes(self._node, tuple(self._node.schema), self._workers, first), first, on_end)

    def __iter__(self) -> DatasetIterator:
        return self.iterate()

    def _note_finished(self) -> None:
        if self._finished:
            warn(
                "This dataset was run twice at epoch 0, so what should differ by epoch, such as a shuffle, did not. "
                "For a new epoch each time, loop over iterate(epoch=n), or use repeat()."
            )
        self._finished = True

    def _pass(self, columns: Iterable[str]) -> Pass:
        return Pass(self._node, columns, 0, self._workers)

    def _blocks(self, column: str, rows: int) -> Iterator[Chunk]:
        if self._node.batched or self._node.endless or self._node.sharded:
            raise PlanError("Fit on all the records, before shard(), batch() and repeat().")
        with self._pass([column]).shown("Fitting") as chunks:
            yield from evenly_cut(chunks, rows)

    def _bridge(
        self, x: Selector, y: Selector, weight: Selector, epoch: int | None, step: int, state: State
    ) -> tuple[Passes, Selection]:
        Selection.of(self._node, x, y, weight)  # Refuses unknown names.
        node, weight = (self._node, weight) if y is None else weighed_by_validity(self._node, weight)
        selection, first = Selection.of(node, x, y, weight), first_position(self._node, epoch, step, state)
        warn_of_unmarked_fillers(node, selection)
        return Passes(node, selection.columns, self._workers, first, self._node), selection

    def _text_labels(self, y: Selector) -> str | None:
        if not isinstance(y, str) or y not in self._node.schema or self._node.schema[y].dtype not in STRINGS:
            return None
        remedy = f"Number them before batch, with map(Lookup.fit(dataset, {y!r}), {y!r})."
        return f"The labels in {y!r} are strings, which Keras's losses do not take. {remedy}"

    def to_tf(
        self,
        x: Selector = None,
        y: Selector = None,
        weight: Selector = None,
        *,
        sparse: bool | str | Iterable[str] = False,
        graph: bool = False,
        service: str | None = None,
        epoch: int | None = None,
        step: int = 0,
        state: State = None,
    ) -> tf.data.Dataset:
        """A `tf.data.Dataset` that feedline's threads feed. Each pass over it is the next epoch.

        Args:
            x, y, weight: Each is a column name (for a tensor), a sequence of names (a tuple), or a dict from
                input name to column (a dict). Without them, each element is a dict of all columns. After `shard`,
                there is always a weight with `y`, and it is zero for rows that are not `_valid`.
            sparse: Gives all ragged columns, or the named ones, as SparseTensors rather than RaggedTensors.
            graph: Uses stock TensorFlow ops alone, or raises PlanError for what needs Python.
            service: With `graph`, the address of a tf.data service whose workers do the reading and the steps.
            epoch, step, state: Where the first pass starts, as in `iterate`.
        """
        require("tensorflow", "tensorflow")
        passes, selection = self._bridge(x, y, weight, epoch, step, state)
        if problem := self._text_labels(y):  # Only a warning, since a map in tf.data may still number them.
            warn(problem)
        names = sparse_columns(selection.schema_in(passes.node), sparse)
        if graph:
            from feedline.bridges.tensorflow.graph_dataset import graph_dataset

            if epoch or step or state:
                raise PlanError("With graph=True, TensorFlow keeps the position. Save it with tf.train.Checkpoint.")
            elements = graph_dataset(passes.node, selection, names, service)
            elements.stats = _no_stats_in_a_graph
            return elements
        if service is not None:
            raise PlanError("The workers of a tf.data service run only stock ops. Add graph=True.")
        from feedline.bridges.tensorflow.distribution import guard_from_keras_sharding
        from feedline.bridges.tensorflow.feed import feed

        if passes.first.step and not self._node.indexed and not self._node.endless:
            warn("Keras would take this shorter first epoch for the length of all. For fit, use to_keras instead.")
        elements = feed(passes, selection, names, itertools.count().__next__)
        guard_from_keras_sharding(elements, passes.node)
        return elements

    def to_keras(
        self,
        x: Selector,
        y: Selector = None,
        weight: Selector = None,
        *,
        epoch: int | None = None,
        step: int = 0,
        state: State = None,
    ) -> Any:
        """Batches for `fit`, `evaluate` and `predict`, on any backend of Keras 3. The arguments are as in `to_tf`.

        `fit`'s own `class_weight` and `sample_weight` are refused. Pass a column as `weight` instead.
        """
        require("keras", "keras")
        if x is None or not self._node.batched:
            raise PlanError("to_keras needs batches, and x= to name the model's input.")
        if problem := self._text_labels(y):
            raise PlanError(problem)
        from feedline.bridges.keras import KerasBatches

        return KerasBatches(*self._bridge(x, y, weight, epoch, step, state))

    def to_torch(
        self,
        x: Selector = None,
        y: Selector = None,
        weight: Selector = None,
        *,
        device: Any = None,
        pin_memory: bool = False,
        epoch: int | None = None,
        step: int = 0,
        state: State = None,
    ) -> Loader:
        """A loader of tensors that share the batches' memory. The other arguments are as in `to_tf`.

        It is an `IterableDataset` too, for a DataLoader, Accelerate, the Hugging Face Trainer and Lightning.

        Args:
            device: Each batch is copied there while the loop works on the one before.
            pin_memory: Puts each batch into page-locked memory first, from which a GPU copies faster.
        """
        require("torch", "torch")
        from feedline.bridges.torch.loader import TorchLoader

        return TorchLoader(*self._bridge(x, y, weight, epoch, step, state), device, pin_memory)

    def to_jax(
        self,
        x: Selector = None,
        y: Selector = None,
        weight: Selector = None,
        *,
        device: Any = None,
        epoch: int | None = None,
        step: int = 0,
        state: State = None,
    ) -> Loader:
        """A loader of JAX arrays. The other arguments are as in `to_tf`.

        Args:
            device: A `jax.Device`, or a `jax.sharding.Sharding` to spread each array over several.
        """
        require("jax", "jax")
        from feedline.bridges.jax import JaxLoader

        return JaxLoader(*self._bridge(x, y, weight, epoch, step, state), device)

    def to_ray(self, *, epoch: int = 0, pieces: int | None = None) -> Any:
        """One epoch as a Ray Data dataset, whose read tasks run this plan. Arrays become Arrow lists.

        Args:
            pieces: How many read tasks. By default, Ray chooses.
        """
        require("ray.data", "ray")
        from feedline.bridges.ray import ray_dataset

        count = None if pieces is None else whole_number(pieces, "pieces", 1)
        return ray_dataset(self._node, whole_number(epoch, "epoch"), count)

    def input_fn(
        self, x: Selector, y: Selector = None, *, epoch: int | None = None, step: int = 0, state: State = None
    ) -> Callable[[], tf.data.Dataset]:
        """An `input_fn` for an Estimator, whose arguments are as in `to_tf`. Each use of it is the next epoch.

        An Estimator takes weights among its features, so after `shard` name `_valid` in `x`.
        """
        require("tensorflow", "tensorflow")
        from feedline.bridges.tensorflow.feed import feed

        selection, numbers = Selection.of(self._node, x, y, None), itertools.count()
        passes = Passes(self._node, selection.columns, self._workers, first_position(self._node, epoch, step, state))
        warn_of_unmarked_fillers(self._node, selection)

        def input_fn() -> tf.data.Dataset:
            return feed(passes, selection, set(), numbers.__next__)

        input_fn.stats = passes.stats  # type: ignore[attr-defined]
        return input_fn

    def serving_input_fn(self, x: Selector, inputs: Inputs) -> Callable[[], Any]:
        """A `serving_input_receiver_fn` for an Estimator, with the arguments of `export`."""
        require("tensorflow", "tensorflow")
        from feedline.bridges.tensorflow.estimator import serving_input_fn

        selection = Selection.of(self._node, x, None, None)
        plan = plan_serving(self._node, selection.columns, inputs)
        report_left_out([plan])
        return serving_input_fn(plan, selection)
