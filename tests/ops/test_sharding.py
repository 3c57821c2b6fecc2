import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import JOBS, numbers, rows
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def valid(batches):
    return [n for batch in batches for n in np.ravel(batch["n"])[np.ravel(batch["_valid"])].tolist()]


def test_five_records_in_one_file_on_two_ranks():
    data = fl.from_tfrecord(fl.write_tfrecord("a.tfrecord", numbers(5)))
    ranks = [rows(data.shard(rank, 2).select("n").batch(2)) for rank in range(2)]
    assert [len(batches) for batches in ranks] == [2, 2]
    assert [valid(batches) for batches in ranks] == [[0, 2, 4], [1, 3]]
    assert rows(data.shard(0, 2, remainder="drop")) == [{"n": 0}, {"n": 2}]


def test_a_dropped_row_is_a_real_record_that_passes():
    data = numbers(6).shard(0, 2).filter(lambda n: n % 2, "n").map(lambda n: 7 // int(n), "n", into="x")
    assert rows(data) == [{"n": 1, "_valid": False, "x": 7}] * 3


def test_validity_has_a_flag_for_each_record_of_a_batch():
    batches = fl.from_arrays({"x": np.ones((6, 5)), "n": range(6)}).batch(2).map(np.transpose, "x")
    assert batches.shard(0, 2)[0]["_valid"].shape == (2,)


def test_a_stream_decodes_only_its_own_share():
    calls = []
    stream = fl.from_tfrecord(fl.write_tfrecord("a.gz", numbers(9)))
    own = stream.map(lambda n: calls.append(int(n)) or n, "n", schema="int64").shard(1, 3)
    assert valid(own) == sorted(calls) == [1, 4, 7]


@pytest.mark.parametrize(
    "later",
    [
        lambda ds: ds.shard(0, 2),
        lambda ds: ds.flat_map(lambda n: [n], "n"),
        lambda ds: ds.bucket("n", 2),
        lambda ds: ds.batch(2).filter(lambda batch: True),
        lambda ds: ds.split({"a": 1}),
        lambda ds: ds.map(lambda n: True, "n", into="_valid"),
    ],
)
def test_what_would_unbalance_the_ranks_or_pass_fillers_for_data_is_refused(later):
    with pytest.raises(fl.PlanError, match="shard"):
        later(numbers(5).shard(1, 2))


def test_ranks_write_each_record_once():
    paths = [fl.write_tfrecord(f"{rank}", numbers(3).shard(rank, 2).filter(bool, "n"))[0] for rank in range(2)]
    assert rows(fl.from_tfrecord(paths)) == [{"n": 2}, {"n": 1}]


def test_rank_and_world_come_from_the_launcher(monkeypatch):
    assert "shard(0, 1)" in repr(numbers(4).shard())
    cluster = {"chief": ["a"], "worker": ["b", "c"], "ps": ["d"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}}))
    assert "shard(2, 3)" in repr(numbers(4).shard())
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(fl.PlanError, match="RANK and WORLD_SIZE"):
        numbers(4).shard()
    monkeypatch.setenv("RANK", "1")
    assert "shard(1, 4)" in repr(numbers(4).shard())
    with pytest.raises(fl.PlanError, match="at most 3"):
        numbers(4).shard(4, 4)


def run_world(plan, world, state, steps=None):
    """The valid records that all ranks get in some steps, and the state after them."""
    iterators = [plan(rank, world).iterate(state=state) for rank in range(world)]
    taken = [
        list(each) if steps is None else [b for _, b in zip(range(steps), each, strict=False)] for each in iterators
    ]
    assert len(set(map(len, taken))) == 1
    assert all(each.state() == iterators[0].state() for each in iterators)
    return [n for batches in taken for n in valid(batches)], iterators[0].state()


def test_sixteen_records_stop_on_two_ranks_and_resume_on_four():
    def plan(rank, world):
        return numbers(16).shuffle(0).shard(rank, world).batch(2)

    first, state = run_world(plan, 2, None, 1)
    assert len(first) == 4 and sorted(first + run_world(plan, 4, state)[0]) == list(range(16))


@given(
    st.integers(1, 40),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), max_size=4),
    st.integers(1, 3),
    st.sampled_from(["before", "after", "last", "bucket"]),
)
def test_any_changes_of_world_lose_and_repeat_nothing(size, worlds, epochs, batching):
    def plan(rank, world):
        data = numbers(size).shuffle(1)
        if batching == "after":
            return data.shard(rank, world).filter(lambda n: n != 3, "n").batch(3).repeat(epochs)
        data = data.filter(lambda n: n != 3, "n")
        if batching == "last":
            return data.shard(rank, world).repeat(epochs).batch(4)
        batches = data.batch(3) if batching == "before" else data.bucket("n", 3, boundaries=[9])
        return batches.shard(rank, world).repeat(epochs)

    seen, state = [], None
    for world, steps in [*worlds, (2, None)]:
        more, state = run_world(plan, world, state, steps)
        seen += more
    assert sorted(seen) == sorted([n for n in range(size) if n != 3] * epochs)


def test_a_stream_keeps_its_world():
    stream = fl.from_tfrecord(fl.write_tfrecord("a.gz", numbers(9)))
    state = run_world(stream.shard, 2, None, 1)[1]
    assert sorted(run_world(stream.shard, 2, state)[0]) == list(range(2, 9))
    with pytest.raises(fl.PlanError, match=r"world of 2.*streamed"):
        stream.shard(0, 3).iterate(state=state)


def start_ranks(world, stall_after):
    script = JOBS / "gloo_rank.py"
    return [subprocess.Popen([sys.executable, script, *map(str, (r, world, stall_after))]) for r in range(world)]


@pytest.mark.framework
def test_two_torch_processes_are_killed_and_resume_as_three():
    Path("files").mkdir()
    for n in range(23):
        np.save(f"files/{n:02}.npy", np.full(1 + n % 4, n, "f4"))
    Path("files/07.npy").write_bytes(b"broken")
    ranks = start_ranks(2, stall_after=6)
    try:
        deadline = time.monotonic() + 120
        while not Path("stalled").exists():
            assert time.monotonic() < deadline and all(rank.poll() is None for rank in ranks)
            time.sleep(0.1)
        for rank in ranks:
            rank.kill()
            rank.wait()
        assert json.loads(Path("checkpoint.json").read_text())["data"]["epoch"] == 1
        ranks = start_ranks(3, stall_after=0)
        assert [rank.wait(120) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    seen = json.loads(Path("checkpoint.json").read_text())["seen"]
    assert sorted(map(tuple, seen)) == [(epoch, n) for epoch in range(3) for n in range(23) if n != 7]
