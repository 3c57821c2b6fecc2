import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import column, rows, until_error

import feedline as fl


def test_dicts_of_arrays_and_lists():
    dataset = fl.from_arrays(
        {
            "image": np.arange(8, dtype=">i2").reshape(2, 2, 2).T,
            "score": [1, 0.5],
            "tokens": [[], [3]],
            "pair": [[1, 2], [3, 4]],
            "ragged": fl.Ragged(np.ones((3, 2), np.float16), [0, 1, 3]),
            "word": np.array(["a", "bc"]),
            "file": ["x", "y"],
        }
    )
    assert str(dataset.schema) == (
        "image: int16[2, 2]; score: float32; tokens: int64[?]; pair: int64[2]; ragged: float16[?, 2]; word: text; "
        "file: path"
    )
    assert list(rows(dataset)[1].values()) == [[[1, 5], [3, 7]], 0.5, [3], [3, 4], [[1, 1], [1, 1]], "bc", "y"]


def test_dataframes_equal_pandas():
    frame = pd.DataFrame(
        {
            "f": [0.1, 0.2, 0.3],
            "i": pd.array([1, 2, 3], "Int32"),
            "s": ["a", "é", "c"],
            "c": pd.Categorical(["x", "y", "x"]),
            "l": [[1], [2, 3], []],
            7: [True, False, True],
        },
        index=[5, 3, 9],
    )
    dataset = fl.from_arrays(frame)
    assert str(dataset.schema) == "f: float64; i: int32; s: text; c: text; l: int64[?]; 7: bool"
    assert rows(dataset) == frame.rename(columns=str).to_dict("records")


def test_arrow_tables_equal_arrow():
    table = pa.table(
        {
            "n": pa.array([1, 2, 3], pa.uint16()),
            "b": [b"a", b"", b"\0"],
            "d": pa.array(["x", "y", "x"]).dictionary_encode(),
            "l": [[0.5], [], [1.5, 2]],
            "f": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
            "w": [["a"], ["b", "c"], []],
            "m": [[[1, 2]], [[3], [4]], [[5]]],
        }
    )
    for given in (table, table.slice(1), pa.concat_tables([table, table.slice(2)]), table.slice(0, 0)):
        assert rows(fl.from_arrays(given)) == given.to_pylist()


@pytest.mark.parametrize(
    "values", [[1, None], pa.array([1, None]), pd.Series([1, None], dtype="Int64"), np.ma.array([1, 2], mask=[0, 1])]
)
def test_missing_values_need_a_default(values):
    assert str(until_error(fl.from_arrays({"n": values}))[1]).startswith("row 1, 'n': expected int64, found no value")
    assert column(fl.from_arrays({"n": values}, "n: int64 = -1")) == [1, -1]


@pytest.mark.parametrize(
    ("data", "schema", "message"),
    [
        ({"a": [1, 2], "b": [1]}, None, "'b': expected 2 rows, as in 'a', found 1"),
        ({"a": [1, "x"]}, None, "row 1, 'a': expected int64, found text"),
        ({"a": np.array([1, 300])}, "a: uint8", "row 1, 'a': expected uint8, found 300"),
        ({"a": np.array([20], "timedelta64[D]")}, None, "not a supported dtype"),
        ({"a": 3}, None, "must be an array or a list"),
        ({"a": [1]}, "b: int64", "no column 'b'"),
        ([1, 2], None, "dict of arrays"),
    ],
)
def test_mistakes(data, schema, message):
    with pytest.raises((fl.DataError, fl.PlanError), match=message):
        fl.from_arrays(data, schema)
