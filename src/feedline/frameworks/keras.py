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

import keras
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from feedline.core.callers import callers, calling_object, is_called_from
from feedline.core.columns import Ragged, trusted_ragged
from feedline.core.dtypes import plain_array
from feedline.core.errors import PlanError, warn
from feedline.engine.iterator import DatasetIterator, Epochs
from feedline.engine.op import length_for_len, warn_if_all_are_dropped
from feedline.engine.state import rest_of
from feedline.engine.stats import Stats
from feedline.frameworks.selection import (
    Selection,
    active_distribution,
    check_times_fit_jax,
    check_undivided,
    warn_if_every_rank_gets_all,
)

_IN_PLACE_OF = {
    "y": "Name the column, as in to_keras('x', 'label').",
    "sample_weight": "Name the column, as in to_keras('x', 'label', weight='weight').",
    "class_weight": "Before batch, add map(lambda n: float(class_weight[n]), 'label', into='weight'), "
    "and pass weight='weight' to to_keras.",
}


def _past_a_finished_epoch(epochs: Epochs) -> Epochs:
    """Keras fails on an epoch without batches."""
    if not (epochs.first.step or epochs.first.start):
        return epochs
    with epochs.open(epochs.first) as chunks:
        has_more = epochs.length(0) if epochs.plan.indexed else next(chunks, None)
    return epochs if has_more else replace(epochs, first=epochs.position(1))


def _refuse_ignored_arguments(caller: FrameType) -> None:
    """Keras drops these without a word, and shows them to no adapter. They are seen only in the frame that asks."""
    if not caller.f_globals.get("__name__", "").startswith("keras."):
        return
    for name, remedy in _IN_PLACE_OF.items():
        if caller.f_locals.get(name) is not None and caller.f_code.co_name == "__init__":
            raise PlanError(f"Keras would ignore {name}= for these batches. {remedy}")


def _fit_frame() -> FrameType | None:
    """None also where `fit` is evaluating or predicting."""
    methods = (frame for frame in callers("keras.") if frame.f_code.co_name in ("fit", "evaluate", "predict"))
    return frame if (frame := next(methods, None)) and frame.f_code.co_name == "fit" else None


def _plain(value: Any) -> Any:
    return trusted_ragged(plain_array(value.values), value.offsets) if isinstance(value, Ragged) else plain_array(value)


class KerasBatches(DataAdapter):  # type: ignore[misc]
    batch_size = has_partial_batch = partial_batch_size = None

    def __init__(self, epochs: Epochs, selection: Selection) -> None:
        self._epochs, self._selection = _past_a_finished_epoch(epochs), selection
        self._started, self._is_open = 0, False
        ragged = [name for name, spec in selection.schema_in(epochs.plan).items() if spec.ragged]
        if ragged and keras.backend.backend() != "tensorflow":
            raise PlanError(f"{ragged[0]!r} is ragged, which Keras takes only on TensorFlow. Pad it instead.")
        if keras.backend.backend() == "jax" and not sys.modules["jax"].config.jax_enable_x64:
            check_times_fit_jax(selection.schema_in(epochs.plan))

    def _next_pass(self) -> int:
        self._started, self._is_open = self._started + 1, True
        return self._started - 1

    def on_epoch_begin(self) -> None:
        """Keras would take the first epoch's length for that of all, and does not say at which epoch it resumes."""
        loop = calling_object("keras.", having="_num_batches")
        if loop is None:
            return
        is_new_pass = not loop.steps_per_epoch or loop._current_iterator is None or not loop._steps_seen
        epoch = int(fit.f_locals.get("epoch", 0)) if (fit := _fit_frame()) else 0
        if epoch > self._started and is_new_pass and not self._epochs.is_resumed:
            if loop.steps_per_epoch and not self._started:
                warn(f"fit starts at epoch {epoch}, but this dataset at its beginning. Pass step= to to_keras.")
            self._started = self._started if loop.steps_per_epoch else epoch
        loop._num_batches = self._steps(self._started if is_new_pass else self._started - 1)

    def on_epoch_end(self) -> None:
        self._is_open &= is_called_from("keras.", function="_symbolic_build")  # A look may reach a short pass's end.

    def _steps(self, number: int) -> int | None:
        batches = rest_of(self._epochs.plan, self._epochs.position(number)).known_length()
        if not batches or self._epochs.plan.world == 1 or keras.backend.backend() != "tensorflow":
            return batches
        from feedline.frameworks.tensorflow.feed import steps_for_a_batch

        return batches * steps_for_a_batch(self._epochs.plan)

    @property
    def num_batches(self) -> int | None:
        """Of a whole epoch."""
        _refuse_ignored_arguments(sys._getframe(1))
        check_undivided(self._epochs.plan, is_training=_fit_frame() is not None)
        # Keras looks at a batch to build the model, and then asks this again. That look must not use up an epoch.
        self._started, self._is_open = self._started - self._is_open, False
        if (steps := self._steps(1)) == 0:
            warn_if_all_are_dropped(self._epochs.plan)
        return steps

    def stats(self) -> Stats:
        """Of the latest pass."""
        return self._epochs.stats()

    def __len__(self) -> int:
        return length_for_len(self._epochs.plan)

    def __iter__(self) -> Iterator[Any]:
        if active_distribution() is None:
            warn_if_every_rank_gets_all(self._epochs.plan)
        with DatasetIterator(self._epochs, self._epochs.position(self._next_pass())) as rows:
            for row in rows:
                batch = self._selection.arrange({name: _plain(value) for name, value in row.items()})
                yield batch if len(self._selection.parts) > 1 else (batch,)

    get_numpy_iterator = get_native_iterator = __iter__

    def get_jax_iterator(self, super_batch: int | None = None) -> Any:
        batches = data_adapter_utils.get_jax_iterator(iter(self))
        if not super_batch:
            return batches
        import jax.numpy as jnp

        return data_adapter_utils.super_batch_iterator(batches, super_batch, stack_fn=jnp.stack)

    def get_torch_dataloader(self) -> Any:
        return data_adapter_utils.get_torch_dataloader(iter(self))

    def get_tf_dataset(self) -> Any:
        from feedline.frameworks.tensorflow.feed import feed

        batches = feed(self._epochs, self._selection, set(), self._next_pass)
        return batches if len(self._selection.parts) > 1 else batches.map(lambda *x: (x if len(x) > 1 else x[0],))
