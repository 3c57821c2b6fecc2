import warnings
from collections import Counter

import numpy as np
import pytest
from helpers import assert_resumes_at_every_step, column, rows, streamed
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def labelled(labels):
    return fl.from_arrays({"n": np.arange(len(labels)), "label": labels})


@given(st.lists(st.sampled_from("aaaaabbc"), min_size=1, max_size=20), st.integers(0, 5))
def test_each_class_has_an_equal_share_and_no_record_is_left_out_for_good(labels, epoch):
    balanced = labelled(labels).balance("label")
    counts = Counter(column(balanced, "label", epoch))
    assert len(balanced) == counts.total() == len(labels)
    assert counts.keys() == set(labels)
    assert max(counts.values()) - min(counts.values()) <= 1
    seen = Counter(column(balanced.repeat(4)))
    for label in set(labels):
        own = [seen[n] for n, each in enumerate(labels) if each == label]
        assert 1 <= min(own) >= max(own) - 1
    assert_resumes_at_every_step(balanced.shuffle(0).batch(3), epoch)
    assert rows(balanced.shuffle(0).eval()) == rows(labelled(labels))


def test_a_repeated_record_gets_other_draws_and_a_shuffle_may_come_first():
    def draw(n, rng):
        return rng.integers(2**40)

    data = labelled(["a"] * 30 + ["b"] * 2)
    balanced = data.map(draw, "n", into="before", seed=0).balance("label").map(draw, "n", into="after", seed=0)
    assert len(set(column(balanced.repeat(2), "before"))) == len(set(column(balanced.repeat(2), "after"))) == 64
    assert rows(data.shuffle(1).balance("label"), 2) == rows(data.balance("label").shuffle(1), 2)


def test_each_rank_gets_every_class():
    for rank in range(2):
        counts = Counter(column(labelled(["a"] * 390 + ["b"] * 10).balance("label").shard(rank, 2), "label"))
        assert min(counts["a"], counts["b"]) > 80


def test_what_balance_refuses_or_doubts():
    data = labelled(list(range(300)))
    with pytest.warns(fl.FeedlineWarning, match="300 classes in 300 values"):
        balanced = data.balance("label")
    for build, message in [
        (lambda: streamed(data).balance("label"), "balance needs an indexed dataset"),
        (lambda: data.batch(2).balance("label"), "must come before batch"),
        (lambda: balanced.split({"a": 0.5, "b": 0.5}), "split must come before balance"),
        (balanced.cache, "would freeze balance"),
    ]:
        with pytest.raises(fl.PlanError, match=message):
            build()


@given(st.lists(st.integers(0, 12), max_size=40), st.integers(0, 10), st.integers(0, 10))
def test_a_split_by_time_keeps_equal_times_together_and_comes_as_near_as_it_can(times, one, other):
    ends = sorted([one / 10, other / 10])
    shares = [("z", ends[0]), ("a", ends[1] - ends[0]), ("m", 1 - ends[1])]
    data = fl.from_arrays({"n": np.arange(len(times)), "t": np.array(times, np.int64)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fl.FeedlineWarning)
        parts = [column(part) for part in data.split(shares, order="t").values()]
    assert sorted(n for part in parts for n in part) == list(range(len(times)))
    assert all(part == sorted(part) for part in parts)
    cuts = [sum(time <= last for time in times) for last in range(-1, 13)]
    for count, end in enumerate(ends, 1):
        early, late = ([times[n] for part in side for n in part] for side in (parts[:count], parts[count:]))
        assert max(early, default=-1) < min(late, default=99)
        assert abs(len(early) - end * len(times)) <= min(abs(cut - end * len(times)) for cut in cuts) + 1e-6


def test_a_split_by_time_reads_text_as_times(tmp_path):
    (tmp_path / "a.csv").write_text("date,v\n13/01/2020,1\n02/02/2020,2\n01/01/2021,3\n05/01/2020,0\n")
    data = fl.from_csv("a.csv")
    parts = data.split([("train", 0.5), ("valid", 0.5)], order="date")
    assert [column(part, "v") for part in parts.values()] == [[1, 0], [2, 3]]
    assert (data.schema["date"].dtype, parts["train"].schema["date"].dtype) == ("text", "datetime")
    assert len(parts["valid"].filter(lambda date: date >= np.datetime64("2021"), "date")) == 1
    (tmp_path / "b.csv").write_text("date,v\n01/02/2020,1\n02/01/2020,2\n")
    with pytest.raises(fl.DataError, match=r"%d/%m/%Y"):
        fl.from_csv("b.csv").split([("train", 0.5), ("valid", 0.5)], order="date")


def test_what_split_refuses_or_doubts():
    data, halves = labelled(list("aaaabbbb")), [("a", 0.5), ("b", 0.5)]
    assert [rows(part) for part in data.split(halves).values()] == [rows(p) for p in data.split(dict(halves)).values()]
    for build, message in [
        (lambda: data.split(dict(halves), order="n"), r"as a list, earliest first, like \[\('a', 0.5\)"),
        (lambda: data.split(halves, order="n", group="label"), "do not apply"),
        (lambda: data.split([("a", 1.0), ("a", 1.0)], order="n"), "add up to 1"),
        (lambda: data.split(0.8), "add up to 1"),
    ]:
        with pytest.raises(fl.PlanError, match=message):
            build()
    windows = data.group("label").window(size=2)
    with pytest.warns(fl.FeedlineWarning, match="overlap, so a split at random"):
        windows.split(halves)
    assert [len(part) for part in windows.split(halves, group="label").values()] == [3, 3]


def test_the_order_of_balance_is_pinned():
    assert column(labelled(list("aaaaaabbc")).balance("label"), epoch=1) == [1, 6, 8, 8, 3, 7, 2, 6, 8]
