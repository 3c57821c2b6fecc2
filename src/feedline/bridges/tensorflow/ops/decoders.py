"""Base64, Npy and Image."""

from __future__ import annotations

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import (
    Context,
    Tensor,
    byte_values,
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
from feedline.steps.image import Image
from feedline.steps.npy import Npy

_MOST_PIXELS = 178_956_970  # Pillow's limit.


def base64(step: Base64, context: Context, text: Tensor) -> Tensor:
    for old, new in [(r"[ \t\r\n]", ""), (r"\+", "-"), ("/", "_")]:  # TensorFlow knows only the URL-safe alphabet.
        text = tf.strings.regex_replace(text, old, new)
    is_base64 = tf.strings.regex_full_match(text, r"(?:[\w-]{4})*(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")
    return tf.io.decode_base64(context.checked(text, is_base64, "expected base64, found", piece(text, 0, 20)))


def npy(step: Npy, context: Context, data: Tensor) -> Tensor:
    kind = step._expected
    if not isinstance(kind, ColumnType) or step.key is not None or kind.dtype in STRINGS:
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


def image(step: Image, context: Context, data: Tensor) -> Tensor:
    if step.size is not None and step.channels == 4:
        raise PlanError(
            "In a graph, Image cannot resize with 4 channels: Pillow weighs colours by alpha, and TensorFlow does not."
        )
    is_png, is_jpeg = piece(data, 0, 8) == b"\x89PNG\r\n\x1a\n", piece(data, 0, 3) == b"\xff\xd8\xff"
    data = context.checked(data, is_png | is_jpeg, "expected JPEG or PNG, the only images that the graph decodes")
    pixels = tf.cond(is_png, lambda: _png(step, context, data), lambda: _jpeg(step, context, data))
    pixels = tf.ensure_shape(pixels, [None, None, 1 if step.dtype == "uint16" else max(step.channels, 3)])
    if step.channels == 1 and step.dtype == "uint8":  # Pillow's weights, in its fixed point.
        pixels = (tf.reduce_sum(pixels * [19595, 38470, 7471], axis=2, keepdims=True) + 0x8000) // 0x10000
    pixels = _upright(pixels, _orientation(data, tf.where(is_png, b"eXIf", b"Exif\0\0")))
    if step.size is not None:
        pixels = tf.round(tf.image.resize(pixels, step.size, antialias=True))
    return tf.cast(pixels, step.dtype)


def _png(step: Image, context: Context, data: Tensor) -> Tensor:
    width, height = (
        tf.reduce_sum(tf.cast(byte_values(data, at, 4), tf.float64) * [2.0**24, 2.0**16, 256, 1]) for at in (16, 20)
    )
    is_deep, is_grey = little_endian(data, 24, 1) == 16, little_endian(data, 25, 1) == 0
    fits = (is_deep & is_grey if step.dtype == "uint16" else ~is_deep) & (width * height <= _MOST_PIXELS)
    fits &= (tf.size(tf.strings.split(piece(data, 0, 200), "acTL")) == 1) & (
        tf.size(tf.strings.split(data, "IEND", 1)) == 2
    )
    data = context.checked(
        data, fits, f"the PNG file is cut short, animated, too large, or does not have {step.dtype} pixels"
    )
    return tf.cast(
        tf.io.decode_png(data, 1 if step.dtype == "uint16" else max(step.channels, 3), tf.as_dtype(step.dtype)),
        tf.int32,
    )


def _jpeg(step: Image, context: Context, data: Tensor) -> Tensor:
    height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(data, tf.int64), 3)
    fits = (channels != 4) & (height * width <= _MOST_PIXELS) & (step.dtype == "uint8")
    data = context.checked(data, fits, f"the JPEG file is CMYK, too large, or does not have {step.dtype} pixels")
    pixels = tf.cast(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), tf.int32)
    return tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255) if step.channels == 4 else pixels


def _after(data: Tensor, marker: Tensor) -> Tensor:
    return tf.concat([tf.strings.split(data, marker, 1), [b""]], 0)[1]


def _orientation(data: Tensor, marker: Tensor) -> Tensor:
    """From the first directory of the EXIF data, or else from XMP, as in Pillow."""
    exif = _after(data, marker)
    is_big = piece(exif, 0, 4) == b"MM\0*"

    def number(values: Tensor) -> Tensor:
        weights = tf.constant([256**place for place in range(values.shape[-1])], tf.int64)
        return tf.reduce_sum(values * tf.where(is_big, weights[::-1], weights), axis=-1)

    start = number(tf.ensure_shape(byte_values(exif, 4, 4), [4]))
    count = number(tf.ensure_shape(byte_values(exif, start, 2), [2])) * tf.cast(
        is_big | (piece(exif, 0, 4) == b"II*\0"), tf.int64
    )
    entries = tf.reshape(byte_values(exif, start + 2, count * 12), [-1, 12])
    stated = tf.boolean_mask(number(entries[:, 8:10]), number(entries[:, :2]) == 0x0112)
    digits = byte_values(_after(data, "tiff:Orientation"), 1, 2) - ord("0")  # After =" or after >.
    found = tf.concat([stated, tf.boolean_mask(digits, (digits >= 1) & (digits <= 8)), [1]], 0)[0]
    return tf.where((found >= 1) & (found <= 8), found, 1)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def is_among(*values: int) -> Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    turned = tf.cond(orientation >= 5, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    mirrored = tf.cond(is_among(2, 3, 6, 7), lambda: turned[:, ::-1], lambda: turned)
    return tf.cond(is_among(3, 4, 7, 8), lambda: mirrored[::-1], lambda: mirrored)
