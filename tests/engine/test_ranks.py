"""Where `shard()` finds its rank, and what goes with a change of ranks."""

import itertools
import json

import pytest
from helpers import numbers, rows
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "3"},
        {"SLURM_PROCID": "1", "SLURM_NTASKS": "3"},
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"},
        {"PMI_RANK": "1", "PMI_SIZE": "3"},
        {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "3"},
        {"RANK": "1", "WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"},
        {"LOCAL_RANK": "1", "NODE_RANK": "0", "WORLD_SIZE": "3"},
    ],
)
def test_each_launcher_gives_the_rank(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert [row["n"] for row in rows(numbers(6).shard())] == [1, 4]


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"},
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"},
        {"NODE_RANK": "1", "WORLD_SIZE": "4"},
    ],
)
def test_a_process_that_may_be_one_of_many_is_told(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.warns(fl.FeedlineWarning, match="takes it for the only one"):
        assert len(numbers(6).shard()) == 6


def test_a_shard_from_before_the_ranks_were_known_is_refused(monkeypatch):
    early, told = numbers(6).shard(), numbers(6).shard(0, 1)
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": "ab"}, "task": {"type": "worker", "index": 1}}))
    with pytest.raises(fl.PlanError, match="before this process became rank 1 of 2"):
        list(early)
    assert len(list(told)) == 6


def taken(plans, state, steps=None):
    iterators = [plan.iterate(state=state) for plan in plans]
    batches = [batch for iterator in iterators for batch in itertools.islice(iterator, steps)]
    return [n for batch in batches for n in batch["n"][batch["_valid"]].tolist()], iterators[0].state()


ORDERS = {
    "batch last": lambda data, rank, world: data.shard(rank, world).batch(12 // world),
    "batch first": lambda data, rank, world: data.batch(12 // world).shard(rank, world),
    "repeated": lambda data, rank, world: data.shard(rank, world).batch(12 // world).repeat(2),
    "streamed": lambda data, rank, world: data.shuffle(1, window=5).shard(rank, world).batch(12 // world),
    "streamed batches": lambda data, rank, world: data.shuffle(1, window=5).batch(12 // world).shard(rank, world),
}


@pytest.mark.parametrize("order", ORDERS)
@given(size=st.integers(1, 60), legs=st.lists(st.tuples(st.sampled_from([1, 2, 3, 4]), st.integers(0, 3)), max_size=3))
def test_a_state_goes_on_wherever_the_global_batch_is_the_same(order, size, legs):
    seen, state = [], None
    for world, steps in [(2, 1), *legs, (3, None)]:
        more, state = taken([ORDERS[order](numbers(size).shuffle(0), r, world) for r in range(world)], state, steps)
        seen += more
    assert sorted(seen) == sorted(list(range(size)) * (1 + (order == "repeated")))


def test_another_global_batch_is_still_another_pipeline():
    state = taken([numbers(48).shard(rank, 2).batch(6) for rank in range(2)], None, 1)[1]
    for other in (numbers(48).shard(0, 3).batch(5), numbers(48).shuffle(0).shard(0, 3).batch(4)):
        with pytest.raises(fl.PlanError, match="another pipeline"):
            other.iterate(state=state)
