import lzma
import os
import pickle
import runpy
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, column, corpus_files, until_error

import feedline as fl
from feedline.formats.frames.read import read_frame

PICKLES = ROOT / "tests/data/pickles"
TABLE = pd.DataFrame({"a": [0.1, 2.5], "b": [3, 4], "c": [True, False]})


def comparable(data):
    """Without what differs between pandas releases: the dtype of text, and the unit of times."""
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    cells = [
        ["missing" if cell is None or cell is pd.NA or cell != cell else str(cell) for cell in row]
        for row in frame.to_numpy(object)
    ]
    dtypes = [str(dtype) if dtype.kind in "biuf" or dtype == "category" else "" for dtype in frame.dtypes]
    return (
        type(data),
        list(map(str, frame.columns)),
        list(map(str, frame.index)),
        list(frame.index.names),
        dtypes,
        cells,
    )


@pytest.mark.parametrize("path", sorted(PICKLES.glob("*.xz")), ids=lambda path: path.stem)
def test_pickles_of_other_pandas_releases(path):
    expected = runpy.run_path(str(PICKLES / "make.py"))["frames"]()
    pickles = pickle.loads(lzma.decompress(path.read_bytes()))
    assert len(pickles) >= 20
    for name, content in pickles.items():
        assert comparable(read_frame(content, False)) == comparable(expected[name.split("-")[0]]), name


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_this_pandas_equal_its_own_reading(protocol):
    frames = runpy.run_path(str(PICKLES / "make.py"))["frames"]()
    frames |= {"empty": TABLE[:0], "twice": TABLE[["a", "b", "a"]], "stepped": TABLE.iloc[::-1, ::-1], "wide": TABLE.T}
    for name, frame in frames.items():
        found = read_frame(pickle.dumps(frame, protocol), False)
        check = pd.testing.assert_series_equal if isinstance(frame, pd.Series) else pd.testing.assert_frame_equal
        if pd.__version__.startswith("2.0."):  # It tells a zone of pytz from the same one of zoneinfo.
            assert comparable(found) == comparable(frame), name
        else:
            check(found, frame, check_freq=False, obj=name)


@corpus_files("pickle/*/*")
def test_real_pickles(path):
    found = read_frame(path.read_bytes(), False)
    if path.name != "yahoo_price.pkl":
        assert comparable(found) == comparable(pd.read_pickle(path))
        return
    # pandas refuses this one, so its values are looked for in the file itself.
    prices = fl.Frame()(path)
    assert (list(found.columns), str(found.index[0].date())) == (["AAPL", "GOOG", "IBM", "MSFT"], "2010-01-04")
    assert prices.shape == (1714, 4) and any(prices.tobytes(order) in path.read_bytes() for order in "CF")


WRITERS = {
    **{
        name: lambda path, name=name: TABLE.to_pickle(path, compression=name)
        for name in (None, "xz", "gzip", "bz2", "zip")
    },
    "zstd": lambda path: Path(path).write_bytes(pa.compress(pickle.dumps(TABLE), "zstd")),
    "parquet": TABLE.to_parquet,
    "feather": TABLE.to_feather,
    "csv": lambda path: TABLE.to_csv(path, index=False),
    "csv.gz": lambda path: TABLE.to_csv(path, index=False, sep=";", compression="gzip"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_formats_are_found_by_content(name):
    WRITERS[name]("data")
    np.testing.assert_array_equal(fl.Frame()("data"), TABLE.to_numpy(float), strict=True)
    content = Path("data").read_bytes()
    for size in range(0, len(content), 7) if name != "csv" else ():
        with pytest.raises(fl.DataError):
            fl.Frame(["a", "b", "c"])(content[:size])


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced

    def __call__(self):
        raise NotImplementedError


def hostile_pickles():
    import functools

    from pandas.core.indexes.base import _new_Index

    yield Calls(os.mkdir, "ran")
    yield Calls(eval, "__import__('os').mkdir('ran')")
    yield pd.DataFrame({"a": [Calls(os.mkdir, "ran")]})
    yield Calls(pd.read_pickle, "inner.pkl")
    yield Calls(Calls(getattr, pd.DataFrame, "to_csv"), TABLE, "ran")
    yield Calls(Calls(functools.partial, Calls(getattr, TABLE, "to_csv")), "ran")
    yield Calls(_new_Index, Calls(getattr, pd.DataFrame, "to_csv"), {"path_or_buf": "ran"})
    yield Calls(np.ndarray, (1,), "O", b"\x01" * 8)


@pytest.mark.parametrize("payload", list(hostile_pickles()))
def test_a_pickle_runs_nothing(payload):
    Path("inner.pkl").write_bytes(pickle.dumps(Calls(os.mkdir, "ran")))
    with pytest.raises(fl.DataError):
        fl.Frame()(pickle.dumps(payload))
    assert not Path("ran").exists()


def test_a_damaged_pickle_is_an_error_and_never_a_crash():
    content, outcomes = pickle.dumps(TABLE.assign(t=["x", "y"]), 5), set()
    for at in range(len(content)):
        try:
            outcomes.add(fl.Frame(["a", "b"])(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]).ndim)
        except fl.DataError:
            outcomes.add("refused")
    assert outcomes == {2, "refused"}


def test_trusted_pickles_may_hold_anything():
    content = pickle.dumps(pd.DataFrame({"a": pd.arrays.SparseArray([0, 1.5])}))
    with pytest.raises(fl.DataError, match="trusted=True"):
        fl.Frame()(content)
    assert fl.Frame(trusted=True)(content).tolist() == [[0], [1.5]]


def convert(data, *arguments, **options):
    return fl.Frame(*arguments, **options)(pickle.dumps(pd.DataFrame(data)))


def test_choosing_columns_and_dtypes():
    np.testing.assert_array_equal(convert(TABLE, "b"), np.array([3, 4]), strict=True)
    np.testing.assert_array_equal(
        convert(TABLE, ["c", "a"], dtype="float32"), np.float32([[1, 0.1], [0, 2.5]]), strict=True
    )
    assert convert(TABLE, lambda df: df["a"] * df["b"]).tolist() == [0.1 * 3, 10]
    assert convert(TABLE, lambda df: {"x": df[["a"]], "n": len(df), "m": df["b"].mean()})["m"] == 3.5
    assert convert({"t": ["x", "y"]}, "t").tolist() == ["x", "y"]
    assert convert({"o": pd.Series([1, 2.5], dtype=object), "c": pd.Categorical([7, 8])}).tolist() == [[1, 7], [2.5, 8]]


def test_the_rules_for_missing_values():
    data = {"i": pd.array([1, None, 3], "Int64"), "f": [0.5, 1.5, np.nan]}
    assert convert(data, missing="drop").tolist() == [[1, 0.5]]
    assert convert(data, missing=-1).tolist() == [[1, 0.5], [-1, 1.5], [3, -1]]
    np.testing.assert_array_equal(convert(data, missing="keep"), [[1, 0.5], [np.nan, 1.5], [3, np.nan]])
    assert convert(data, lambda df: df["f"].to_numpy(), missing="drop").tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"f": [0.5, 1], "t": ["x", None]}, {}, "column 't', row 1: the value is missing"),
        ({"f": [0.5, 1], "t": ["x", "y"]}, {}, "column 't', row 0: expected a number, found str 'x'"),
        (pd.DataFrame({"f": [0.5, np.nan]}, ["p", "q"]), {}, r"column 'f', row 1 \(index q\): the value is missing"),
        ({"o": [1, "n/a"]}, {}, "column 'o', row 1: expected a number"),
        ({"d": pd.date_range("2020", periods=1)}, {}, "column 'd', row 0: expected a number, found Timestamp"),
        ({"f": [0.5, 1], "id": [1, 2**53 + 1]}, {}, "column 'id', row 1: .* cannot hold"),
        ({"f": [1, 1.5]}, {"dtype": "int64"}, "column 'f', row 1: .* cannot hold"),
        ({"col1": [1]}, {"columns": ["Col1"]}, "Did you mean 'col1'"),
        ({"col1": [1]}, {"columns": lambda df: df["col_1"]}, "Did you mean 'col1'"),
    ],
)
def test_errors_name_column_and_row(data, options, message):
    with pytest.raises(fl.DataError, match=message):
        convert(data, **options)


