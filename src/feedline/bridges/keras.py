"""The bridge to Keras 3, on any backend.

Keras takes an adapter of its own kind as it is. A PyDataset would not do: Keras picks its order, and it can neither
end early, as a resumed epoch does, nor leave its length open.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from feedline.bridges.selection import Selection
from feedline.core.errors import PlanError
from feedline.engine import indexed
from feedline.engine.iterator import DatasetIterator, Passes

# Keras takes the length of the first epoch for that of all, unless it is told one. Then it accepts an early end.
_LONGER_THAN_ANY_EPOCH = 10**9
_IN_PLACE_OF = {
    "y": "Name the column, as in to_keras('x', 'label').",
    "sample_weight": "Name the column, as in to_keras('x', 'label', weight='weight').",
    "class_weight": "Before batch, add map(lambda n: float(class_weight[n]), 'label', into='weight'), "
    "and pass weight='weight' to to_keras.",
}


def _past_a_finished_epoch(passes: Passes) -> Passes:
    """Keras fails on an epoch without batches."""
    if not (passes.first.step or passes.first.start):
        return passes
    with passes.open(0) as chunks:
        has_more = passes.length(0) if passes.node.indexed else next(chunks, None)
    return passes if has_more else replace(passes, first=passes.position(1))


def _refuse_ignored_arguments(caller: FrameType) -> None:
    """Keras drops these without a word, and shows them to no adapter. They are seen only in the frame that asks."""
    if not caller.f_globals.get("__name__", "").startswith("keras."):
        return
    for name, remedy in _IN_PLACE_OF.items():
        if caller.f_locals.get(name) is not None and caller.f_code.co_name == "__init__":
            raise PlanError(f"Keras would ignore {name}= for these batches. {remedy}")


class KerasBatches(DataAdapter):  # type: ignore[misc]
    batch_size = has_partial_batch = partial_batch_size = None

    def __init__(self, passes: Passes, selection: Selection) -> None:
        import keras

        self._passes, self._selection = _past_a_finished_epoch(passes), selection
        self._started, self._is_open = 0, False
        ragged = [name for name, kind in selection.schema_in(passes.node).items() if kind.ragged]
        if ragged and keras.backend.backend() != "tensorflow":
            raise PlanError(f"{ragged[0]!r} is ragged, which Keras takes only on TensorFlow. Pad it instead.")

    def _next_pass(self) -> int:
        self._started, self._is_open = self._started + 1, True
        return self._started - 1

    def on_epoch_end(self) -> None:
        self._is_open = False

    @property
    def num_batches(self) -> int | None:
        _refuse_ignored_arguments(sys._getframe(1))
        # Keras looks at a batch to build the model, and then asks this again. That look must not use up an epoch.
        self._started, self._is_open = self._started - self._is_open, False
        node = self._passes.node
        if node.endless:
            return None
        may_grow = self._passes.first.step or node.varies_by_epoch
        return indexed.length(node) if node.indexed else _LONGER_THAN_ANY_EPOCH if may_grow else None

    def __len__(self) -> int:
        return indexed.length_for_len(self._passes.node)

    def __iter__(self) -> Iterator[Any]:
        with DatasetIterator(self._passes, self._next_pass()) as rows:
            for row in rows:
                batch = self._selection.arrange(row)
                yield batch if len(self._selection.parts) > 1 else (batch,)

    def get_numpy_iterator(self) -> Any:
        return iter(self)

    get_native_iterator = get_numpy_iterator

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        batches = data_adapter_utils.get_jax_iterator(iter(self))
        if not super_batch:
            return batches
        import jax.numpy as jnp

        return data_adapter_utils.super_batch_iterator(batches, super_batch, stack_fn=jnp.stack)

    def get_torch_dataloader(self) -> Any:
        return data_adapter_utils.get_torch_dataloader(iter(self))

    def get_tf_dataset(self) -> Any:
        from feedline.bridges.tensorflow.feed import feed

        batches = feed(self._passes, self._selection, set(), self._next_pass)
        return batches if len(self._selection.parts) > 1 else batches.map(lambda *x: (x if len(x) > 1 else x[0],))
