"""Parquet files as pandas, Arrow and Hugging Face write them."""

import io
import os

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.state_v1 import hashes_of_version_1


def write(*tables, **options):
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), f"{number}.parquet", **options)
    return "*.parquet"


def sound(dataset):
    faults = []
    return rows(dataset.skip_errors(report=faults.append)), faults


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "blank",
    [{"x": [None, None]}, {"x": pa.array([None, None], pa.float64())}, {"x": pa.array([None, None], pa.date32())}, {}],
    ids=["null", "float", "date", "absent"],
)
def test_a_shard_without_values_in_a_column(blank, order):
    path = write(*[{"n": [0, 1], "x": ["a", "b"]}, {"n": [2, 3], **blank}][::order])
    dataset = fl.from_parquet(path)
    assert str(dataset.schema) == "n: int64; x: text" and sorted(column(dataset.select("n"))) == [0, 1, 2, 3]
    records, faults = sound(dataset)
    assert records == [{"n": 0, "x": "a"}, {"n": 1, "x": "b"}] and len(faults) == 2
    assert f"found no {'value' if blank else 'such column in this file'}" in str(faults[0])
    assert "declare a default" in faults[0].remedy
    assert sorted(column(fl.from_parquet(path, "x: text = none"), "x")) == ["a", "b", "none", "none"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("full", [[[1, 2]], [["a"]], [[[0.5]]]])
@pytest.mark.parametrize("empty", [[[], []], pa.array([[], []], pa.list_(pa.bool_()))], ids=["untyped", "typed"])
def test_a_shard_of_empty_lists(empty, full, order):
    dataset = fl.from_parquet(write(*[{"x": empty}, {"x": full}][::order]))
    assert column(dataset, "x") == [[], [], *full][::order]
    assert dataset.schema == fl.from_arrays(pa.table({"x": full})).schema


def test_shards_that_pandas_wrote():
    frame = pd.DataFrame({"note": ["a", None, None], "tags": [["x"], [], []], "size": [{"w": 1}, None, None]})
    for number, part in enumerate([frame[:0], frame[1:], frame[:1]]):
        pd.DataFrame(part.to_dict("list")).to_parquet(f"{number}.parquet")
    dataset = fl.from_parquet("*.parquet", "note: text = ''; size.w: int64 = 0")
    assert rows(dataset) == [*[{"note": "", "tags": [], "size.w": 0}] * 2, {"note": "a", "tags": ["x"], "size.w": 1}]


def test_one_file_without_values_in_a_column():
    path = write({"x": [None], "tags": [[]]})
    assert rows(fl.from_parquet(path, "x: int64 = 7")) == [{"x": 7, "tags": []}]
    assert "found no value" in str(until_error(fl.from_parquet(path))[1])
    assert rows(fl.from_arrays(pq.read_table("0.parquet"), "x: int64 = 7; tags: text[?]")) == [{"x": 7, "tags": []}]


def test_a_renamed_column_or_another_type_is_refused():
    path = write({"n": [0], "label": [1]}, {"n": [1], "Label": [2]})
    with pytest.raises(fl.DataError, match=r"no file has all the columns\.\n.*schema='Label: int64 = 0'"):
        fl.from_parquet(path)
    assert column(fl.from_parquet(path, "label: int64 = -1; Label: int64 = -1"), "label") == [1, -1]
    with pytest.raises(fl.DataError, match=r"2\.parquet, 'n': expected int64, as in 1\.parquet, found text"):
        fl.from_parquet(write({"n": [None]}, {"n": [1]}, {"n": [None, "a"]}))


@pytest.mark.parametrize(
    ("values", "schema", "message"),
    [
        ([[1], [2, None], [3]], None, "a missing value inside a list"),
        ([["a"], ["b", None], []], None, "a missing value inside a list"),
        ([[0.5], [None], [1.5]], "x: float64[?] = []", "a missing value inside a list"),
        ([[[1]], [[2], [3, 4]], [[5]]], None, "differ in length"),
        ([1, 300, 3], "x: uint8", "found 300"),
        ([[1], [2, 3], [4]], "x: int64[1]", r"expected int64\[1\]"),
    ],
)
def test_a_bad_value_costs_its_record_alone(values, schema, message):
    dataset = fl.from_parquet(write({"x": values}), schema)
    with pytest.raises(fl.DataError, match=f"^0.parquet, row 1, 'x': .*{message}"):
        dataset[1]
    records, faults = sound(dataset)
    assert (records, len(faults)) == ([{"x": values[0]}, {"x": values[2]}], 1)


@given(st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3), max_size=30))
def test_lists_with_nulls_equal_arrow(values):
    values = [*values, [1]]
    table = pa.table({"x": pa.array(values, pa.list_(pa.int32()))})
    expected = [{"x": value} for value in values if value is not None and None not in value]
    for dataset in (fl.from_parquet(write(table, row_group_size=11)), fl.from_arrays(table)):
        found, faults = sound(dataset)
        assert found == expected and len(faults) == len(values) - len(expected)


