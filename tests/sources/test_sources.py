"""Folders, JSON Lines, Parquet and generators."""

import json
import os
import pickle
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, rows, until_error

import feedline as fl


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def labelled(dataset):
    return [(os.path.relpath(record["path"]), record["label"]) for record in rows(dataset)]


def test_folders_are_sorted_and_hidden_entries_ignored():
    touch(
        "d/b/2.wav",
        "d/b/1.WAV",
        "d/b/notes.txt",
        "d/a/deep/3.wav",
        "d/a/.x.wav",
        "d/.git/4.wav",
        "d/__MACOSX/a/5.wav",
        "d/6.wav",
    )
    os.symlink("..", "d/a/deep/loop")
    dataset = fl.from_folders("d", "*.wav")
    assert labelled(dataset) == [("d/a/deep/3.wav", 0), ("d/b/1.WAV", 1), ("d/b/2.wav", 1)]
    assert sorted(labelled(dataset.shuffle(1))) == labelled(dataset)
    assert dataset.map(fl.OneHot(2), "label").cache().shuffle(0).batch(2).classes == ["a", "b"]
    assert [os.path.relpath(path) for path in column(fl.from_files("d/b/**/*.wav"), "path")] == ["d/b/2.wav"]


def test_classes_never_shift():
    touch("train/a/1", "train/b/1", "train/c/1", "test/a/1", "test/c/1")
    train = fl.from_folders("train")
    assert labelled(fl.from_folders("test", classes=train.classes)) == [("test/a/1", 0), ("test/c/1", 2)]
    with pytest.raises(fl.DataError, match="the folder 'b' is not one of the classes"):
        fl.from_folders("train", classes=["a", "c"])
    with pytest.raises(fl.PlanError, match="same classes="):
        fl.concat(train, fl.from_folders("test"))


def test_folders_without_files():
    touch("d/a/1.wav", "d/b/1.txt")
    with pytest.warns(fl.FeedlineWarning, match="still counts as a class"):
        assert fl.from_folders("d", "*.wav").classes == ["a", "b"]
    for root, message in [("d/a", "from_files"), ("absent", "no such file")]:
        with pytest.raises(fl.DataError, match=message):
            fl.from_folders(root)


