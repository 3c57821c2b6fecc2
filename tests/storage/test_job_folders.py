"""Folders that Spark, Hadoop and their like wrote, and folders that hold several splits."""

import glob
import json
import os
import shutil
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column

import feedline as fl


def put(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)


def write(name, numbers):
    put(name)
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"n": numbers}), name)
    else:
        fl.write_tfrecord(name, {"n": numbers})


def job_folder(ending):
    for number in range(2):
        write(f"out/part-{number:05}-c000{ending}", [2 * number, 2 * number + 1])
        put(f"out/.part-{number:05}-c000{ending}.crc", b"crc\0")
    write(f"out/_temporary/0/_temporary/attempt_1/part-00001-c000{ending}", [2, 3])
    for name in ("_SUCCESS", "_metadata", "_common_metadata", "_committed_12", "part-00000.crc", "_temporary_$folder$"):
        put(f"out/{name}", b"" if name == "_SUCCESS" else b"not data")
    return fl.from_parquet if ending.endswith(".parquet") else fl.from_tfrecord


@pytest.mark.parametrize("pattern", ["out", "out/", "out/*", "out/**/*", "**/part-*-c000*"])
@pytest.mark.parametrize("ending", [".snappy.parquet", ".tfrecord", ".tfrecord.gz", ""])
def test_a_jobs_folder_gives_its_data_alone(ending, pattern, tmp_path):
    read = job_folder(ending)
    assert column(read(pattern)) == [0, 1, 2, 3]
    store, top = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe({f"{top}/{path}": path.read_bytes() for path in Path("out").rglob("*") if path.is_file()})
    assert column(read(f"{top}/{pattern}")) == [0, 1, 2, 3]
    store.rm(top, recursive=True)


def test_listings_leave_out_a_jobs_files_too():
    job_folder(".parquet")
    assert [os.path.basename(path)[:10] for path in column(fl.from_files("out/**/*"), "path")] == [
        "part-00000",
        "part-00001",
    ]
    for name in ("top/_SUCCESS", "top/_temporary/0/part-0", "top/cat/part-0", "top/cat/_SUCCESS"):
        put(name)
    assert (fl.from_folders("top").classes, len(fl.from_folders("top"))) == (["cat"], 1)


def test_what_is_asked_for_by_name_is_read():
    job_folder(".parquet")
    attempts = glob.glob("out/_temporary/**/*.parquet", recursive=True)
    for given in ("out/_temporary/**/*.parquet", "out/_temporary/0/_temporary", attempts):
        assert column(fl.from_parquet(given)) == [2, 3]
    with pytest.warns(fl.FeedlineWarning, match="_temporary.* looks like a job's own file"):
        assert len(fl.from_parquet(glob.glob("out/**/*.parquet", recursive=True))) == 6


def test_a_users_own_underscores_stay():
    names = ["_background_noise_/_a.wav", "_temporary/b.wav", "yes/_metadata", "yes/c.crc"]
    for name in names:
        put(f"words/{name}")
    assert fl.from_folders("words").classes == ["_background_noise_", "_temporary", "yes"]
    for listing in (fl.from_folders("words"), fl.from_files("words/**/*")):
        assert column(listing, "path") == [os.path.abspath(f"words/{name}") for name in names]
    write("mine/_2020.parquet", [0])
    write("mine/_old/a.parquet", [1])
    put("mine/_SUCCESS")
    assert column(fl.from_parquet("mine")) == column(fl.from_parquet("mine/**/*")) == [0, 1]


def test_a_job_that_has_not_finished_is_told():
    job_folder(".parquet")
    os.remove("out/_SUCCESS")
    with pytest.warns(fl.FeedlineWarning, match="out/_temporary is left out.* has not finished"):
        assert column(fl.from_parquet("out/**/*.parquet")) == [0, 1, 2, 3]
    shutil.rmtree("out/_temporary")
    assert column(fl.from_parquet("out")) == [0, 1, 2, 3]


@pytest.mark.parametrize("pattern", ["table", "table/*.parquet", "table/**/*.parquet"])
def test_a_delta_table_is_told_once_it_has_replaced_files(pattern):
    def commit(version, action, name):
        with open(f"table/_delta_log/{version:020}.json", "a") as log:
            print(json.dumps({action: {"path": name}}), file=log)

    write("table/part-0.parquet", [0])
    write("table/_delta_log/00000000000000000000.checkpoint.parquet", [9])
    commit(0, "add", "part-0.parquet")
    assert column(fl.from_parquet(pattern)) == [0]
    write("table/part-1.parquet", [1])
    commit(1, "remove", "part-0.parquet")
    commit(1, "add", "part-1.parquet")
    with pytest.warns(fl.FeedlineWarning, match="table is a Delta table .* deleted or replaced"):
        fl.from_parquet(pattern)
    assert column(fl.from_parquet(["table/part-1.parquet"])) == [1]


@pytest.mark.parametrize(("ending", "read"), [(".parquet", fl.from_parquet), ("", fl.from_tfrecord)])
def test_partitions_of_a_folder_are_told(ending, read):
    for label in (0, 1):
        write(f"out/label={label}/part-r-00000{ending}", [label])
    with pytest.warns(fl.FeedlineWarning, match="label=0 looks like a partition"):
        assert column(read("out")) == [0, 1]


def test_a_folder_that_is_not_one_set_is_refused_with_its_globs():
    fl.write_tfrecord("data/train.tfrecord", {"n": [0, 1]}, shards=2)
    assert column(fl.from_tfrecord("data")) == [0, 1]
    put("data/README.md")
    with pytest.raises(fl.DataError, match=r"found data/README.md too\.\n.* 'data/train-\*\.tfrecord'"):
        fl.from_tfrecord("data")
    fl.write_tfrecord("data/test.tfrecord", {"n": [2, 3]}, shards=2)
    with pytest.raises(fl.DataError, match=r"apart: 'data/train-\*\.tfrecord' and 'data/test-\*\.tfrecord'"):
        fl.from_tfrecord("data")
