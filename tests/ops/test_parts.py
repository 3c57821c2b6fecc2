"""shard(by="part") and shuffle(parts=True)."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, numbers, plain, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

SIZES = (70, 3, 130, 9, 20, 66)


def parts_of(sizes):
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


class Scanned(fl.Source):
    schema = "n: int64"

    def __init__(self, sizes):
        self.own = parts_of(sizes)

    def parts(self):
        return range(len(self.own))

    def scan(self, part, columns):
        yield {"n": self.own[part]}


class Counted(Scanned):
    def part_length(self, part):
        return len(self.own[part])


class Saved(Counted):
    def scan(self, part, columns):
        yield {"n": np.load(f"{part}.npy")}


def written(form):
    """The dataset, and its files."""
    names = [f"{number}.{form}" for number in range(len(SIZES))]
    for name, part in zip(names, parts_of(SIZES), strict=True):
        if form == "parquet":
            pq.write_table(pa.table({"n": part}), name)
        elif form == "npy":
            np.save(name, part)
        elif form == "bin":
            part.tofile(name)
        else:
            fl.write_tfrecord(name, fl.from_arrays({"n": part}))
    opening = {"parquet": fl.from_parquet, "bin": lambda names: fl.from_records(names, "n: int64")}
    return fl.from_source(Saved(SIZES)) if form == "npy" else opening.get(form, fl.from_tfrecord)(names), names


every_form = pytest.mark.parametrize("form", ["tfrecord", "tfrecord.gz", "parquet", "bin", "npy"])


def real(dataset, epoch=0):
    return [row["n"] for row in rows(dataset, epoch) if row.get("_valid", True)]


def own(sizes, rank, world):
    return [n for part in parts_of(sizes)[rank::world] for n in part.tolist()]


@every_form
def test_each_rank_gets_its_own_files_and_opens_no_other(form):
    dataset, names = written(form)
    shards = [dataset.shard(rank, 4, by="part", remainder="uneven") for rank in range(4)]
    assert [real(shard) for shard in shards] == [own(SIZES, rank, 4) for rank in range(4)]

    Path("again").mkdir()
    os.chdir("again")
    dataset, names = written(form)
    for name in names[0::2]:
        os.remove(name)
    shard = dataset.shard(1, 2, by="part", remainder="uneven")
    assert real(shard) == sorted(real(shard.shuffle(0, window=9, parts=True))) == own(SIZES, 1, 2)


@pytest.mark.parametrize("form", ["tfrecord", "parquet", "bin", "npy"])
def test_ranks_take_equal_steps_where_lengths_are_known(form):
    dataset, _ = written(form)
    for rank in range(3):
        shard = dataset.shard(rank, 3, by="part")
        assert len(rows(shard)) == 196 and real(shard) == own(SIZES, rank, 3)
        assert len(rows(shard.shuffle(1, window=8, parts=True).batch(10))) == 20
        assert real(dataset.shard(rank, 3, by="part", remainder="drop")) == own(SIZES, rank, 3)[:23]
        odd = shard.filter(lambda n: n % 2 == 1, "n")
        assert len(rows(odd)) == 196 and real(odd) == [n for n in own(SIZES, rank, 3) if n % 2]


@every_form
@pytest.mark.parametrize("shard_first", [False, True])
def test_a_shuffle_of_parts_is_the_same_for_any_workers_and_resumes(form, shard_first, chunk_rows):
    dataset = written(form)[0].map(lambda n, rng: rng.random(), "n", into="draw", seed=0)
    steps = [lambda ds: ds.shuffle(5, window=6, parts=True), lambda ds: ds.shard(0, 2, by="part", remainder="uneven")]
    mixed = dataset.pipe(steps[shard_first]).pipe(steps[not shard_first]).batch(32)
    whole = rows(mixed.options(workers=0), 1)
    draws = dict(zip(column(dataset, "n", 1), column(dataset, "draw", 1), strict=True))
    found = [pair for batch in whole for pair in zip(batch["n"], batch["draw"], strict=True)]
    assert sorted(found) == [(n, draws[n]) for n in own(SIZES, 0, 2)]
    assert len(set(np.searchsorted(np.cumsum(SIZES), whole[0]["n"], "right"))) == 3
    assert column(mixed, epoch=2) != column(mixed, epoch=1)
    chunk_rows(17)
    iterator = mixed.options(workers=3).iterate(epoch=1)
    for step in range(len(whole) + 1):
        state = json.loads(json.dumps(iterator.state()))
        assert plain(list(mixed.options(workers=step % 3).iterate(state=state))) == whole[step:]
        assert plain(next(iterator, None)) == [*whole, None][step]


@given(
    sizes=st.lists(st.integers(1, 80), min_size=3, max_size=7),
    world=st.integers(1, 3),
    workers=st.integers(0, 2),
    most=st.integers(5, 99),
    seed=st.integers(0, 3),
)
def test_each_record_comes_once_and_steps_are_equal(chunk_rows, sizes, world, workers, most, seed):
    chunk_rows(most)
    mixed = fl.from_source(Counted(sizes)).shuffle(seed, window=5, parts=True).options(workers=workers)
    ranks = [rows(mixed.shard(rank, world, by="part")) for rank in range(world)]
    assert sorted(row["n"] for rank in ranks for row in rank if row["_valid"]) == list(range(sum(sizes)))
    assert {len(rank) for rank in ranks} == {max(sum(sizes[rank::world]) for rank in range(world))}


def test_the_order_of_parts_changes_with_the_epoch():
    mixed = fl.from_source(Scanned([1] * 12)).shuffle(0, window=1, parts=True)
    assert len({tuple(column(mixed, epoch=epoch)) for epoch in range(4)}) == 4
    assert column(mixed.eval()) == list(range(12))


def test_unknown_lengths_need_an_endless_repeat_or_uneven():
    counted = fl.from_source(Counted(SIZES))
    for dataset in (fl.from_source(Scanned(SIZES)), written("tfrecord.gz")[0], counted.filter(lambda n: n >= 0, "n")):
        shard = dataset.shard(1, 3, by="part")
        for finite in (shard, shard.repeat(2).batch(2), shard.take(50), shard.cache()):
            with pytest.raises(fl.PlanError, match="remainder='uneven'"):
                rows(finite)
        for endless in (shard.repeat(), dataset.repeat().shard(1, 3, by="part")):
            assert column(endless.take(50)) == list(itertools.islice(itertools.cycle(own(SIZES, 1, 3)), 50))


def test_a_damaged_part_is_named_or_skipped():
    dataset, names = written("tfrecord")
    content = bytearray(Path(names[3]).read_bytes())
    content[-6] ^= 1
    Path(names[3]).write_bytes(content)
    dataset = fl.from_tfrecord(names)
    mixed = dataset.shuffle(0, window=4, parts=True)
    assert "3.tfrecord, record 8" in until_error(mixed)[1].place
    assert sorted(real(mixed.skip_errors(report=id))) == [n for n in range(sum(SIZES)) if n != 211]
    shard = dataset.shard(1, 2, by="part").skip_errors(report=id)
    assert len(rows(shard)) == 220 and real(shard) == [n for n in own(SIZES, 1, 2) if n != 211]


def test_what_cannot_go_by_parts_is_refused():
    dataset = written("parquet")[0]
    state = dataset.shard(0, 2, by="part").iterate().state() | {"step": 1}
    for make, words in [
        (lambda: numbers(9).shard(0, 2, by="part"), "needs a source with parts"),
        (lambda: numbers(9).shuffle(window=2, parts=True), "needs a source with parts"),
        (lambda: dataset.shuffle(parts=True), "with window="),
        (lambda: dataset.shuffle(0).shard(0, 2, by="part"), r"must come before shuffle\(seed=0\)"),
        (lambda: dataset.take(9).shuffle(window=2, parts=True), "must come before take"),
        (lambda: dataset.shard(0, 2).shuffle(window=2, parts=True), "must come before shard"),
        (lambda: fl.concat(dataset, dataset).shard(0, 2, by="part"), "must come before concat"),
        (lambda: dataset.shard(0, 7, by="part"), "7 ranks, but only 6 parts"),
        (lambda: dataset.shard(0, 2, by="file"), "by"),
        (lambda: dataset.shard(0, 2, remainder="uneven"), "remainder"),
        (lambda: rows(fl.from_source(Counted([2, 0])).shard(0, 2, by="part")), "nothing to fill up with"),
        (lambda: dataset.shard(0, 2).iterate(state=state), "another pipeline"),
        (lambda: dataset.shard(0, 3, by="part").iterate(state=state), "cannot move"),
    ]:
        with pytest.raises(fl.PlanError, match=words):
            make()
