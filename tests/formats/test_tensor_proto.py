import math

import numpy as np
import pytest

from feedline.core.dtypes import NUMBERS, object_array
from feedline.core.errors import RowError
from feedline.formats import tensor_proto, varints


def random_tensor(rng, dtype, shape):
    """Of any bits, and with integers of every length."""
    size = math.prod(shape)
    if dtype == "bytes":
        return object_array([rng.bytes(rng.choice([0, 3, 200])) + b"." for _ in range(size)]).reshape(shape)
    values = np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), "u1" if dtype == "bool" else dtype)
    if values.dtype.kind in "iu":
        values = values >> rng.integers(0, 8 * values.itemsize, size).astype(values.dtype)
    return values.astype(dtype).reshape(shape)


def assert_same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [*NUMBERS, "bytes"])
def test_tensors_go_to_and_from_tensorflow(tf, dtype):
    rng, own = np.random.default_rng(0), tf.string if dtype == "bytes" else dtype
    for _ in range(40):
        array = random_tensor(rng, dtype, rng.integers(0, 5, rng.integers(4)).tolist())
        assert_same(tensor_proto.parse(tf.make_tensor_proto(array, own).SerializeToString()), array)
        listed = tensor_proto.serialize_listed(array, dtype)
        proto = type(tf.make_tensor_proto(0)).FromString(listed)
        assert not proto.tensor_content
        assert_same(tf.make_ndarray(proto), array)
        assert_same(tensor_proto.parse(proto.SerializeToString()), array)
        short = tf.make_tensor_proto(array.ravel()[: rng.integers(2)], own, shape=[2, 3]).SerializeToString()
        assert_same(tensor_proto.parse(short), tf.io.parse_tensor(short, own).numpy())
        proto.tensor_shape.dim.add(size=3)  # So the last of several values repeats.
        assert_same(tensor_proto.parse(proto.SerializeToString()), tf.make_ndarray(proto))


def test_strings_as_tensor_content(tf):
    proto = tf.make_tensor_proto([], tf.string, shape=[3])
    proto.tensor_content = b"\x02\x00\x82\x01ab" + bytes(130)
    found = tensor_proto.parse(proto.SerializeToString())
    assert found.tolist() == [b"ab", b"", bytes(130)]
    assert_same(found, tf.io.parse_tensor(proto.SerializeToString(), tf.string).numpy())
    with pytest.raises(RowError, match="more than 8 strings"):
        tensor_proto.read(proto.SerializeToString().replace(b"\x08\x03", b"\x08\x09"), 8)


@pytest.mark.parametrize(
    ("dtype", "number", "values"),
    [
        ("int32", 3, b"\x3a\x05\xff\xff\xff\xff\x0f"),  # -1 in five bytes.
        ("uint8", 4, b"\x38" + varints.pack(np.array([-1]))),
        ("float16", 19, b"\x68" + varints.pack(np.float16([-1]).view("i2"))),
        ("bool", 10, b"\x58\x02"),
        ("uint8", 4, b"\x22\x01\x07\x38\x07"),  # Both as content and listed.
    ],
    ids=range(5),
)
def test_what_other_writers_store_is_read_as_tensorflow_reads_it(tf, dtype, number, values):
    message = b"\x08%c\x12\x06\x18\x00\x12\x02\x08\x01" % number + values
    assert_same(tensor_proto.parse(message), tf.io.parse_tensor(message, dtype).numpy())


def test_integers_across_blocks_and_unpacked():
    numbers = random_tensor(np.random.default_rng(1), "int64", [150_000])
    assert_same(np.concatenate(list(varints.unpack(varints.pack(numbers)))).view("i8"), numbers)
    assert tensor_proto.parse(b"\x08\x03\x12\x04\x12\x02\x08\x03\x38\x05\x38\xac\x02").tolist() == [5, 300, 300]


@pytest.mark.parametrize("values", [b"\x80", b"\x01\x80", b"\xff" * 9 + b"\x02", b"\x80" * 10 + b"\0"], ids=bytes.hex)
def test_damaged_integers_are_refused(values):
    with pytest.raises(RowError, match="not a serialized tensor"):
        tensor_proto.parse(b"\x08\x09\x12\x04\x12\x02\x08\x03\x52" + bytes([len(values)]) + values)
