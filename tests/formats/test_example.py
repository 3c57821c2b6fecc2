"""The Example parser, against protobuf."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from helpers import column, example, feature, plain, rows, until_error, write_payloads
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.dtypes import NUMBERS

integers = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1))
VALUES = {"int64": integers, "float32": st.floats(width=32, allow_nan=False), "bytes": st.binary(max_size=200)}
DTYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "bytes"}


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def values_of(message):
    kind = message.WhichOneof("kind")
    return list(getattr(message, kind).value) if kind else []


@given(st.data(), st.dictionaries(st.text(max_size=5), st.sampled_from(list(VALUES)), min_size=1, max_size=5))
def test_ordinary_examples(tf, data, dtypes):
    lists = {name: st.none() | st.lists(VALUES[dtype], max_size=90) for name, dtype in dtypes.items()}
    records = data.draw(st.lists(st.fixed_dictionaries({}, optional=lists), min_size=1, max_size=6))
    messages = [{"feature": {name: feature(tf, values) for name, values in record.items()}} for record in records]
    write_payloads(tf, "a.tfrecord", [tf.train.Example(features=message) for message in messages])
    schema = {name: f"{dtype}[?] = []" for name, dtype in dtypes.items()}
    batch = fl.from_tfrecord("a.tfrecord", schema).batch(9, ragged=True).head(1)[0]
    assert plain(batch) == {name: [record.get(name) or [] for record in records] for name in dtypes}


def joined(parts, most=3):
    return st.lists(parts, max_size=most).map(b"".join)


unknown = st.sampled_from([b"\x20\x05", field(9, b"abc"), b"\x2d1234", b"\x3112345678", b"\x3b\x08\x01\x3c"])
floats = VALUES["float32"].map(lambda value: np.float32(value).tobytes())
odd_lists = st.one_of(
    joined(unknown | st.binary(max_size=3).map(lambda b: field(1, b))).map(lambda b: field(1, b)),
    joined(unknown | floats.map(b"\x0d".__add__) | joined(floats).map(lambda b: field(1, b))).map(
        lambda b: field(2, b)
    ),
    joined(
        unknown
        | integers.map(lambda n: b"\x08" + varint(n))
        | joined(integers.map(varint), 40).map(lambda b: field(1, b))
    ).map(lambda b: field(3, b)),
)
keys = st.sampled_from([b"a", b"b"]).map(lambda key: field(1, key))
odd_entries = joined(keys | joined(odd_lists | unknown).map(lambda b: field(2, b)), 4).map(lambda b: field(1, b))
odd_examples = joined(unknown | joined(odd_entries | unknown, 4).map(lambda b: field(1, b)))


def assert_parses_like_protobuf(tf, payload):
    features = tf.train.Example.FromString(payload).features.feature
    schema = {name: DTYPES.get(value.WhichOneof("kind"), "int64") + "[?]" for name, value in features.items()}
    found = plain(fl.Example(schema)(payload))
    np.testing.assert_equal(found, {name: values_of(value) for name, value in features.items()})


@given(odd_examples)
def test_unusual_encodings(tf, payload):
    """Unpacked and split runs, repeated keys and lists, keys after values, and unknown fields."""
    assert_parses_like_protobuf(tf, payload)


def test_damage_is_refused_or_read_like_protobuf(tf):
    payload = example(tf, a=[1, 300, -5] * 9, b=[0.5, 2.0], c=[b"xy", b""]).SerializeToString(deterministic=True)
    damaged = [payload[:size] for size in range(len(payload))]
    damaged += [
        payload[:at] + bytes([payload[at] ^ bit]) + payload[at + 1 :] for at in range(len(payload)) for bit in (1, 128)
    ]
    refused = 0
    for candidate in damaged:
        try:
            assert_parses_like_protobuf(tf, candidate)
        except DecodeError:
            try:
                fl.Example("a: int64[?]; b: float32[?]; c: bytes[?]")(candidate)
            except fl.DataError:
                refused += 1
            else:  # protobuf also refuses a key that is not UTF-8, which is just another unwanted feature here.
                assert any(bytes([10, 1, ord(key) ^ 128]) in candidate for key in "abc")
    assert refused > len(payload)


def test_shapes_defaults_and_narrower_dtypes(tf):
    payload = example(tf, m=[1, 2, 3, 4, 5, 6], f=[0.5], t=["é".encode()], none=None).SerializeToString()
    parsed = fl.Example("m: uint8[?, 3]; f: float64; t: text; none: int64[2] = 7; absent: text = no; v: bytes[?]")(
        payload
    )
    assert plain(parsed) == {"m": [[1, 2, 3], [4, 5, 6]], "f": 0.5, "t": "é", "none": [7, 7], "absent": "no", "v": []}
    assert (parsed["m"].dtype, parsed["f"].dtype) == (np.uint8, np.float64)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("n: int64", r"'n': expected 1 value, found 3\.\nIf its length varies, declare it as 'n: int64\[\?\]'"),
        ("n: int64[?, 2]", "expected a multiple of 2 values, found 3"),
        ("n: int64[?, ?]", "a flat list cannot fill"),
        ("n: float32[3]", r"expected float32, found 3 int64 values\.\nIf all .* as 'n: int64\[3\]'"),
        ("n: uint8[3]", "expected uint8, found 300"),
        ("blob: text", "not UTF-8"),
        ("blob: float32[?]", "declare it as 'blob: bytes'"),
        ("blobb: bytes", "no such feature.\n.*Did you mean 'blob'"),
        ("empty: int64 = 0", "expected 1 value, found 0"),
    ],
)
def test_mismatches(tf, schema, message):
    with pytest.raises(fl.DataError, match=message):
        fl.Example(schema)(example(tf, n=[1, 2, 300], blob=[b"\xff"], empty=[]).SerializeToString())


@pytest.mark.parametrize("dtype", [*NUMBERS, "bytes"])
def test_serialized_tensors(tf, dtype):
    arrays = [np.arange(-2, size * 3 - 2).reshape(size, 3).astype(dtype) for size in (2, 2, 0, 1)]
    arrays = [array.astype(object) for array in arrays] if dtype == "bytes" else arrays
    serialized = [
        tf.io.serialize_tensor(tf.constant(a, tf.string if dtype == "bytes" else dtype)).numpy() for a in arrays
    ]
    write_payloads(tf, "a.tfrecord", [example(tf, x=[blob]) for blob in serialized])
    assert rows(fl.from_tfrecord("a.tfrecord", f"x: {dtype}[?, 3]")) == [{"x": array.tolist()} for array in arrays]
    assert "found a tensor of" in str(until_error(fl.from_tfrecord("a.tfrecord", f"x: {dtype}[?, 4]"))[1])


@pytest.mark.parametrize("dtype", NUMBERS)
def test_tensors_that_list_their_values(tf, dtype):
    blob = tf.make_tensor_proto(np.array(-3).astype(dtype), shape=[2, 2]).SerializeToString()
    found = fl.Example(f"x: {dtype}[2, 2]")(example(tf, x=[blob]).SerializeToString())["x"]
    np.testing.assert_array_equal(found, tf.io.parse_tensor(blob, dtype), strict=True)


def sequence(tf, **lists):
    steps = {name: tf.train.FeatureList(feature=[feature(tf, step) for step in value]) for name, value in lists.items()}
    return tf.train.SequenceExample(context=example(tf, id=[7]).features, feature_lists={"feature_list": steps})


def test_sequence_examples(tf):
    records = [sequence(tf, xy=[[1, 2], [3, 4]], word=[[b"a"]]), sequence(tf, xy=[])]
    dataset = fl.from_tfrecord(write_payloads(tf, "a.tfrecord", records))
    assert str(dataset.schema) == "id: int64; word: bytes[?]; xy: int64[?, 2]"
    assert rows(dataset) == [{"id": 7, "word": [b"a"], "xy": [[1, 2], [3, 4]]}, {"id": 7, "word": [], "xy": []}]


def test_steps_of_unequal_length_are_never_regrouped(tf):
    path = write_payloads(tf, "a.tfrecord", [sequence(tf, x=[[1], [2, 3, 4], []]), sequence(tf)])
    error = until_error(fl.from_tfrecord(path, "x: int64[?, 2]"))[1]
    assert "expected 2 values in step 0, found 1" in str(error) and "x/step_lengths: int64[?]" in str(error)
    inferred = fl.from_tfrecord(path)
    assert rows(inferred)[0] == {"id": 7, "x": [1, 2, 3, 4], "x/step_lengths": [1, 3, 0]}
    assert rows(inferred.select("x")) == [{"x": [1, 2, 3, 4]}, {"x": []}]
    assert rows(fl.from_tfrecord(fl.write_tfrecord("b.tfrecord", inferred))) == rows(inferred)


def test_records_may_store_a_column_in_different_ways(tf):
    tensor = tf.io.serialize_tensor([["a" * 200]]).numpy()
    write_payloads(tf, "a", [example(tf, x=[tensor]), example(tf, x=[])] * 9)
    assert rows(fl.from_tfrecord("a", "x: text[?, ?]")) == [{"x": [["a" * 200]]}, {"x": []}] * 9
    write_payloads(tf, "b", [example(tf, x=[1, 2]), sequence(tf, x=[[3]])] * 9)
    assert rows(fl.from_tfrecord("b", "x: int64[?]")) == [{"x": [1, 2]}, {"x": [3]}] * 9


def other_messages(tf):
    one, steps = example(tf, x=[1], y=[b"a"]).SerializeToString(), sequence(tf, x=[[1]]).SerializeToString()
    return {
        "a list of Examples": field(1, one) * 2,
        "a list with a context": field(1, one) + field(2, one),
        "a list that ends in an empty feature": field(1, example(tf, x=None).SerializeToString()),
        "a list of SequenceExamples": field(1, steps),
        "a log of predictions": field(1, field(1, field(1, b"model") + field(2, b"\x08\x01"))) + field(6, one),
        "bare Features": example(tf, x1=[1]).features.SerializeToString(),
        "an id and a name": b"\x08\x01" + field(3, b"cat"),
        "one number": b"\x08\x01",
    }


@pytest.mark.parametrize("number", range(8))
def test_other_messages_are_not_taken_for_examples(tf, number):
    payload = list(other_messages(tf).values())[number]
    write_payloads(tf, "other", [payload] * 3)
    for schema in (None, "x: int64 = 0"):
        with pytest.raises(fl.DataError, match=r"^other, record 0 .*expected an Example.*\n.*raw=True"):
            fl.from_tfrecord("other", schema)
        with pytest.raises(fl.DataError, match=r"^other, record 0 .*expected an Example"):
            rows(fl.from_tfrecord([write_payloads(tf, "good", [example(tf, x=[1])]), "other"], schema))
    assert rows(fl.from_tfrecord("other", raw=True)) == [{"record": payload}] * 3


def test_a_list_of_examples_never_passes_for_one_that_lacks_its_features(tf):
    listed = other_messages(tf)["a list of Examples"]
    with pytest.raises(fl.DataError, match="raw=True"):
        fl.Example("x: int64[?]")(listed)
    records, error = until_error(fl.from_tfrecord(write_payloads(tf, "a", [example(tf, x=[1]), listed]), "x: int64[?]"))
    assert records == [{"x": [1]}] and str(error).startswith("a, record 1")


def test_examples_without_values_or_with_odd_names_are_examples(tf):
    write_payloads(tf, "a", [example(tf, x=None), example(tf), b"", tf.train.SequenceExample(feature_lists={})])
    assert column(fl.from_tfrecord("a"), "x") == [[]] * 4
    assert rows(fl.from_tfrecord(write_payloads(tf, "b", [example(tf, **{"\nx": [1]})]))) == [{"\nx": 1}]
