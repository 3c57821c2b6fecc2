"""Python floats become float32, which must not merge or change what matters without a word."""

import numpy as np
import pandas as pd
import pytest
from helpers import column
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def records(values):
    return [{"t": value} for value in values]


def one_at_a_time(values, schema):
    with fl.TFRecordWriter("a", schema) as writer:
        for record in records(values):
            writer.write(record)
    return fl.from_tfrecord("a")


def numbered(values):
    return fl.from_arrays({"n": np.arange(len(values))})


WAYS = {
    "map": lambda values, schema: numbered(values).map(lambda n: values[n], "n", into="t", schema=schema),
    "flat_map": lambda values, schema: numbered([0]).flat_map(lambda n: values, "n", into="t", schema=schema),
    "batched": lambda values, schema: numbered(values).map(
        lambda numbers: [values[n] for n in numbers], "n", into="t", batched=True, schema=schema
    ),
    "from_arrays": lambda values, schema: fl.from_arrays({"t": values}, schema),
    "objects": lambda values, schema: fl.from_arrays(pd.DataFrame({"t": pd.Series(values, dtype=object)}), schema),
    "write_tfrecord": lambda values, schema: fl.from_tfrecord(fl.write_tfrecord("a", records(values), schema)),
    "write_columns": lambda values, schema: fl.from_tfrecord(fl.write_tfrecord("a", {"t": values}, schema)),
    "TFRecordWriter": one_at_a_time,
    "from_generator": lambda values, schema: fl.from_generator(lambda: records(values), schema),
}
LOSSY = {
    "seconds": [1700000000.0, 1700000001.0],
    "fractions": [1700000000.25, 1700000000.75],
    "nanoseconds": [1.7e18, 1.7e18 + 1e6],
    "degrees": [48.8583701, 48.8583702],
    "prices": [1234567.89, 1234567.9],
    "tiny": [1e-60, 1e-80],
    "one id, late": [0.5] * 300 + [float("inf"), -16777217.0],
    "lists": [[0.5, 1700000000.0], [1700000001.0, 2.5]],
    "beside whole numbers": [[1700000000, 1700000001.0]],
    "matrices": [[[1700000000.0], [1700000001.0]]],
}
random = np.random.default_rng(0)
ORDINARY = {
    "short": [0.1, 0.3, 0.1 + 0.2, -0.0, 0.0, float("inf"), float("nan"), float("nan"), 19.99, 1],
    "round": [1e12, 2.5e10, 6.02214076e23, 3e38, 1700000000.0, 16777216.0],
    "saturated": (1 / (1 + np.exp(-np.arange(30.0)))).tolist(),
    "random": random.random((4, 50_000)).tolist(),
    "random and large": (random.normal(size=500) * 1e9).tolist(),
}


def check_told(make, values):
    with pytest.warns(fl.FeedlineWarning, match="become float32 in 't', so .* declare 't: float64") as caught:
        found = column(make(values, None), "t")
    assert len(caught) == 1 and found == np.float32(values).tolist()
    shape = list(np.shape(values)[1:]) or ""
    assert column(make(values, f"t: float64{shape}"), "t") == values
    assert column(make(values, f"t: float32{shape}"), "t") == found


@pytest.mark.parametrize("case", LOSSY)
@pytest.mark.parametrize("way", WAYS)
def test_floats_that_merge_are_told_once(way, case):
    check_told(WAYS[way], LOSSY[case])


@pytest.mark.parametrize("way", WAYS)
def test_ordinary_floats_round_quietly(way):
    for case, values in ORDINARY.items():
        given_values = [value for value in values if value == value] if way == "objects" else values
        dataset = WAYS[way](given_values, None)
        assert dataset.schema["t"].dtype == "float32"
        np.testing.assert_array_equal(column(dataset, "t"), np.float32(given_values), case)


def test_floats_that_merge_in_a_worker_process_or_a_request_are_told():
    dataset = numbered([0, 1]).map(lambda n: 1700000000.0 + int(n), "n", processes=True)
    with pytest.warns(fl.FeedlineWarning, match="become float32 in 'n'"):
        assert column(dataset) == [1700000000.0] * 2
    with pytest.warns(fl.FeedlineWarning, match="become float32 in 't'"):
        fl.encode_request({"t": LOSSY["seconds"]})


def test_the_warning_names_the_values():
    with pytest.warns(fl.FeedlineWarning, match=r"1700000000\.0 and 1700000001\.0 merge"):
        fl.from_arrays({"t": [1700000000.0, None, 1700000001.0]})
    with pytest.warns(fl.FeedlineWarning, match=r"16777217\.0 is rounded to 16777216\.0"):
        fl.from_arrays({"t": [16777217.0]})


@given(st.integers(2**24, 2**53 - 1), st.sampled_from([1, -1]))
def test_no_two_whole_numbers_merge_silently(number, sign):
    with pytest.warns(fl.FeedlineWarning):
        fl.from_arrays({"t": [sign * float(number), sign * float(number + 1)]})


@pytest.mark.parametrize(
    "values", [[2**24 + 1, 0.5], [[2**53 + 1, 0.5]], [np.array([2**53 + 1, 0.5], object)], [(0.5, 2**60 + 1)]]
)
def test_a_large_whole_number_among_floats_is_refused_with_a_remedy(values):
    with pytest.raises(fl.DataError, match=r"which it cannot hold\.\nDeclare a type that holds all"):
        fl.from_arrays({"t": values})
