"""A tf.data.Dataset that the engine feeds, also under a distribution strategy."""

from __future__ import annotations

import atexit
import functools
import itertools
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from feedline.core.callers import callers, is_called_from
from feedline.core.chunk import Chunk
from feedline.core.columns import empty, size_of
from feedline.core.dtypes import NUMPY_DTYPES, Array, plain_array, plain_dtype
from feedline.core.errors import DataError, PlanError, printable, warn
from feedline.core.schema import Schema, Shape
from feedline.engine.iterator import ChunkIterator, Epochs
from feedline.engine.op import ENDLESS, Op
from feedline.engine.ranks import tf_config_place
from feedline.frameworks.selection import Selection, active_distribution, check_undivided
from feedline.frameworks.tensorflow.graph import as_written
from feedline.steps.graph import tf_dtype

# From this size on, a call costs less than the copy that grouping takes.
_LARGE_ELEMENT = 1 << 20
_WORTH_A_LOOK = 32 << 10  # Smaller arrays are copied sooner than their addresses are compared.
_KERAS = ("keras.", "tf_keras.")


@dataclass(frozen=True)
class _Part:
    """One array of an element: a column, or the `values` or `offsets` of a ragged one."""

    column: str
    attribute: str | None
    dtype: str
    shape: Shape

    def arrays(self, chunk: Chunk) -> list[Any]:
        rows = chunk.columns[self.column].rows()
        if self.attribute:
            rows = [getattr(row, self.attribute) for row in rows]
        elif not self.shape:
            rows = [np.array(row, NUMPY_DTYPES[self.dtype]) for row in rows]
        return list(map(plain_array, rows)) if self.dtype == "datetime" else rows


def _parts(schema: Schema) -> Iterator[_Part]:
    for name, spec in schema.items():
        if spec.ragged:
            yield _Part(name, "values", spec.dtype, spec.shape[1:])
            yield _Part(name, "offsets", "int64", (spec.shape[0] and spec.shape[0] + 1,))
        else:
            yield _Part(name, None, spec.dtype, spec.shape)


