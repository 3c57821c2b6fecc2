"""Layout and Raw."""

from __future__ import annotations

import operator
from typing import Any

import tensorflow as tf

from feedline.bridges.tensorflow.ops.checks import (
    Context,
    Tensor,
    checked_text,
    inflated,
    length_of,
    shape_of,
    tf_dtype,
)
from feedline.formats.layout.arithmetic import EXACT, Size, write_size
from feedline.formats.layout.fields import REST, Fields, Group, Value, fixed_size, schema_of
from feedline.steps.layout import Layout, Raw

_SIGNED = {"uint32": tf.int32, "uint64": tf.int64}  # decode_raw lacks these.
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod}
_BASE64 = r"(?:[\w+/-]{14,}={0,2}|[\w+/-]{10,}=|[\w+/-]{6,}==|(?:[\w+/-]{16,}\r?\n)+[\w+/-]*={0,2})\s*"


def layout(step: Layout | Raw, context: Context, data: Tensor) -> dict[str, Tensor]:
    data = inflated(context, data) if step.compression == "auto" else data
    end = length_of(data)
    values, at = _Reader(context, data, {}, "").fields(step._fields, tf.constant(0, tf.int64), end)
    allows_extra = isinstance(step, Layout) and step.allow_extra
    spare = 0 * at if allows_extra else end - at  # Either way it waits for the checks of skipped fields.
    last = context.at(step._fields[-1].name)
    done = last.checked(spare, spare == 0, "expected the data to end here, found", spare, "more bytes")
    with tf.control_dependencies([done]):
        return {name: tf.identity(value) for name, value in values.items()}


def raw(step: Raw, context: Context, data: Tensor) -> Tensor:
    if step._decoded_type().dtype not in ("uint8", "int8"):
        remedy = "Send it as a b64 object, encoded once" if context.is_served else "Decode it with Base64() first"
        is_text = tf.strings.regex_full_match(data, _BASE64)
        data = context.checked(data, ~is_text, f"expected raw numbers, found base64 text. {remedy}")
    return layout(step, context, data)[""]


