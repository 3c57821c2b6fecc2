import numpy as np
import pytest
from helpers import column, until_error
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline.core import _native

MOST = 2**63 - 1
WHOLE = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
bucket_counts = st.one_of(st.integers(1, 1000), st.integers(1, MOST))


def hashed(values, buckets):
    return column(fl.from_arrays({"x": values}).map(fl.Hash(buckets), "x"), "x")


@pytest.mark.parametrize("alphabet", [(0, 256), (255, 256), (0, 1)])
def test_every_length_equals_tensorflow(tf, alphabet):
    """Each string is also hashed in a block of its own size, so that the sanitizers see any read beyond it."""
    rng = np.random.default_rng(0)
    blocks = [rng.integers(*alphabet, size, np.uint8) for size in [*range(400), 4095, 4096, 4097, 100_000]]
    strings = [block.tobytes() for block in blocks]
    for buckets in (MOST, 2**62):  # Between them, they show all 64 bits.
        expected = tf.strings.to_hash_bucket_fast(strings, buckets).numpy().tolist()
        alone = [_native.hash_strings(block, np.int64([0]), np.int64([len(block)]), buckets)[0] for block in blocks]
        assert hashed(strings, buckets) == alone == expected


@given(labels=st.lists(st.text(), min_size=1) | st.lists(st.binary(), min_size=1), buckets=bucket_counts)
def test_strings_equal_keras(tf, labels, buckets):
    tensor = tf.constant(labels)
    expected = tf.keras.layers.Hashing(buckets)(tensor).numpy().tolist()
    assert hashed(labels, buckets) == fl.to_graph(fl.Hash(buckets))(tensor).numpy().tolist() == expected


@pytest.mark.parametrize("dtype", WHOLE)
def test_numbers_equal_keras(tf, dtype):
    limits = np.iinfo(dtype)
    edges = [sign * (10**digits - less) for digits in range(20) for less in (0, 1) for sign in (1, -1)]
    values = np.array([limits.min, limits.max, *(n for n in edges if limits.min <= n <= limits.max)], dtype)
    expected = tf.keras.layers.Hashing(MOST)(tf.constant(values)).numpy().tolist()
    assert hashed(values, MOST) == fl.to_graph(fl.Hash(MOST))(values).numpy().tolist() == expected


@given(arrays.arrays(st.sampled_from(WHOLE), arrays.array_shapes(max_side=4)), bucket_counts)
def test_a_number_is_hashed_as_its_digits_in_any_shape(values, buckets):
    step = fl.Hash(buckets)
    expected = np.reshape([step(str(number)) for number in values.ravel().tolist()], values.shape)
    for each in (values, values.astype(str), values.astype(bytes)):
        data = fl.from_arrays({"x": each})
        for mapped in (data.map(step, "x").batch(9), data.batch(9).map(step, "x")):
            np.testing.assert_array_equal(mapped[0]["x"], expected, strict=True)


def test_the_values_in_the_manual_of_keras():
    assert hashed(list("ABCDE"), 3) == [1, 0, 1, 1, 2]
    assert hashed([["A", "B"], [], ["E"]], 3) == [[1, 0], [], [2]]
    assert hashed([[7], [], [8, 7]], 99) == hashed([["7"], [], ["8", "7"]], 99)


def test_text_that_has_no_bytes_is_named():
    data = fl.from_arrays({"x": [["a", "b"], ["c"]]}).map(lambda x: [w.replace("c", "\ud800") for w in x], "x")
    assert str(until_error(data.map(fl.Hash(3), "x"))[1]).startswith("row 1, 'x': expected text, found half")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fl.Hash(0), "at least 1"),
        (lambda: fl.Hash(2.0), "whole number"),
        (lambda: fl.Hash(2**63), "at most"),
        (lambda: hashed([1.5], 3), r'not float\d+. If its values are whole, put Cast\("int64"\)'),
        (lambda: hashed([True], 3), "not bool"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises(fl.PlanError, match=message):
        attempt()


def test_the_native_code_checks_its_arguments():
    with pytest.raises(ValueError, match="outside"):
        _native.hash_strings(np.zeros(3, np.uint8), np.int64([0]), np.int64([4]), 5)
    with pytest.raises(ValueError, match="no buckets"):
        _native.hash_numbers(np.zeros(3, np.uint64), True, 0)