class _Packing:
    """Packs many elements into few arrays, and unpacks them in the graph.

    Each call from TensorFlow into Python costs about 200 µs, and each array in it more, so a call carries a group.
    Parts whose shape follows from the batch size are stacked, alike ones together. The others go flat.

    A packed group is: the number of elements, each stack, each flat part, and a table with a row for each element
    that gives every flat part's start, size and shape. `one_a_record` names the columns whose first axis is known to
    be the batch's.
    """

    def __init__(self, schema: Schema, one_a_record: Set[str], sparse: Set[str]) -> None:
        self._schema, self._sparse = schema, sparse
        stacks: dict[tuple[str, Shape, object], list[_Part]] = {}
        self._flat: list[_Part] = []
        for part in _parts(schema):
            if part.attribute == "values" or None in part.shape[part.column in one_a_record :]:
                self._flat.append(part)
            else:
                stacks.setdefault((part.dtype, part.shape, part.attribute), []).append(part)
        self._stacks = list(stacks.values())
        self._stacked = [part for stack in self._stacks for part in stack]
        is_plain = (part.attribute and len(part.shape) == 1 and part.column in one_a_record for part in self._flat)
        self._needs_table = bool(sparse) or not all(is_plain)
        first_parts = [*(stack[0] for stack in self._stacks), *self._flat]
        self._dtypes = ["int64", *(plain_dtype(part.dtype) for part in first_parts), "int64"]
        self.tf_dtypes = list(map(tf_dtype, self._dtypes))

    def end(self) -> list[Array]:
        return [np.zeros((), np.int64), *(np.empty(0, NUMPY_DTYPES[dtype]) for dtype in self._dtypes[1:])]

    def pack(self, chunk: Chunk) -> Iterator[list[Array]]:
        arrays = {part: part.arrays(chunk) for part in (*self._stacked, *self._flat)}
        if sum(size_of(each[0]) for each in arrays.values()) >= _LARGE_ELEMENT:
            keys: list[Any] = list(range(len(chunk)))
        else:
            lengths = [map(len, arrays[part]) for part in self._stacked if part.shape]
            keys = list(zip([0] * len(chunk), *lengths, strict=True))
        start = 0
        for _, run in itertools.groupby(keys):
            stop = start + len(list(run))
            yield self._pack_group({part: each[start:stop] for part, each in arrays.items()}, stop - start)
            start = stop

    def _pack_group(self, arrays: dict[_Part, list[Array]], count: int) -> list[Array]:
        stacks = [
            _joined([array for part in stack for array in arrays[part]]).reshape(
                len(stack), count, *arrays[stack[0]][0].shape
            )
            for stack in self._stacks
        ]
        table = [np.empty((count, 0), np.int64)]
        for part in self._flat if self._needs_table else ():
            shapes = np.array([array.shape for array in arrays[part]], np.int64)
            sizes = shapes.prod(axis=1)
            table += [np.cumsum(sizes) - sizes, sizes, shapes]
        return [np.array(count), *stacks, *(_joined(arrays[part]) for part in self._flat), np.column_stack(table)]

    def unpack(self, group: tuple[Any, ...], arrange: Any) -> Any:
        """A dataset of the group's elements, each put in order by `arrange`."""
        stacks, flat, table = group[1 : 1 + len(self._stacks)], group[1 + len(self._stacks) : -1], group[-1]
        stacked: dict[_Part, Any] = {}
        for stack, tensor in zip(self._stacks, stacks, strict=True):
            tensor.set_shape([len(stack), None, *stack[0].shape])
            stacked |= dict(zip(stack, tf.unstack(tensor), strict=True))
        if not self._needs_table:  # Slicing then takes no function call for each element.
            return tf.data.Dataset.from_tensor_slices(arrange(self._whole_columns(stacked, flat)))
        table.set_shape([None, sum(2 + len(part.shape) for part in self._flat)])
        widths = [width for part in self._flat for width in (1, 1, len(part.shape))]

        def element(even: tuple[Any, ...], where: tuple[Any, ...]) -> Any:
            parts = dict(zip(stacked, even, strict=True))
            for i, (part, values) in enumerate(zip(self._flat, flat, strict=True)):
                start, size, shape = where[3 * i : 3 * i + 3]
                piece = tf.slice(values, start, size)
                parts[part] = piece if len(part.shape) == 1 else tf.reshape(piece, shape)
                parts[part].set_shape(part.shape)
            return arrange(self._columns(parts))

        slices = tuple(stacked.values()), tuple(tf.split(table, widths, axis=1))
        return tf.data.Dataset.from_tensor_slices(slices).map(as_written(element))

    def _whole_columns(self, stacked: dict[_Part, Any], flat: tuple[Any, ...]) -> dict[str, Any]:
        """Of the whole group, with one more axis."""
        columns = {part.column: tensor for part, tensor in stacked.items()}
        for part, values in zip(self._flat, flat, strict=True):
            offsets = columns[part.column]
            lengths = offsets[:, 1:] - offsets[:, :-1]
            rows = tf.RaggedTensor.from_row_lengths(tf.reshape(values, [-1]), tf.reshape(lengths, [-1]), validate=False)
            count, size = tf.unstack(tf.shape(lengths, tf.int64))
            size = self._schema[part.column].shape[0] or size
            columns[part.column] = tf.RaggedTensor.from_uniform_row_length(rows, size, count, validate=False)
        return columns

    def _columns(self, parts: dict[_Part, Any]) -> dict[str, Any]:
        by_key = {(part.column, part.attribute): tensor for part, tensor in parts.items()}
        columns = {}
        for name, spec in self._schema.items():
            if not spec.ragged:
                columns[name] = by_key[name, None]
                continue
            ragged = tf.RaggedTensor.from_row_splits(by_key[name, "values"], by_key[name, "offsets"], validate=False)
            columns[name] = ragged.to_sparse() if name in self._sparse else ragged
            if name in self._sparse:
                columns[name].set_shape(spec.shape)
        return columns


def _joined(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0].reshape(-1)
    if arrays[0].nbytes >= _WORTH_A_LOOK and (whole := _as_one_view(arrays)) is not None:
        return whole
    return np.concatenate(arrays, axis=None, out=empty([sum(array.size for array in arrays)], arrays[0].dtype))


def _as_one_view(arrays: list[Array]) -> Array | None:
    """A chunk's batches are often slices of one array. None unless they are, and it starts aligned."""
    first, base = arrays[0], arrays[0].base
    if first.dtype.hasobject or (end := first.ctypes.data) % 64 or base is None:
        return None
    for array in arrays:
        if array.base is not base or array.ctypes.data != end or not array.flags.c_contiguous:
            return None
        end += array.nbytes
    return np.lib.stride_tricks.as_strided(first, [sum(array.size for array in arrays)], [first.itemsize])


def feed(epochs: Epochs, selection: Selection, sparse: set[str], next_pass: Callable[[], int]) -> Any:
    plan = epochs.plan
    packing = _Packing(selection.schema_in(plan), set(plan.batch_columns), sparse)

    def next_group(number: Array) -> list[Array]:
        if number[0] >= 0:
            return _registry.next_group(number[0])
        # The first call only opens the pass. If it also read, a failure would lose the token.
        return [_registry.open(epochs.open(epochs.position(next_pass())), packing), *packing.end()]

    def fetch(token: Any, _: Any) -> tuple[Any, tuple[Any, ...]]:
        # A pass keeps its failure, whose traceback keeps the arguments. Were the token one, it would never be freed.
        number = tf.cast(token, tf.int32)
        token, count, *arrays = tf.numpy_function(next_group, [number], [tf.int64, *packing.tf_dtypes], name="feedline")
        return tf.ensure_shape(token, [1]), (tf.ensure_shape(count, []), *arrays)

    # Each function here costs every pass a run of TensorFlow's graph optimizer, so they are few.
    groups = tf.data.Dataset.from_tensors(0).repeat().scan(tf.constant([-1], tf.int64), as_written(fetch))
    groups = groups.skip(1).take_while(as_written(lambda count, *_: count > 0))
    elements = groups.flat_map(as_written(lambda *group: packing.unpack(group, selection.arrange)))
    elements = _with_length(_with_shard_policy(elements, plan), epochs)
    elements.stats = epochs.stats
    return elements


