"""Parquet that is larger than what is kept: blocks, shuffles and damage. The sizes are scaled down."""

import collections
import itertools
import pickle
import re
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, plain, rows, run_python, until_error
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.engine.streams import permutation
from feedline.formats.tables import parquet as stored
from feedline.sources.parquet import blocks as parquet_blocks
from feedline.sources.parquet import cells as parquet_cells

few = settings(max_examples=settings.default.max_examples // 3)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(stored, "_LEAST_COLUMN_BYTES", 1)
    for name, size in {"KEPT_BYTES": 4000, "BLOCK_BYTES": 1000, "_KEPT_BLOCK_BYTES": 1000}.items():
        monkeypatch.setattr(parquet_blocks, name, size)


@pytest.fixture
def decoded(monkeypatch):
    """The row group, number and rows of each block that is decoded."""
    seen = []

    def blocks(self, group, names, layout, real=parquet_cells.Decoder.blocks):
        for number, block in enumerate(real(self, group, names, layout)):
            seen.append((group.number, number, block[names[0]].rows))
            yield block

    monkeypatch.setattr(parquet_cells.Decoder, "blocks", blocks)
    return seen


def numbered(count, **options):
    pq.write_table(pa.table({"n": np.arange(count)}), "a", **options)
    return fl.from_parquet("a")


def mixed_table(count, seed=0):
    draw = np.random.default_rng(seed)
    return pa.table(
        {
            "n": np.arange(count),
            "text": [f"word {each}" for each in draw.integers(0, 9, count)],
            "tokens": [list(range(size)) for size in draw.integers(1, 9, count)],
            "tags": [["a", "bc"][:size] for size in draw.integers(1, 3, count)],
            "point": [{"x": each, "name": str(each)} for each in draw.random(count)],
        }
    )


@pytest.mark.filterwarnings("ignore:.*too large to shuffle")
@few
@given(st.integers(1, 150), st.integers(10, 150), st.booleans(), st.sampled_from([0, 3]), st.integers(0, 9))
def test_blocks_equal_arrow(small, count, group_rows, has_dictionaries, workers, seed):
    pq.write_table(table := mixed_table(count, seed), "a", group_rows, use_dictionary=has_dictionaries)
    data, expected = fl.from_parquet("a").options(workers=workers), table.flatten().to_pylist()
    assert rows(data) == expected and plain(data[count // 2]) == expected[count // 2]
    assert rows(data.shuffle(seed)) == [expected[n] for n in permutation(count, seed, 0)]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("group_rows", [700, 5000])
@pytest.mark.parametrize(
    "plan",
    [
        lambda data: data,
        lambda data: data.shard(1, 3),
        lambda data: data.skip(400),
        lambda data: data.shuffle(0, window=99, parts=True),
    ],
    ids=["plain", "shard", "skip", "parts"],
)
def test_a_pass_decodes_each_block_once(small, decoded, chunk_rows, plan, group_rows, workers):
    chunk_rows(50)
    assert len(set(found := column(plan(numbered(5000, row_group_size=group_rows)).options(workers=workers)))) > 1000
    assert len(set(found)) == len(found) and len(set(decoded)) == len(decoded)
    assert max(size for *_, size in decoded) <= 125


def test_blocks_that_were_read_are_dropped(small, monkeypatch, chunk_rows):
    monkeypatch.setattr(parquet_blocks, "_PASSED_BYTES", 1000)
    chunk_rows(50)
    assert column(data := numbered(5000).options(workers=0)) == list(range(5000))
    assert sum(len(shelf.blocks) for shelf in data._node.source._blocks._shelves) == 2


def test_two_readers_of_one_row_group_do_not_restart_each_other(small, decoded, monkeypatch, chunk_rows):
    for name in ("_PASSED_BYTES", "_AHEAD_BYTES"):
        monkeypatch.setattr(parquet_blocks, name, 1000)
    chunk_rows(50)
    data = numbered(5000).options(workers=0)
    assert all(a["n"] + 2500 == b["n"] for a, b in zip(data.take(2500), data.skip(2500), strict=True))
    assert max(collections.Counter(decoded).values()) == 2


def test_a_worker_that_would_wait_decodes_the_next_row_group(monkeypatch, chunk_rows):
    second = threading.Event()

    def blocks(self, group, names, layout, real=parquet_cells.Decoder.blocks):
        assert second.wait(60) if group.number == 0 else second.set() is None
        yield from real(self, group, names, layout)

    monkeypatch.setattr(parquet_cells.Decoder, "blocks", blocks)
    chunk_rows(10)
    assert column(numbered(600, row_group_size=300).options(workers=2)) == list(range(600))


def test_a_rank_decodes_only_its_own_parts(small, decoded):
    data = numbered(3000, row_group_size=300).shard(1, 2, by="part").options(workers=3)
    assert len(column(data)) == 1500 and {group for group, *_ in decoded} == {1, 3, 5, 7, 9}


def test_a_copy_starts_afresh_and_a_pass_can_resume(small):
    data = numbered(2000).options(workers=0)
    with data.iterate() as iterator:
        assert len(list(itertools.islice(iterator, 700))) == 700
        copy, state = pickle.loads(pickle.dumps(data)), iterator.state()
    assert [row["n"] for row in copy.iterate(state=state)] == list(range(700, 2000))


def test_a_slow_shuffle_gives_a_call_that_works(small):
    data = numbered(2000, row_group_size=200)
    with pytest.warns(fl.FeedlineWarning, match=r"Use shuffle\(seed=7, window=100_000, parts=True\)") as told:
        assert sorted(column(data.shuffle(7))) == list(range(2000))
    assert len(told) == 1
    call = re.search(r"Use (.*?\))", str(told[0].message))[1]
    assert sorted(column(eval(f"data.{call}", {"data": data}))) == list(range(2000))


def test_parts_are_not_suggested_where_they_would_be_refused(small):
    train = numbered(2000, row_group_size=200).split({"train": 0.9, "test": 0.1})["train"]
    with pytest.warns(fl.FeedlineWarning, match=r"times\. To make it quick, add cache\(dir\) before shuffle\(seed=1\)"):
        assert len(column(train.shuffle(1))) == 1800


def test_a_shuffle_that_fits_is_silent_and_decodes_once(small, decoded):
    pq.write_table(pa.table({"n": np.arange(400), "large": np.ones((400, 50)).tolist()}), "a", 100)
    data = fl.from_parquet("a").select("n").shuffle(0)
    assert sorted(column(data)) == sorted(column(data, epoch=1)) and len(decoded) == 4
    assert sorted(column(numbered(5000).skip(4800).shuffle(0))) == list(range(4800, 5000))


@few
@given(st.lists(st.integers(1, 400), min_size=1, max_size=7), st.integers(0, 9))
def test_parts_take_turns_whatever_the_chunks(sizes, seed):
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    with pq.ParquetWriter("a", pa.schema({"n": pa.int64()})) as out:
        for part in parts:
            out.write_table(pa.table({"n": part}))
    waiting, opened, expected = [iter(parts[n].tolist()) for n in permutation(len(parts), seed, 0)], [], []
    while waiting or opened:
        opened, waiting = opened + waiting[: 4 - len(opened)], waiting[4 - len(opened) :]
        taken = [list(itertools.islice(part, 64)) for part in opened]
        expected += [n for turn in itertools.zip_longest(*taken) for n in turn if n is not None]
        opened = [part for part, own in zip(opened, taken, strict=True) if len(own) == 64]
    data = fl.from_arrays({"n": expected}).shuffle(seed, window=50)
    assert column(fl.from_parquet("a").shuffle(seed, window=50, parts=True)) == column(data)


@pytest.mark.parametrize("in_lists", [False, True])
def test_a_long_string_that_repeats_is_not_expanded(in_lists):
    picks = np.repeat(np.array([0, 1], np.int32), 3000)
    text = pa.DictionaryArray.from_arrays(picks, ["short", "x" * 10**6], mask=np.arange(6000) == 5)
    text = pa.ListArray.from_arrays(np.arange(6001), text) if in_lists else text
    pq.write_table(pa.table({"text": text}), "a", store_schema=False)
    data, before = fl.from_parquet("a"), pa.total_allocated_bytes()
    assert [len(np.ravel(data[n]["text"])[0]) for n in (0, 5999)] == [5, 10**6]
    assert pa.total_allocated_bytes() - before < 20 * 10**6
    assert str(until_error(data)[1]).startswith("a, row 5, 'text'")
    assert data._node.source.expecting({"text"}, None).largest_record() == 10**6  # So chunks stay small.


def paged(**options):
    """Three row groups of 1,000 rows, in pages of 100."""
    table = pa.table({"n": np.arange(3000), "x": np.arange(3000) + 10**9})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False} | options
    pq.write_table(table, "a", 1000, data_page_size=1, write_batch_size=100, **options)
    return bytearray(Path("a").read_bytes())


@pytest.mark.parametrize("is_large", [False, True])
def test_a_damaged_page_costs_the_rest_of_its_row_group(request, is_large):
    if is_large:
        request.getfixturevalue("small")
    content = paged(write_page_checksum=True)
    content[content.index(np.int64(10**9 + 1750).tobytes())] ^= 1
    Path("a").write_bytes(content)
    data, faults = fl.from_parquet("a"), []
    records, error = until_error(data)
    assert len(records) == 1700 and str(error).startswith("a, row 1700, 'x': cannot read its row group")
    kept = column(data.skip_errors(report=faults.append), "x")
    assert kept == [10**9 + n for n in range(3000) if not 1700 <= n < 2000] and len(faults) == 300
    assert column(data.select("n")) == list(range(3000))
    assert [len(piece) for piece in data._node.source.cells("x") if piece.bad is not None][-1] <= 300


@few
@given(st.integers(0, 2**32), st.sampled_from(["snappy", "zstd", "none"]))
def test_damage_anywhere_spares_the_other_row_groups(small, seed, compression):
    pq.write_table(table := mixed_table(90), "a", 30, compression=compression, write_page_checksum=True)
    draw, content, footer = np.random.default_rng(seed), bytearray(Path("a").read_bytes()), pq.read_metadata("a")
    start, stop = (footer.row_group(number).column(0).dictionary_page_offset for number in (1, 2))
    content[draw.integers(start, stop)] ^= 1 << int(draw.integers(8))
    Path("a").write_bytes(content)
    faults, expected = [], table.flatten().to_pylist()
    found = rows(fl.from_parquet("a").skip_errors(report=faults.append))
    assert found[:30] + found[-30:] == expected[:30] + expected[-30:] and len(found) + len(faults) == 90


def test_exit_in_the_middle_of_a_row_group_is_clean():
    numbered(500_000)
    done = run_python(
        """
        import feedline as fl
        from feedline.sources.parquet import blocks as parquet_blocks

        parquet_blocks.KEPT_BYTES = parquet_blocks.BLOCK_BYTES = 1
        data = fl.from_parquet("a")
        plans = data, data.shuffle(0, window=50, parts=True)
        iterators = [iter(each.batch(8).options(workers=workers)) for each in plans for workers in (0, 2)]
        print([len(next(each)["n"]) for each in iterators])
    """,
        PYTHONWARNINGS="error::ResourceWarning",
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "[8, 8, 8, 8]\n", "")


def test_a_wide_table_opens_each_row_group_once(monkeypatch):
    pq.write_table(pa.table({f"x{n}": [n, n] for n in range(300)}), "a", 1)
    opened = []
    monkeypatch.setattr(pq, "ParquetFile", lambda *a, real=pq.ParquetFile, **k: opened.append(1) or real(*a, **k))
    assert rows(fl.from_parquet("a")) == [{f"x{n}": n for n in range(300)}] * 2 and len(opened) == 2