def test_a_default_replaces_nan_beside_a_null_too():
    assert column(fl.from_parquet(write({"x": [np.nan, None, 2.0]}), "x: float64 = -1"), "x") == [-1, -1, 2]


def png(shade):
    PIL.Image.new("RGB", (1, 1), (shade,) * 3).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def images(pairs, kind=None):
    cells = [{"bytes": content, "path": path} for content, path in pairs]
    return {"image": pa.array(cells, kind), "label": list(range(len(cells)))}


HUGGING_FACE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


@pytest.mark.parametrize(("kind", "name"), [(HUGGING_FACE, None), (HUGGING_FACE, "b.png"), (None, None)])
def test_embedded_images_need_no_path(kind, name):
    dataset = fl.from_parquet(write(images([(png(5), None), (png(9), name)], kind)))
    assert str(dataset.schema) == "image.bytes: bytes; image.path: path; label: int64"
    decoded = dataset.map(fl.Image(), "image.bytes", into="pixels")
    assert column(decoded, "pixels") == [[[[5] * 3]], [[[9] * 3]]]
    assert column(decoded, "image.path") == ["", os.path.abspath(name) if name else ""]
    assert fl.from_parquet("0.parquet", "image.path: text = none")[0]["image.path"] == "none"


def test_a_path_without_content_beside_it_is_still_needed():
    assert "found no value" in str(until_error(fl.from_parquet(write({"image": [{"path": None}, {"path": "a"}]})))[1])


def test_images_that_are_not_embedded_point_to_their_paths():
    with open("a.png", "wb") as file:
        file.write(png(7))
    dataset = fl.from_parquet(write(images([(None, "a.png")], HUGGING_FACE)))
    assert "If 'image.path' names the file, decode that" in str(until_error(dataset)[1])
    assert column(dataset.map(fl.Image(), "image.path", into="x").select("x"), "x") == [[[[7] * 3]]]


def test_lists_of_structs_with_gaps():
    pq.write_table(pa.table({"o": [[], []], "n": [0, 1]}), "a")
    pq.write_table(
        pa.table({"o": [[{"x": 1, "y": "b"}], None, [None], [{"x": None, "y": "c"}]], "n": range(2, 6)}), "b"
    )
    data = fl.from_parquet(["a", "b"])
    assert str(data.schema) == "o.x: int64[?]; o.y: text[?]; n: int64"
    assert column(data.skip_errors(report=id), "o.x") == [[], [], [1]]
    assert column(data.select("o.y").skip_errors(report=id), "o.y") == [[], [], ["b"], ["c"]]


def test_lists_of_structs_that_differ_can_be_left_out():
    pq.write_table(pa.table({"o": [[{"x": 1, "y": 1}]], "n": [0]}), "a")
    pq.write_table(pa.table({"o": [[{"x": "one", "z": 1}]], "n": [1]}), "b")
    data = fl.from_parquet(["a", "b"])
    assert column(data.select("n")) == column(fl.from_parquet(["a", "b"], "o: bytes").select("n")) == [0, 1]
    with pytest.raises(fl.DataError, match=r"a, row 0, 'o\.x': .* another file has another type"):
        data.select("o.x")[0]


@pytest.mark.parametrize(("name", "first"), [("a.b", 1), ("a", {"b": 1}), ("a", [{"b": 1}])])
def test_two_columns_of_one_name(name, first):
    pq.write_table(pa.table([[first], [2]], [name, "a.b"]), "a")
    with pytest.warns(fl.FeedlineWarning, match=r"Two columns of a would be called 'a\.b'"):
        assert column(fl.from_parquet("a"), "a.b") == [2]


def test_a_state_of_the_first_release_knows_what_that_could_not_read():
    pq.write_table(pa.table({"o": [[], []], "j": pa.array(["1", "2"], pa.json_()), "n": [0, 1]}), "a")
    pq.write_table(pa.table({"o": [[{"x": 1, "y": "b"}]], "j": pa.array(["1"], pa.json_()), "n": [2]}), "b")
    data = fl.from_parquet(["b", "a"])
    assert column(data, "j") == ["1", "1", "2"]
    assert hashes_of_version_1(data.select("n").shuffle(1)._node)["steps"] == "63de6a6385537ed3"
