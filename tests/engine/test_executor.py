import threading
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, numbers, rows, run_python
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.chunk import empty_chunk
from feedline.engine import sizing


def files(form):
    if form != "parquet":
        return fl.from_tfrecord(fl.write_tfrecord(f"a.{form}", numbers(600), shards=6))
    for number in range(6):
        pq.write_table(pa.table({"n": np.arange(100) + 100 * number}), f"{number}.parquet", row_group_size=30)
    return fl.from_parquet("*.parquet")


def many_stages(dataset):
    dataset = dataset.shuffle(0, window=9, parts=True)
    for seed in range(3):
        dataset = dataset.flat_map(lambda n: [n], "n").shuffle(seed, window=5).skip_errors().repeat(1).skip(0)
    return fl.concat(dataset, dataset).bucket("n", 4, boundaries=[300])


every_form = pytest.mark.parametrize("form", ["tfrecord", "tfrecord.gz", "parquet"])


@every_form
def test_the_threads_do_not_grow_with_the_stages(form, monkeypatch):
    dataset, started, start = many_stages(files(form)), [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (started.append(thread), start(thread)))
    alone = column(dataset.options(workers=0))
    assert not started and sorted(n for batch in alone for n in batch) == sorted([*range(600)] * 2)
    assert column(dataset.options(workers=2)) == alone and 2 <= len(started) <= 4
    assert column(dataset.options(workers=1)) == alone


@every_form
def test_closing_an_iterator_ends_its_threads(form, new_threads):
    iterator = many_stages(files(form)).repeat().options(workers=2).iterate()
    next(iterator)
    assert new_threads()
    iterator.close()
    assert not new_threads()


@pytest.mark.parametrize("shuffle", ["shuffle(0)", "shuffle(0, window=50, parts=True)"])
def test_exit_with_open_iterators_is_clean(shuffle):
    files("parquet")
    done = run_python(f"""
        import contextlib, feedline as fl

        class Endless(fl.Source):
            schema = "n: int64"
            def parts(self): return [0, 1]
            def scan(self, part, columns):
                while True: yield {{"n": [part] * 9}}
            @contextlib.contextmanager
            def for_thread(self): yield self

        endless = fl.from_source(Endless()).shuffle(window=9, parts=True)
        datasets = fl.from_parquet("*.parquet").{shuffle}.repeat(), endless
        iterators = [iter(each.batch(8).options(workers=workers)) for each in datasets for workers in (0, 2)]
        print([len(next(each)["n"]) for each in iterators])
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[8, 8, 8, 8]\n", "")


def sizes_chosen(monkeypatch, seconds_for, multiple=1):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(sizing, "time", clock)
    sizer, sizes = sizing.Sizer(multiple, 4096), []

    def work():
        clock.now += seconds_for(sizes[-1], len(sizes))
        return empty_chunk()

    for _ in range(30):
        sizes.append(sizer.next_size())
        sizer.run(sizes[-1], work)
    return sizes


@given(fixed=st.floats(0.01, 2), ratio=st.integers(5, 300), multiple=st.sampled_from([1, 4]))
def test_chunks_grow_until_a_fixed_cost_is_a_small_share(monkeypatch, fixed, ratio, multiple):
    sizes = sizes_chosen(monkeypatch, lambda rows, _: fixed + rows * fixed / ratio, multiple)
    assert sizes[0] == multiple and all(size % multiple == 0 for size in sizes)
    assert 0.09 < ratio / (ratio + sizes[-1]) < 0.15


@pytest.mark.parametrize(("each", "expected"), [(1, 1), (0.05, 1), (0.0039, 10), (1e-7, 4096)])
@pytest.mark.parametrize("warming_up", [0, 3])
def test_without_a_fixed_cost_chunks_stay_short(monkeypatch, each, expected, warming_up):
    assert sizes_chosen(monkeypatch, lambda rows, call: rows * each + warming_up * (call == 1))[-1] == expected


@given(size=st.integers(1, 30), world=st.integers(1, 4), workers=st.integers(0, 2), drops=st.booleans())
def test_a_shard_of_a_stream_goes_before_the_steps_with_the_same_results(size, world, workers, drops):
    seen = []

    def build(dataset):
        dataset = dataset.map(lambda n: seen.append(int(n)) or n, "n", into="m", schema="int64")
        return (
            dataset.map(lambda m, rng: m + rng.random(), "m", seed=0, schema="float64").rename(m="k").select("n", "k")
        )

    for rank in range(world if size >= world else 0):
        options = {"rank": rank, "world": world, "remainder": "drop" if drops else "pad"}
        expected = rows(build(numbers(size)).shard(**options), 1)
        seen.clear()
        assert rows(build(numbers(size).shuffle(window=1)).shard(**options).options(workers=workers), 1) == expected
        assert sorted(seen) == sorted(row["n"] for row in expected)