def _with_length(elements: Any, epochs: Epochs) -> Any:
    """Keras miscounts epochs when it does not know the length."""
    length = epochs.length(1)
    is_finite = length not in (None, ENDLESS)
    stated: Any = {None: tf.data.UNKNOWN_CARDINALITY, ENDLESS: tf.data.INFINITE_CARDINALITY}.get(length, length)
    # A dataset made from this one keeps an asserted length, also where a strategy makes more steps of it.
    is_cut_up = is_finite and epochs.plan.world > 1 and (tf_config_place() or (0, 1))[1] > 1
    if length is not None and epochs.length(0) == length and not is_cut_up:
        elements = elements.apply(tf.data.experimental.assert_cardinality(stated))

    start = _StartOfFit(epochs)

    def cardinality() -> Any:
        start.check()
        return tf.constant(stated * (steps_for_a_batch(epochs.plan) if is_finite else 1), tf.int64)

    elements.cardinality = cardinality
    return elements


class _StartOfFit:
    """Keras asks for the length as `fit` begins, and again after any look at a batch to build the model."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs, self._was_untouched = epochs, False

    def check(self) -> None:
        fit = next((frame for frame in callers(*_KERAS) if frame.f_code.co_name == "fit"), None)
        if fit is None or is_called_from(*_KERAS, function="evaluate"):
            return
        epochs, epoch = self._epochs, fit.f_locals.get("initial_epoch")
        was_untouched, self._was_untouched = self._was_untouched, epochs.latest is None
        if epochs.latest is None and epoch and not epochs.is_resumed and epochs.plan.varies_by_epoch:
            warn(f"fit starts at epoch {epoch}, but this dataset at epoch 0. Pass to_tf(..., epoch={epoch}).")
        if epochs.latest and was_untouched and epochs.first.step and "epoch" not in fit.f_locals:
            warn("Keras looked at a batch first, which used up the rest of the resumed epoch. Use to_keras instead.")


class _Feed:
    def __init__(self, chunks: ChunkIterator, packing: _Packing, token: Array) -> None:
        self.chunks, self.packing, self.token = chunks, packing, weakref.ref(token)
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

    def open(self, chunks: ChunkIterator, packing: _Packing) -> Array:
        token = empty([1], np.dtype(np.int64)).view()
        token[0] = number = next(self._numbers)
        self._feeds[number] = _Feed(chunks, packing, token)
        weakref.finalize(token, self._feeds.pop, number, None).atexit = False
        self._last_call = time.monotonic()
        _stop_at_exit()
        return token

    def next_group(self, number: Any) -> list[Any]:
        """After the token itself, which the iterator goes on holding."""
        feed = self._feeds[int(number)]
        try:
            return [feed.token(), *(feed.packing.end() if self._exiting else feed.next_group())]
        except Exception as error:
            if self._exiting:
                return [feed.token(), *feed.packing.end()]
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


def _with_shard_policy(elements: Any, plan: Op) -> Any:
    """Without a shard, each worker runs the whole pipeline and keeps its part of each batch."""
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if plan.world > 1 else policies.DATA
    return elements.with_options(options)


def guard_from_keras_sharding(elements: Any, plan: Op) -> None:
    """`keras.distribution` heeds no option of the dataset, only its own switch."""
    if distribution := active_distribution():
        distribution.auto_shard_dataset &= plan.world == 1
        if not distribution.auto_shard_dataset:
            check_undivided(plan, is_training=False)
    if plan.world == 1:
        return
    rebatch = elements.rebatch

    def checked_rebatch(*arguments: Any, **options: Any) -> Any:
        if is_called_from("keras.") and not is_called_from("tensorflow.python.distribute"):
            raise PlanError(
                "keras.distribution would divide this shard again, and leave records out. Set the distribution before "
                "calling to_tf, or make it with auto_shard_dataset=False."
            )
        return rebatch(*arguments, **options)

    elements.rebatch = checked_rebatch


def steps_for_a_batch(plan: Op) -> int:
    """A strategy cuts each batch into a piece for each worker. Of a shard, one worker takes them all in turn."""
    if plan.world == 1 or not is_called_from(*_KERAS):
        return 1
    named = (frame.f_locals.get("distribute_strategy") for frame in callers(*_KERAS))
    models = (getattr(frame.f_locals.get("self"), "_distribute_strategy", None) for frame in callers(*_KERAS))
    strategy = next(filter(None, (*named, *models)), tf.distribute.get_strategy())
    replicas: int = strategy.num_replicas_in_sync
    return replicas // len(strategy.extended.worker_devices) if replicas > 1 else 1
