"""A tf.data.Dataset that the engine feeds."""

from __future__ import annotations

import atexit
import functools
import itertools
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.bridges.selection import Selection
from feedline.bridges.tensorflow.distribution import KERAS, steps_for_a_batch, with_shard_policy
from feedline.bridges.tensorflow.graph import as_written
from feedline.bridges.tensorflow.packing import Packing
from feedline.core.callers import callers, is_called_from
from feedline.core.columns import empty
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, printable, warn
from feedline.engine import indexed
from feedline.engine.iterator import Pass, Passes
from feedline.plan.ranks import tf_config_place
from feedline.plan.sharding import world_of
from feedline.plan.walks import straight_from_batch


def feed(passes: Passes, selection: Selection, sparse: set[str], next_pass: Callable[[], int]) -> Any:
    node = passes.node
    packing = Packing(selection.schema_in(node), set(straight_from_batch(node)), sparse)

    def start() -> Array:
        return _registry.open(passes.open(passes.position(next_pass())), packing)

    def fetch(token: Any) -> tuple[Any, ...]:
        count, *arrays = tf.numpy_function(_registry.next_group, [token[0]], packing.tf_dtypes, name="feedline")
        return tf.ensure_shape(count, []), *arrays

    def one_pass(_: Any) -> Any:
        token = tf.ensure_shape(tf.numpy_function(start, [], tf.int64, name="feedline_start"), [1])
        groups = tf.data.Dataset.from_tensors(token).repeat().map(as_written(fetch))
        return groups.take_while(as_written(lambda count, *_: count > 0))

    groups = tf.data.Dataset.from_tensors(0).flat_map(as_written(one_pass))
    elements = groups.flat_map(as_written(lambda *group: packing.unpack(group, selection.arrange)))
    elements = _with_length(with_shard_policy(elements, node), passes)
    elements.stats = passes.stats
    return elements


def _with_length(elements: Any, passes: Passes) -> Any:
    """Keras miscounts epochs when it does not know the length."""
    length = passes.length(1)
    is_finite = length not in (None, indexed.ENDLESS)
    stated: Any = (
        length if is_finite else tf.data.UNKNOWN_CARDINALITY if length is None else tf.data.INFINITE_CARDINALITY
    )
    # A dataset made from this one keeps an asserted length, also where a strategy makes more steps of it.
    is_cut_up = is_finite and world_of(passes.node) > 1 and (tf_config_place() or (0, 1))[1] > 1
    if length is not None and passes.length(0) == length and not is_cut_up:
        elements = elements.apply(tf.data.experimental.assert_cardinality(stated))

    start = _StartOfFit(passes)

    def cardinality() -> Any:
        start.check()
        return tf.constant(stated * (steps_for_a_batch(passes.node) if is_finite else 1), tf.int64)

    elements.cardinality = cardinality
    return elements


class _StartOfFit:
    """Keras asks for the length as `fit` begins, and again after any look at a batch to build the model."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._was_untouched = passes, False

    def check(self) -> None:
        fit = next((frame for frame in callers(*KERAS) if frame.f_code.co_name == "fit"), None)
        if fit is None or is_called_from(*KERAS, function="evaluate"):
            return
        passes, epoch = self._passes, fit.f_locals.get("initial_epoch")
        was_untouched, self._was_untouched = self._was_untouched, passes.latest is None
        if passes.latest is None and epoch and not passes.is_resumed and passes.node.varies_by_epoch:
            warn(f"fit starts at epoch {epoch}, but this dataset at epoch 0. Pass to_tf(..., epoch={epoch}).")
        if passes.latest and was_untouched and passes.first.step and "epoch" not in fit.f_locals:
            warn("Keras looked at a batch first, which used up the rest of the resumed epoch. Use to_keras instead.")


class _Feed:
    def __init__(self, chunks: Pass, packing: Packing) -> None:
        self.chunks, self.packing = chunks, packing
        self._groups: Iterator[list[Array]] = iter(())

    def next_group(self) -> list[Array]:
        while (group := next(self._groups, None)) is None:
            chunk = next(self.chunks, None)
            if chunk is None:
                return self.packing.end()
            self._groups = self.packing.pack(chunk)
        return group


class _Registry:
    """The passes that TensorFlow iterators are reading.

    TensorFlow does not say when it drops an iterator, except through a call into Python that fails at exit. So each
    iterator holds a token: an aligned array, which TensorFlow keeps rather than copies. The pass lives as long.
    """

    def __init__(self) -> None:
        self._feeds: dict[int, _Feed] = {}
        self._numbers = itertools.count()
        self._exiting = False
        self._last_call = 0.0

    def open(self, chunks: Pass, packing: Packing) -> Array:
        token = empty([1], np.dtype(np.int64)).view()
        token[0] = number = next(self._numbers)
        self._feeds[number] = _Feed(chunks, packing)
        weakref.finalize(token, self._feeds.pop, number, None).atexit = False
        self._last_call = time.monotonic()
        _stop_at_exit()
        return token

    def next_group(self, number: Any) -> list[Array]:
        feed = self._feeds[int(number)]
        try:
            return feed.packing.end() if self._exiting else feed.next_group()
        except Exception as error:
            if self._exiting:
                return feed.packing.end()
            feed.chunks.close(error)
            raise _for_tensorflow(error) from None
        finally:
            self._last_call = time.monotonic()

    def stop(self) -> None:
        """Lets prefetching threads run to the end now. One that enters Python later would hang the process."""
        self._exiting = True
        for feed in list(self._feeds.values()):
            self._last_call = time.monotonic()
            feed.chunks.close()
        deadline = time.monotonic() + 2
        while time.monotonic() < min(self._last_call + 0.2, deadline):
            time.sleep(0.02)


_registry = _Registry()


@functools.cache
def _stop_at_exit() -> None:
    """Registered late, so that it runs before the handler that stops all passes."""
    atexit.register(_registry.stop)


def _for_tensorflow(error: Exception) -> Exception:
    """TensorFlow passes on only an exception's text, so the user's own traceback goes into that."""
    if not isinstance(error, DataError):
        return error
    copy = DataError(error.fact, place=error.place, field=error.field, remedy=error.remedy)
    if error.__cause__:
        lines = "".join(traceback.format_exception(error.__cause__)).splitlines()
        copy.args = ("\n".join([str(error), *map(printable, lines)]),)
    return copy
