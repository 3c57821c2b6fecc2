"""Catches what a graph is often given by mistake: a batch, a file's name, or raw values of another dtype."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Context, Tensor
from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType
from feedline.formats.layout.fields import schema_of
from feedline.formats.mistyped import FIRST_PAIRS, MOST_PAIRS, complaint, is_ordinary, tests_for
from feedline.steps.audio import Audio
from feedline.steps.base import Kernel
from feedline.steps.image import Image
from feedline.steps.layout import Layout, Raw
from feedline.steps.npy import Npy

_ANY_NAME = r"[^\x00-\x1f]+\.[a-zA-Z]\w{1,5}"
# Any bytes pass for numbers, but random ones look this much like a path less than once in 10**8.
_PLAIN_PATH = r"(?:[\w .:/-]{2,}/[\w .-]+|[\w.]?/[\w .-]{2,})\.[a-z][a-z0-9]{2,4}"


def checked_input(step: Any, tensor: Tensor, given: ColumnType) -> Tensor:
    if not isinstance(step, Kernel):
        return tensor
    if (
        given.shape
        and (error := _refusal(step, given))
        and not _refusal(step, ColumnType(given.dtype, given.shape[1:]))
    ):
        raise PlanError(f"{error} If it is a batch, map the step before batch.")
    if tensor.dtype != tf.string or (pattern := _mistaken_name(step)) is None:
        return tensor
    is_name = tf.strings.regex_full_match(tensor, pattern)
    return Context().checked(tensor, ~is_name, "expected a file's bytes, found its name. Map tf.io.read_file first")


def checked_dtype(context: Context, values: Tensor, kind: ColumnType, others: Collection[str]) -> Tensor:
    """Refuses raw values that look like one of the other dtypes."""
    tests = [(other, test) for other, test in tests_for(kind) if other in others]
    if not tests:
        return values
    flat, pairs = tf.reshape(values, [-1]), tf.size(values, tf.int64) // 2

    def places(most: int) -> Tensor:
        return tf.range(tf.minimum(pairs, most)) * tf.maximum(pairs, most) // most * 2

    def look_closer() -> Tensor:
        low, high = (tf.gather(flat, places(MOST_PAIRS) + half) for half in (0, 1))
        checked = values
        for other, test in tests:
            fact = ". ".join(complaint(kind, other))
            checked = context.checked(checked, ~test(low, high, tf.math.count_nonzero), fact)
        return checked

    if not values.dtype.is_floating:
        return look_closer()
    return tf.cond(tf.reduce_all(is_ordinary(tf.gather(flat, places(FIRST_PAIRS)))), lambda: values, look_closer)


def _refusal(step: Kernel, given: ColumnType) -> PlanError | None:
    try:
        step.output_type(given)
    except PlanError as error:
        return error
    return None


def _mistaken_name(step: Kernel) -> str | None:
    """A pattern for what must be a file's name, and cannot be the content that this step decodes."""
    if isinstance(step, Audio | Image | Npy):  # None of their files is all printable.
        return _ANY_NAME
    if not isinstance(step, Layout | Raw):
        return None
    may_be_text = any(kind.dtype in (*STRINGS, "uint8", "int8") for kind in schema_of(step._fields).values())
    return None if may_be_text else _PLAIN_PATH
