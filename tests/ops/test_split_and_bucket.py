import collections

import numpy as np
import pytest
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

SHARES = {"train": 0.7, "check": 0.1, "test": 0.2}


def table(size):
    n = np.arange(size)
    return fl.from_arrays({"n": n, "label": (n % 10 == 0) + (n % 5 == 0) * 1, "speaker": [f"s{i // 4}" for i in n]})


@given(st.integers(0, 99), st.integers(100, 300))
def test_stratify_divides_each_class(seed, size):
    totals = collections.Counter(column(table(size), "label"))
    parts = table(size).split(SHARES, seed, stratify="label")
    assert sorted(n for part in parts.values() for n in column(part)) == list(range(size))
    for name, part in parts.items():
        counts = collections.Counter(column(part, "label"))
        assert all(abs(counts[label] - SHARES[name] * total) < 2 for label, total in totals.items())
        assert abs(len(part) - SHARES[name] * size) <= 1


@given(st.integers(0, 99), st.sampled_from([None, "label"]))
def test_a_group_stays_together(seed, stratify):
    parts = table(400).split(SHARES, seed, group="speaker", stratify=stratify)
    assert sum(len(set(column(part, "speaker"))) for part in parts.values()) == 100
    assert [len(part) for part in parts.values()] == [280, 40, 80]


def test_a_key_keeps_its_part_as_the_data_grows():
    small, large = (table(size).split(SHARES, 5, key="speaker") for size in (400, 4000))
    for name, share in SHARES.items():
        assert column(small[name]) == [n for n in column(large[name]) if n < 400]
        assert abs(len(large[name]) / 4000 - share) < 0.05
    assert column(small["check"])[:20:4] == [4, 8, 20, 64, 124]  # In every release.
    with pytest.raises(fl.PlanError, match="stratify and group do not apply"):
        table(9).split(SHARES, key="n", stratify="label")


def test_an_empty_part_warns():
    with pytest.warns(fl.FeedlineWarning, match="is empty: there are too few groups"):
        table(8).split(SHARES, group="speaker")


def sequences(lengths):
    return fl.from_arrays({"n": range(len(lengths)), "x": [np.ones(size, "i2") for size in lengths]})


@given(st.lists(st.integers(0, 60), min_size=1, max_size=60), st.integers(64, 300), st.sampled_from([None, 8]))
def test_a_budget_is_never_passed(lengths, budget, multiple):
    data = sequences([*lengths, 61]).shuffle(0)
    batches = rows(data.bucket("x", budget=budget, pad_multiple=multiple), epoch=1)
    assert all(np.size(batch["x"]) <= budget for batch in batches)
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(len(lengths) + 1))
    assert all(np.sum(batch["x"], axis=1).tolist() == batch["x_length"] for batch in batches)
    streamed = data.map(lambda x: x, "x").bucket("x", budget=budget, pad_multiple=multiple)
    assert "(streamed)" in repr(streamed) and rows(streamed, epoch=1) == batches


def test_boundaries_equal_tensorflows_buckets(tf):
    lengths = np.random.default_rng(0).integers(1, 30, 100).tolist()
    theirs = tf.data.Dataset.from_tensor_slices(lengths).map(lambda size: tf.ones([size], tf.int16))
    theirs = theirs.bucket_by_sequence_length(lambda x: tf.shape(x)[0], [6, 16], [4, 4, 4])
    ours = sequences(lengths).bucket("x", 4, boundaries=[5, 15])
    assert column(ours, "x") == [batch.numpy().tolist() for batch in theirs] and len(ours) == len(column(ours))


def test_a_record_beyond_the_budget_is_named():
    data = sequences([2, 50, 3])
    for plan in (data, data.map(lambda x: x, "x")):
        assert "row 1, 'x': expected a length from 0 to 40, found 50" in str(
            until_error(plan.bucket("x", budget=40))[1]
        )
    for options in ({}, {"size": 2, "boundaries": [5, 5]}, {"budget": 0}):
        with pytest.raises(fl.PlanError):
            data.bucket("x", **options)


def test_the_order_of_the_shares_does_not_matter():
    assert column(table(50).split(SHARES)["test"]) == column(table(50).split(dict(sorted(SHARES.items())))["test"])


def test_durations_in_seconds():
    batches = column(fl.from_arrays({"n": [0.1] * 9 + [0.9] * 3}).bucket("n", budget=2.5))
    assert sorted(map(len, batches)) == [1, 2, 9]
