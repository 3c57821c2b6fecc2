"""Partition folders, as pyarrow and pandas write them."""

import datetime as dt
import glob
import os
import pickle
import tempfile

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.sources.parquet import cells as parquet_cells


def put(*folders, **columns):
    for n, folder in enumerate(folders):
        os.makedirs(f"t/{folder}", exist_ok=True)
        pq.write_table(pa.table({"n": [n], **columns}), f"t/{folder}/a.parquet")
    return "t"


def read(path="t", schema=None):
    return fl.from_parquet(path, schema, partitions=True)


def by_n(records):
    return sorted(records, key=lambda record: record["n"])


CITIES = st.sampled_from(["São Paulo", "a/b", "x=y", "100%", "a+b", "train", "test", "[1]*", "NA", ""])


@given(st.lists(st.tuples(st.integers(-3, 2030), CITIES), min_size=1, max_size=5), st.booleans())
def test_equals_arrow(pairs, by_pandas):
    years, cities = zip(*pairs, strict=True)
    table, folder = pa.table({"n": range(len(pairs)), "year": years, "city": cities}), tempfile.mkdtemp(dir=".")
    if by_pandas:
        table.to_pandas().to_parquet(folder, partition_cols=["year", "city"])
    else:
        pyarrow.dataset.write_dataset(
            table, folder, format="parquet", partitioning=["year", "city"], partitioning_flavor="hive"
        )
    expected = pyarrow.dataset.dataset(folder, partitioning="hive").to_table().to_pylist()
    assert by_n(rows(read(folder))) == by_n(expected) == table.to_pylist()


@pytest.mark.parametrize(
    "values",
    [["01", "12"], ["1", "+2"], ["-0", "1"], ["1.10", "1.1"], ["1", str(2**63)], ["1", "x"], ["true", "false"]],
)
def test_what_a_number_would_lose_stays_text(values):
    assert [row["k"] for row in by_n(rows(read(put(*(f"k={value}" for value in values)))))] == values


def test_declared_types():
    put("m=01/day=2024-05-01/ok=true/x=0.5", "m=oops/day=2024-05-02/ok=false/x=2")
    data = read("t", "m: uint8; day: datetime; ok: bool; x: float32")
    records, error = until_error(data)
    assert records == [{"n": 0, "m": 1, "day": dt.datetime(2024, 5, 1), "ok": True, "x": 0.5}]
    assert error.place.startswith("t/m=oops/") and error.field == "m" and "oops" in error.fact
    assert rows(pickle.loads(pickle.dumps(data)).skip_errors(report=lambda _: None)) == records


@pytest.mark.parametrize(("value", "declared", "default"), [(7, "k: int64 = -1", -1), ("a", "k: text = none", "none")])
def test_the_default_partition_is_a_missing_value(value, declared, default):
    pq.write_to_dataset(pa.table({"n": [0, 1], "k": [value, None]}), "t", ["k"])
    assert str(read().schema["k"]) in declared and "declare a default" in until_error(read())[1].remedy
    assert by_n(rows(read("t", declared))) == [{"n": 0, "k": value}, {"n": 1, "k": default}]
    assert sum(piece.bad.sum() for piece in read()._node.source.cells("k")) == 1


def test_which_folders_count():
    put(*(f"run=7/data/year={year}/file=x" for year in (1, 2)))
    base = "t/run=7/data"
    both = [base, f"./{base}/", f"{base}/*/*/*.parquet", f"{base}/**/*.parquet", glob.glob(f"{base}/*")]
    for path in [*both, glob.glob(f"{base}/*/*/*"), f"{base}/year=1/file=x/a.parquet"]:
        assert str(read(path).schema) == "n: int64; year: int64; file: text"
    assert list(read(f"{base}/year=1").schema) == list(read(f"{base}/year=1/*/*").schema) == ["n", "file"]
    assert list(read("t").schema) == ["n", "run", "year", "file"]
    with pytest.warns(fl.FeedlineWarning, match="part of the given path"):
        assert list(read(f"{base}/year=1/file=x").schema) == ["n"]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a=1", "b=1"], "t/b=1/a.parquet: expected the partitions 'a', as for t/a=1/a.parquet, found .* 'b'"),
        (["a=1", "other"], "found no partition folder"),
        (["a=1/a=2"], "'a': two of its folders"),
        (["a=%FF"], "expected UTF-8"),
        (["a=1/train", "a=1/test"], "several sets of files"),
    ],
)
def test_folders_that_are_refused(folders, message):
    with pytest.raises(fl.DataError, match=message):
        read(put(*folders))


def test_a_key_that_is_also_stored():
    put("k=07/city=Oslo/more=1", k=pa.array([7], pa.int8()), city=["Oslo"])
    assert str(read().schema) == "n: int64; k: int8; city: text; more: int64"
    with pytest.warns(fl.FeedlineWarning, match="more=1 looks like a partition.*Pass partitions=True"):
        fl.from_parquet("t")
    put("k=8/city=Oslo/more=1", k=pa.array([9], pa.int8()), city=["Oslo"])
    with pytest.raises(fl.DataError, match="'k': expected '8', as its folder says, found 9"):
        read()
    put("k=8/city=Oslo/more=1", city=["Oslo"])
    with pytest.raises(fl.DataError, match="'k': other files store this column"):
        read()


def test_a_filter_decodes_only_the_files_that_pass(monkeypatch):
    data, seen = read(put("k=1", "k=2", "k=3")).options(workers=0), []
    real = parquet_cells.read_blocks
    monkeypatch.setattr(
        parquet_cells, "read_blocks", lambda group, *a: seen.append(group.file_number) or real(group, *a)
    )
    chosen = data.filter(lambda k: k == 2, "k")
    assert (len(chosen), seen) == (1, []) and (column(chosen), seen) == ([1], [1])


def test_a_renamed_folder_spoils_states_and_caches():
    put("k=1", "k=2")
    with read().iterate() as iterator:
        state = iterator.state()
    assert column(read().cache("kept"), "k") == [1, 2]
    os.rename("t/k=2", "t/k=3")
    assert column(read().cache("kept"), "k") == [1, 3]
    with pytest.raises(fl.PlanError):
        read().iterate(state=state)