class _Reader:
    def __init__(self, context: Context, data: Tensor, known: dict[str, Tensor], prefix: str) -> None:
        self.context, self.data, self.known, self.prefix = context, data, dict(known), prefix

    def fields(self, fields: Fields, at: Tensor, end: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        values: dict[str, Tensor] = {}
        for i, field in enumerate(fields):
            context = self.context.at(self.prefix + field.name)
            stop = tf.maximum(at, end - (fixed_size(fields[i + 1 :]) or 0)) if REST in field.dims else end
            if isinstance(field, Group):
                inner, at = self.group(context, field, at, stop)
                found = {f"{field.name}.{name}": value for name, value in inner.items()}
            else:
                shape, size = self.measure(context, field, stop - at)
                found = {field.name: _decode(context, field, tf.strings.substr(self.data, at, size), shape)}
                self.known |= found
                with tf.control_dependencies(list(found.values()) if field.hidden else []):
                    at = at + size
            values |= {} if field.hidden else found
        return values, at

    def size(self, context: Context, size: Size) -> Tensor:
        """In float64, as in the engine: exact below its limit, and unable to wrap around above it."""
        value = self._evaluate(context, size)
        return (
            value
            if isinstance(size, int)
            else context.checked(value, value >= 0, f"the size {write_size(size)} is negative")
        )

    def _evaluate(self, context: Context, size: Size) -> Tensor:
        if isinstance(size, int):
            return tf.constant(size, tf.float64)
        if isinstance(size, str):
            value = tf.cast(self.known[size], tf.float64)
            if self.known[size].dtype.size < 8:
                return value
        else:
            left, right = self._evaluate(context, size.left), self._evaluate(context, size.right)
            if size.sign in ("/", "//", "%"):
                divides = (right != 0) & (left % right == 0) if size.sign == "/" else right != 0
                right = context.checked(right, divides, f"the size {write_size(size)} is not a whole number")
            value = _OPERATIONS.get(size.sign, operator.floordiv)(left, right)
        return context.checked(value, tf.abs(value) < float(EXACT), f"the size {write_size(size)} is too large")

    def measure(self, context: Context, field: Value, present: Tensor) -> tuple[Any, Tensor]:
        if field.fixed_size is not None:
            size = tf.constant(field.fixed_size, tf.int64)
            return list(field.dims), context.checked(size, size <= present, "expected", size, "bytes, found", present)
        dims = [None if size == REST else self.size(context, size) for size in field.dims]
        size, room = tf.constant(field.stored_dtype.itemsize, tf.float64), tf.cast(present, tf.float64)
        for dim in (dim for dim in dims if dim is not None):
            size *= dim
        if REST in field.dims:
            count = tf.math.divide_no_nan(room, size) // 1
            count = context.checked(
                count, count * size == room, "expected a multiple of", tf.cast(size, tf.int64), "bytes, found", present
            )
            dims, size = [count if dim is None else dim for dim in dims], count * size
        size = tf.cast(context.checked(size, size <= room, "expected", size, "bytes, found", present), tf.int64)
        return [tf.cast(dim, tf.int64) for dim in dims], size

    def group(self, context: Context, group: Group, at: Tensor, end: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        count = None if group.count == REST else tf.cast(self.size(context, group.count), tf.int64)
        stride = fixed_size(group.fields)
        if stride and all(isinstance(field, Value) for field in group.fields):
            values, at = self._fixed_group(context, group, count, at, end, stride)
        else:
            values, at = self._any_group(context, group, count, at, end)
        for name, kind in schema_of(group.fields).items():
            values[name] = tf.ensure_shape(
                values[name], [group.count if isinstance(group.count, int) else None, *kind.shape]
            )
        return values, at

    def _fixed_group(self, context: Context, group: Group, count: Tensor, at: Tensor, end: Tensor, stride: int) -> Any:
        """All repetitions at once."""
        fits = (end - at) % stride == 0 if count is None else count <= (end - at) // stride
        count = (end - at) // stride if count is None else count
        count = context.checked(count, fits, f"expected whole repetitions of {stride} bytes, found", end - at)
        starts, values = at + tf.range(count) * stride, {}
        for field in (field for field in group.fields if isinstance(field, Value)):
            sizes = tf.fill(tf.shape(starts), tf.constant(field.fixed_size, tf.int64))
            pieces = tf.strings.substr(self.data, starts, sizes)
            values[field.name] = _decode(
                context.at(f"{context.field}.{field.name}"), field, pieces, [count, *field.dims]
            )
            with tf.control_dependencies([values[field.name]]):
                starts, at = starts + sizes, tf.identity(at)
        return {name: values[name] for name in schema_of(group.fields)}, at + count * stride

    def _any_group(self, context: Context, group: Group, count: Tensor, at: Tensor, end: Tensor) -> Any:
        schema = schema_of(group.fields)

        def repetition(number: Tensor, at: Tensor, arrays: dict[str, Any], shapes: dict[str, Tensor]) -> Any:
            values, after = _Reader(self.context, self.data, self.known, f"{context.field}.").fields(
                group.fields, at, end
            )
            after = context.checked(after, after > at, "a repetition takes no bytes")
            for name, value in values.items():
                alike = (number == 0) | tf.reduce_all(shape_of(value) == shapes[name])
                values[name] = context.at(f"{context.field}.{name}").checked(
                    value, alike, "repetitions differ in shape"
                )
            index = tf.cast(number, tf.int32)
            written = {name: arrays[name].write(index, tf.reshape(value, [-1])) for name, value in values.items()}
            return number + 1, after, written, {name: shape_of(value) for name, value in values.items()}

        arrays = {
            name: tf.TensorArray(tf_dtype(kind.dtype), 0, dynamic_size=True, infer_shape=False, element_shape=[None])
            for name, kind in schema.items()
        }
        shapes = {name: tf.constant([size or 0 for size in kind.shape], tf.int64) for name, kind in schema.items()}
        number, at, arrays, shapes = tf.while_loop(
            lambda number, at, *_: at < end if count is None else number < count,
            repetition,
            (tf.constant(0, tf.int64), at, arrays, shapes),
        )
        return {name: _stacked(arrays[name], number, shapes[name]) for name in schema}, at


def _stacked(array: Any, count: Tensor, shape: Tensor) -> Tensor:
    flat = array.write(tf.cast(count, tf.int32), tf.zeros([0], array.dtype)).concat()  # concat needs one element.
    return tf.reshape(flat, tf.concat([[count], shape], 0))


def _decode(context: Context, field: Value, pieces: Tensor, shape: Any) -> Tensor:
    """`pieces` is one string, or one for each repetition."""
    if field.dtype == "text":
        value = checked_text(context, pieces)
        value = value if field.fixed_size is None else tf.strings.regex_replace(value, r"\x00+$", "")
    elif field.dtype == "bytes":
        value = pieces
    else:
        sizes = [tf.convert_to_tensor(size, tf.int64) for size in shape] or tf.constant([], tf.int64)
        value = tf.reshape(numbers(context, pieces, field.dtype, field.big_endian), sizes)
        value = value if pieces.shape.rank else tf.ensure_shape(value, field.kind.shape)
    if field.constant is None:
        return value
    expected = tf.constant(field.expected, tf_dtype(field.dtype))
    same = (value == expected) | ((value != value) & (expected != expected))
    return context.checked(value, same, f"expected {field.constant!a}, found", value)


def numbers(context: Context, data: Tensor, dtype: str, big_endian: bool) -> Tensor:
    if dtype == "bool":
        values = tf.io.decode_raw(data, tf.uint8)
        return context.checked(values, values <= 1, "expected 0 or 1") == 1
    if dtype.startswith("complex"):
        parts = numbers(context, data, "float32" if dtype == "complex64" else "float64", big_endian)
        return tf.complex(parts[..., 0::2], parts[..., 1::2])
    values = tf.io.decode_raw(data, _SIGNED.get(dtype, dtype), little_endian=not big_endian)
    return tf.bitcast(values, dtype) if dtype in _SIGNED else values