def lines(content, **options):
    Path("m.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return fl.from_jsonl("m.jsonl", **options)


def test_json_lines_equal_json():
    records = [
        {"n": 1, "x": 0.1, "t": "a\u2028é", "v": [], "m": [[1, 2]]},
        {"n": 2**62, "x": 3, "t": "", "v": [0.1], "m": [[3, 4]]},
    ]
    text = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert rows(lines(text.encode(encoding))) == records
    assert str(lines(text).schema) == "n: int64; x: float64; t: text; v: float64[?]; m: int64[1, 2]"


def test_nested_missing_and_unreadable_values():
    text = '{"a": {"file": "x.wav"}, "n": 1, "boxes": [{"x": 1}]}\n\n{"a": {"file": "y.wav"}, "n": null}\n'
    assert column(lines(text).select("a.file"), "a.file") == [os.path.abspath("x.wav"), os.path.abspath("y.wav")]
    assert str(until_error(lines(text).select("n"))[1]).startswith(
        "m.jsonl, row 1 (line 3), 'n': expected int64, found no value"
    )
    assert column(lines(text, schema="n: int64 = 0").select("n")) == [1, 0]
    assert "'boxes'" in str(until_error(lines(text))[1])
    assert "row 1 (line 2): expected int64, found text" in str(until_error(lines('{"n": 1}\n{"n": "x"}'))[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": 2', "line 2: cannot read"),
        ("[1, 2]", "expected an object"),
        ('{"a": 1, "a": 2}', "twice"),
        ("[" * 10**5, "line 1"),
        ("", "no records"),
    ],
    ids=["cut", "array", "twice", "deep", "empty"],
)
def test_bad_json_lines(text, message):
    with pytest.raises(fl.DataError, match=message):
        lines(text)


def write_parquet(name, start, stop, **options):
    table = pa.table(
        {
            "n": range(start, stop),
            "words": [["w"] * (n % 3) for n in range(start, stop)],
            "audio": [{"bytes": b"\0" * n, "path": f"{n}.wav"} for n in range(start, stop)],
        }
    )
    pq.write_table(table, name, row_group_size=7, **options)
    return table


def test_parquet_equals_arrow():
    table = pa.concat_tables([write_parquet("a.parquet", 0, 30), write_parquet("b.parquet", 30, 50)])
    assert (
        rows(fl.from_parquet("*.parquet").select("n", "words", "audio.bytes"))
        == table.flatten().drop(["audio.path"]).to_pylist()
    )
    dataset = fl.from_parquet("*.parquet")
    assert sorted(rows(dataset.shuffle(0)), key=lambda record: record["n"]) == rows(dataset)
    assert dataset[33]["audio.path"] == os.path.abspath("33.wav")
    assert len(dataset.filter(lambda n: n % 5 == 0, "n")) == 10


def test_parquet_nulls_durations_and_damage():
    pq.write_table(pa.table({"n": [1, 2, None], "span": pa.array([0, 1, 2], pa.duration("s"))}), "a", row_group_size=2)
    assert str(until_error(fl.from_parquet("a").select("n"))[1]).startswith(
        "a, row 2, 'n': expected int64, found no value"
    )
    assert column(fl.from_parquet("a", "n: uint8 = 9").select("n")) == [1, 2, 9]
    assert "'span': found duration" in str(until_error(fl.from_parquet("a"))[1])
    write_parquet("b", 0, 30, write_page_checksum=True, compression="none", use_dictionary=False)
    with pytest.raises(fl.DataError, match="as in a"):
        fl.from_parquet(["a", "b"])
    content = Path("b").read_bytes()
    Path("b").write_bytes(content.replace(np.arange(8, 11).tobytes(), bytes(24)))
    records, error = until_error(fl.from_parquet("b"))
    assert len(records) == 7 and "cannot read its row group" in str(error)
    Path("b").write_bytes(content[:-9])
    with pytest.raises(fl.DataError, match="b: cannot read it as Parquet"):
        fl.from_parquet("b")


def test_a_generator_runs_anew_and_on_one_thread():
    def records(epoch):
        with sqlite3.connect(":memory:") as database:
            for n in range(3000):
                yield {"n": database.execute("select ?", [n + epoch]).fetchone()[0], "seen": list(range(n % 2))}

    dataset = fl.from_generator(records).options(workers=4)
    assert str(dataset.schema) == "n: int64; seen: int64[?]"
    assert np.concatenate(column(dataset.batch(64, pad=0), epoch=5)).tolist() == list(range(5, 3005))


def test_generator_faults():
    def failing():
        yield from ({"n": n} for n in range(50))
        raise OSError("gone")

    records, error = until_error(fl.from_generator(failing))
    assert len(records) == 50 and str(error) == "failing, record 50: it raised OSError: gone."
    assert "record 1, 'n': expected int64" in str(until_error(fl.from_generator(lambda: [{"n": 1}, {"n": 0.5}]))[1])
    spent = iter([{"n": 1}, {"n": 2}])
    assert "same iterator" in str(until_error(fl.from_generator(lambda: spent))[1])
    with pytest.raises(fl.PlanError, match="without calling it"):
        fl.from_generator(failing())


@pytest.mark.parametrize("name", ["text", "number", "mixed"])
def test_a_manifest_with_bad_cells_can_be_pickled(name):
    Path("m.csv").write_text("text,number,mixed\na,1,2\n,,x\n")
    Path("m.jsonl").write_text('{"text": "a", "number": 1, "mixed": 2}\n{"mixed": "x"}\n')
    for source in (
        fl.from_csv("m.csv", schema="mixed: int64"),
        fl.from_jsonl("m.jsonl", "mixed: int64"),
        fl.from_jsonl("m.jsonl"),
    ):
        data = source.select(name)
        (records, error), (copied, copied_error) = until_error(data), until_error(pickle.loads(pickle.dumps(data)))
        assert (records, str(error)) == (copied, str(copied_error))


def test_whole_numbers_are_numpys_own_int64():
    """`longlong` equals it as a dtype, but prints otherwise, and its scalars fail `isinstance`."""
    lists = fl.from_arrays({"x": [[1, 2], [3]], "pair": [[1, 2], [3, 4]], "n": [1, 2]})
    stored = fl.from_tfrecord(fl.write_tfrecord("a", lists))
    for data in (lists, stored, stored.shuffle(0), stored.cache("cache"), lists.map(lambda n: [int(n)], "n")):
        ragged = data.batch(2, ragged=True).head(1)[0]["x"]
        arrays = [*data[0].values(), *data.batch(2, pad=0)[0].values(), ragged.values, ragged.offsets, ragged.lengths]
        assert {array.dtype.type for array in arrays} == {np.int64}
