"""Catches what is often given to `to_graph` by mistake: a batch, or a file's name in place of its bytes."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import Context, Tensor
from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType
from feedline.formats.layout.fields import schema_of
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
