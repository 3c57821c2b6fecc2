import collections
import itertools

import numpy as np
import pytest
from helpers import column, numbers, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


@pytest.mark.parametrize("size", sorted({2**k + d for k in (0, 1, 2, 7, 8, 9, 12, 15, 16) for d in (-1, 0, 1)}))
def test_a_shuffle_gives_each_record_once(size):
    assert sorted(column(numbers(size).shuffle(seed=3))) == list(range(size))


def test_seeds_and_epochs_never_coincide():
    orders = {tuple(column(numbers(30).shuffle(seed), epoch=epoch)) for seed in range(6) for epoch in range(6)}
    assert len(orders) == 36


def test_all_orders_are_equally_likely():
    batches = numbers(4).shuffle(0).repeat(24_000).batch(4)
    counts = np.array(list(collections.Counter(map(tuple, column(batches))).values()))
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # Chi-squared with 23 degrees of freedom, at p = 0.001.


def test_the_order_is_pinned():
    """Users rely on a seed giving the same shuffle and split in every release."""
    assert column(numbers(10).shuffle(0)) == [9, 8, 6, 0, 4, 1, 5, 3, 2, 7]
    assert column(numbers(10).split({"a": 0.7, "b": 0.3}, seed=0)["b"]) == [0, 1, 8]


def test_a_shuffle_of_sorted_records_is_global():
    fl.write_tfrecord("sorted.tfrecord", {"label": np.repeat([0, 1], 100)})
    for batch in fl.from_tfrecord("sorted.tfrecord").shuffle(seed=0).batch(32).head(3):
        assert 8 <= batch["label"].sum() <= 24


def test_take_and_skip_of_a_shuffle_are_refused_as_a_split():
    for shuffled in (numbers(10).shuffle(0), numbers(10).shuffle(0).batch(2), numbers(10).shuffle(0, window=4)):
        with pytest.raises(fl.PlanError, match="split"):
            shuffled.skip(2)


def test_split_parts_stay_apart_in_every_epoch():
    parts = numbers(10).split({"train": 0.8, "test": 0.2}, seed=1)
    seen = {
        name: {n for epoch in range(4) for n in column(part.shuffle(0), epoch=epoch)} for name, part in parts.items()
    }
    assert (len(seen["train"]), len(seen["test"]), seen["train"] | seen["test"]) == (8, 2, set(range(10)))
    with pytest.raises(fl.PlanError, match="before shuffle"):
        numbers(10).shuffle(0).split({"a": 0.5, "b": 0.5})
    with pytest.raises(fl.PlanError, match="add up to 1"):
        numbers(10).split({"a": 80, "b": 20})


def test_repeat_runs_through_the_epochs():
    shuffled = numbers(9).shuffle(1)
    expected = [n for epoch in range(4) for n in column(shuffled, epoch=epoch)]
    assert column(shuffled.repeat(2)) + column(shuffled.repeat(2), epoch=1) == expected
    assert column(shuffled.repeat().take(36)) == expected
    assert column(numbers(0).repeat()) == column(numbers(3).shuffle(window=2).filter(lambda r: False).repeat()) == []


def test_running_a_shuffle_twice_at_one_epoch_warns():
    shuffled = numbers(5).shuffle(0)
    first = [record["n"] for record in shuffled]
    with pytest.warns(fl.FeedlineWarning, match=r"iterate\(epoch="):
        assert [record["n"] for record in shuffled] == first


def test_streams_refuse_what_needs_positions():
    fl.write_tfrecord("a.tfrecord.gz", {"n": np.arange(5)})
    stream = fl.from_tfrecord("a.tfrecord.gz")
    for attempt in (len, lambda ds: ds[0], lambda ds: ds.shuffle(0), lambda ds: ds.split({"a": 1})):
        with pytest.raises(fl.PlanError, match="compressed"):
            attempt(stream)
    with pytest.raises(fl.PlanError, match="window="):
        numbers(5).repeat().shuffle(0)
    assert len(list(stream)) == 5


@given(st.integers(0, 200), st.integers(1, 50), st.integers(1, 64))
def test_a_windowed_shuffle_mixes_within_its_window(chunk_rows, size, window, most):
    shuffled = numbers(size).shuffle(2, window=window)
    chunk_rows(1000)
    order = column(shuffled)
    assert sorted(order) == list(range(size))
    assert all(n < position + window for position, n in enumerate(order))
    assert size < 40 or window < 8 or sorted(order) != order != column(shuffled, epoch=1)
    chunk_rows(most)
    assert column(shuffled) == order


def test_a_filter_on_a_manifest_stays_indexed_and_runs_once():
    calls = []
    kept = numbers(20).map(lambda n: n * 2, "n", into="d").shuffle(0).filter(lambda n: calls.append(n) or n % 3, "n")
    for epoch in range(3):
        assert column(kept, epoch=epoch) == [n for n in column(numbers(20).shuffle(0), epoch=epoch) if n % 3]
    assert (len(kept), len(calls)) == (13, 20)
    assert len(kept.filter(lambda d: d > 4, "d")) == 11
    with pytest.raises(fl.PlanError, match="needs decoded values"):
        len(kept.map(lambda n: [n], "n", into="d").filter(lambda d: d[0] > 4, "d"))


def test_positions():
    batches = numbers(10).batch(4)
    assert (len(batches), batches[-1]["n"].tolist(), numbers(3).repeat()[10**12]["n"]) == (3, [8, 9], 1)
    with pytest.raises(IndexError):
        batches[3]


def test_a_failure_beyond_take_does_not_count():
    failing = numbers(50).shuffle(window=1).map(lambda n: 1 // (7 - int(n)), "n", into="x")
    assert column(failing.take(7)) == list(range(7))
    assert len(until_error(failing.take(8))[0]) == 7


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_an_endless_dataset_goes_on(workers):
    endless = numbers(3).shuffle(window=1).repeat().batch(2).options(workers=workers)
    assert [batch["n"].tolist() for batch in itertools.islice(endless, 4)] == [[0, 1], [2, 0], [1, 2], [0, 1]]
    assert rows(endless.take(1)) == [{"n": [0, 1]}]


def test_nested_endless_repeats_still_differ_by_epoch():
    nested = numbers(10).shuffle(0).repeat().take(10).repeat().take(10)
    assert len({tuple(column(nested, epoch=epoch)) for epoch in range(3)}) == 3


def test_a_filter_after_repeat_judges_each_record_once():
    calls = []
    assert len(numbers(10).repeat(50).filter(lambda n: calls.append(n) or n < 3, "n")) == 150
    assert len(calls) == 10