def test_csv_files():
    unnamed = pd.DataFrame([[0.5, 1.5], [2.5, 3.5]])
    for index in (True, False):
        assert fl.Frame()(unnamed.to_csv(index=index).encode()).tolist() == unnamed.to_numpy().tolist()
    assert fl.Frame(missing=0)(b"a,b\n1,0.5\n,NA\n").tolist() == [[1, 0.5], [0, 0]]


def test_files_are_held_to_the_columns_of_the_first():
    TABLE.to_pickle("0.pkl")
    TABLE[["b", "a", "c"]].to_pickle("1.pkl")
    frames = fl.from_files("*.pkl").map(fl.Frame(), "path", into="x")
    assert str(frames.schema["x"]) == "float64[?, 3]"
    assert "1.pkl: expected the columns ['a', 'b', 'c']" in str(until_error(frames)[1])
    assert column(fl.from_files("*.pkl").map(fl.Frame(["b"]), "path", schema="uint8[2, 1]"), "path") == [[[3], [4]]] * 2


def test_the_traceback_of_the_users_function_is_kept():
    def my_function(frame):
        return frame["a"] + 1 // (len(frame) - 1)

    TABLE.to_pickle("0.pkl")
    TABLE[:1].to_pickle("1.pkl")
    error = until_error(fl.from_files("*.pkl").map(fl.Frame(my_function), "path"))[1]
    assert "1.pkl" in str(error) and "in my_function" in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    "function",
    [
        lambda df: df["a"].values,
        lambda df: df["b"].tolist(),
        lambda df: df[["b", "c"]].to_numpy(),
        lambda df: float("nan"),
    ],
)
def test_missing_values_are_found_in_any_result(function):
    data = {"a": pd.array([1, None], "Float64"), "b": [1, np.nan], "c": [True, False]}
    with pytest.raises(fl.DataError, match="missing"):
        convert(data, function)
    assert -1 in np.ravel(convert(data, function, missing=-1))


def test_rows_and_columns_never_shift():
    with pytest.raises(fl.DataError, match="misalign"):
        convert({"a": [1, None, 3], "b": [None, 20, 30]}, dict, missing="drop")
    with pytest.raises(fl.PlanError, match="no order"):
        fl.Frame({"a", "b"})
    assert fl.Frame()(b"0,1\n5,6\n").tolist() == [[5, 6]]
    cells = [{np.int64(1): 2, "_cache": 3}, {np.int64(4)}]
    assert read_frame(pickle.dumps(pd.Series(cells)), False).tolist() == cells


def test_a_pickle_cannot_have_a_file_opened():
    with pytest.raises(fl.DataError, match=r"ZoneInfo|No time zone"):
        fl.Frame()(pickle.dumps(Calls(pd.Timestamp, 0, None, f"dateutil/{Path('zone').absolute()}")))
