"""Base64 and Npy."""

from __future__ import annotations

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import (
    Context,
    Tensor,
    inflated,
    length_of,
    little_endian,
    piece,
)
from feedline.bridges.tensorflow.ops.layout import numbers
from feedline.core.dtypes import NUMPY_DTYPES, STRINGS
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType, write_shape
from feedline.steps.base64 import Base64
from feedline.steps.npy import Npy


def base64(step: Base64, context: Context, text: Tensor) -> Tensor:
    for old, new in [(r"[ \t\r\n]", ""), (r"\+", "-"), ("/", "_")]:  # TensorFlow knows only the URL-safe alphabet.
        text = tf.strings.regex_replace(text, old, new)
    is_base64 = tf.strings.regex_full_match(text, r"(?:[\w-]{4})*(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")
    return tf.io.decode_base64(context.checked(text, is_base64, "expected base64, found", piece(text, 0, 20)))


def npy(step: Npy, context: Context, data: Tensor) -> Tensor:
    kind = step._expected
    if not isinstance(kind, ColumnType) or step.name is not None or kind.dtype in STRINGS:
        raise PlanError(
            "In a graph, Npy reads one numeric .npy file of a known type. Give to_graph that type, with schema=."
        )
    data = inflated(context, data)
    data = context.checked(data, piece(data, 0, 6) == b"\x93NUMPY", "expected a .npy file")
    is_short = little_endian(data, 6, 1) == 1
    start = tf.where(is_short, tf.constant(10, tf.int64), 12)
    header = piece(data, start, tf.where(is_short, little_endian(data, 8, 2), little_endian(data, 8, 4)))
    code, dims = NUMPY_DTYPES[kind.dtype].str[1:], r",\s*".join([r"\d{1,12}"] * kind.rank)
    pattern = rf"\{{'descr': '[<>|]{code}', 'fortran_order': (?:True|False), 'shape': \(({dims}),?\),? ?\}}\s*"
    expected = f"expected {kind.dtype}{write_shape(kind.shape)}, found"
    header = context.checked(header, tf.strings.regex_full_match(header, pattern), expected, tf.strings.strip(header))
    sizes = tf.strings.split(tf.strings.regex_replace(tf.strings.regex_replace(header, pattern, r"\1"), ",", " "))
    shape = tf.ensure_shape(tf.strings.to_number(sizes, tf.int64), [kind.rank])
    body = piece(data, start + length_of(header), length_of(data))
    needed = tf.reduce_prod(tf.cast(shape, tf.float64)) * NUMPY_DTYPES[kind.dtype].itemsize
    body = context.checked(
        body, needed == tf.cast(length_of(body), tf.float64), "expected", needed, "bytes, found", length_of(body)
    )
    flat = tf.cond(
        tf.strings.regex_full_match(header, r"(?s).*'>.*"),
        lambda: numbers(context, body, kind.dtype, True),
        lambda: numbers(context, body, kind.dtype, False),
    )
    is_fortran = tf.strings.regex_full_match(header, r"(?s).*True.*")
    return tf.cond(
        is_fortran, lambda: tf.transpose(tf.reshape(flat, tf.reverse(shape, [0]))), lambda: tf.reshape(flat, shape)
    )
