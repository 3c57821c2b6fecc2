import json
import math
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import column, rows, until_error
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl

NAN = math.nan
FLOATS = st.sampled_from(["float16", "float32", "float64"])
KINDS = ["csv", "jsonl", "parquet", "arrays"]


def table(kind, schema, **columns):
    """A source in which None is a missing cell."""
    path = Path(tempfile.mkdtemp(dir=".")) / f"table.{kind}"
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if kind == "csv":
        lines = [[*columns, "last"], *([*("" if v is None else v for v in row.values()), 0] for row in records)]
        path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        return fl.from_csv(path, schema=schema).select(*columns)
    if kind == "jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return fl.from_jsonl(path, schema=schema)
    if kind == "parquet":
        types = {name: "string" if spec.dtype == "text" else spec.dtype for name, spec in fl.Schema(schema).items()}
        pq.write_table(pa.table({name: pa.array(columns[name], types[name]) for name in columns}), path, 3)
        return fl.from_parquet(path)
    return fl.from_arrays(columns, schema=schema)


def holey(values):
    return st.lists(st.none() | values, min_size=1, max_size=9).filter(lambda cells: set(cells) != {None})


@given(arrays.arrays(FLOATS, arrays.array_shapes(max_side=4)), st.integers(-9, 9), st.data())
def test_impute_equals_plain_python_before_and_after_batch(values, fill, data):
    values[data.draw(arrays.arrays(bool, values.shape))] = NAN
    expected = np.array([fill if math.isnan(v) else v for v in values.flat], values.dtype).reshape(values.shape)
    dataset, step, before = fl.from_arrays({"a": values, "b": values[::-1]}), fl.Impute(fill), values.copy()
    for filled in (dataset.map(step, "a", "b").batch(9), dataset.batch(9).map(step, "a", "b")):
        np.testing.assert_array_equal(filled[0]["a"], expected, strict=True)
        np.testing.assert_array_equal(filled[0]["b"], expected[::-1], strict=True)
    np.testing.assert_array_equal(values, before)


@pytest.mark.framework
@given(st.integers(1, 1200), st.integers(1, 3), st.integers(0, 99))
@settings(max_examples=15)
def test_fit_equals_scikit_learn(count, width, seed):
    from sklearn.impute import SimpleImputer

    rng = np.random.default_rng(seed)
    values = rng.normal(size=(count, width))
    values[1:][rng.random((count - 1, width)) < 0.4] = NAN
    imputer, data = SimpleImputer(strategy="median").fit(values), fl.from_arrays({"x": values})
    step = fl.Impute.fit(data, "x")
    assert list(step.value) == imputer.statistics_.tolist()
    np.testing.assert_array_equal(data.map(step, "x").batch(count)[0]["x"], imputer.transform(values), strict=True)


@pytest.mark.parametrize("kind", KINDS)
@given(whole=holey(st.integers(-99, 99)), real=holey(st.floats(-99, 99)))
@settings(max_examples=25)
def test_missing_cells_get_the_median_of_the_others(kind, whole, real):
    size = max(len(whole), len(real))
    cells = {"n": whole + [None] * (size - len(whole)), "x": real + [None] * (size - len(real))}
    data = table(kind, "n: int64; x: float64", **cells)
    steps = fl.Impute.fit(data, "n", "x")
    filled = data.map(steps["n"], "n").map(steps["x"], "x")
    for name, own in cells.items():
        median = statistics.median(cell for cell in own if cell is not None)
        assert steps[name].value == median
        assert column(filled, name) == [median if cell is None else cell for cell in own]
    assert filled.schema["n"].dtype == ("float64" if steps["n"].value % 1 else "int64")


@pytest.mark.parametrize("kind", KINDS)
def test_in_a_narrow_dtype_any_value_may_be_data(kind):
    data = table(kind, "a: uint8; b: int8; c: bool", a=[255, None, 0, 255], b=[None, 0, 0, 127], c=[None, *[True] * 3])
    assert fl.Impute.fit(data, ["a", "b", "c"]) == {"a": fl.Impute(255), "b": fl.Impute(0), "c": fl.Impute(True)}


def test_a_median_that_no_dtype_can_give_is_rounded_aloud():
    for schema, low in [("n: int32", 2), ("n: int64", 2**60)]:
        data = table("parquet", schema, n=[low, None, low + 1])
        with pytest.warns(fl.FeedlineWarning, match=f"halfway between {low} and {low + 1}.* so {low} is taken"):
            step = fl.Impute.fit(data, "n")
        assert column(data.map(step, "n")) == [low, low, low + 1]


@pytest.mark.parametrize("kind", KINDS)
def test_text_and_several_columns(kind):
    data = table(kind, "t: text; a: int64; b: float32", t=["é", None, ""], a=[None, 1, 2], b=[0.5, 1.5, None])
    assert rows(data.map(fl.Impute("?"), "t").map(fl.Impute(-1), "a", "b")) == [
        {"t": "é", "a": -1, "b": 0.5},
        {"t": "?", "a": 1, "b": 1.5},
        {"t": "?", "a": 2, "b": -1},
    ]
    as_nan = data.map(fl.Impute(NAN), "a").select("a").batch(3)[0]["a"]
    np.testing.assert_array_equal(as_nan, np.float64([NAN, 1, 2]), strict=True)


def test_lists_of_strings_and_sequences():
    data = fl.from_arrays({"t": [["a", ""], []], "b": [[b""], [b"\0"]], "x": [[[NAN, 1]], [[2, NAN], [4, 5]]]})
    filled = data.map(fl.Impute("?"), "t", "b").map(fl.Impute.fit(data, "x"), "x")
    assert rows(filled) == [
        {"t": ["a", "?"], "b": [b"?"], "x": [[3, 1]]},
        {"t": [], "b": [b"\0"], "x": [[2, 3], [4, 5]]},
    ]
    assert fl.Impute.fit(fl.from_arrays({"x": [[1, NAN, 9], [], [4]]}), "x") == fl.Impute(4)
    assert fl.Impute.fit(fl.from_arrays({"x": np.float64([1.5e308, 1.7e308])}), "x") == fl.Impute(1.6e308)


def test_a_missing_cell_stays_an_error_for_whoever_did_not_ask():
    data, step = table("csv", "n: int64", n=[1, None]), fl.Impute(2.5)
    assert column(data.map(step, "n", into="m").select("m"), "m") == [1, 2.5]
    for unfilled in (data.map(step, "n", into="m"), data.map(fl.Cast("float32"), "n").map(step, "n"), data):
        assert "(line 3), 'n'" in str(until_error(unfilled)[1])


def test_records_that_cannot_be_filled_are_named():
    large = fl.from_arrays({"n": [1, 2**53 + 1]}).map(fl.Impute(0.5), "n")
    assert str(until_error(large)[1]).startswith("row 1, 'n': expected float64, found 9007199254740993")
    uneven = fl.from_arrays({"x": [[1.0, 2], [3.0]]}).map(fl.Impute([0, 0]), "x")
    assert str(until_error(uneven)[1]).startswith("row 1, 'x': expected a last axis of size 2, found 1")


@pytest.mark.parametrize(
    ("step", "values"),
    [
        (fl.Impute(0.1), np.float16([[NAN, 1], [np.inf, NAN]])),
        (fl.Impute([1, 2.5]), np.float32([[NAN, 1], [3, NAN]])),
        (fl.Impute(1e-300), np.float64(NAN)),
        (fl.Impute(2.5), np.int64([1, -(2**53)])),
        (fl.Impute(2.5), np.uint64([1, 2**63])),
        (fl.Impute(3), np.uint8([1, 2])),
        (fl.Impute("é"), np.array([b"", b"a"], object)),
    ],
)
def test_the_graph_fills_alike(tf, step, values):
    np.testing.assert_array_equal(
        tf.function(fl.to_graph(step))(tf.constant(values)).numpy(), step(values), strict=True
    )


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda ds: fl.Impute(None), "See also Impute.fit"),
        (lambda ds: fl.Impute([]), "a list of numbers"),
        (lambda ds: fl.Impute(["a"]), "a list of numbers"),
        (lambda ds: ds.map(fl.Impute(2.5), "small"), r"uint8 cannot hold the value of Impute\(2.5\).*schema="),
        (lambda ds: ds.map(fl.Impute(-1), "small"), "uint8 cannot hold"),
        (lambda ds: ds.map(fl.Impute(2**70), "n"), "int64 cannot hold"),
        (lambda ds: ds.map(fl.Impute(1e99), "x"), "float32 cannot hold"),
        (lambda ds: ds.map(fl.Impute("median"), "x"), "Pass a number, or use Impute.fit"),
        (lambda ds: ds.map(fl.Impute(0), "t"), "Pass a string"),
        (lambda ds: ds.map(fl.Impute(2.5), "n", "x"), "separately"),
        (lambda ds: ds.map(fl.Impute([0, 0]), "x"), "last axis has size 2"),
        (lambda ds: ds.batch(2).map(fl.Impute([0, 0]), "x"), "last axis has size 2"),
        (lambda ds: fl.Impute.fit(ds, "t"), r"Impute\('unknown'\)"),
        (lambda ds: fl.Impute.fit(ds, "x"), "no values in 'x'"),
        (lambda ds: fl.Impute.fit(ds, "pair"), "no values at position 1 in 'pair'"),
        (lambda ds: fl.Impute.fit(ds, "far"), "no median"),
        (lambda ds: fl.Impute.fit(ds.batch(2), "n"), "before shard"),
    ],
)
def test_mistakes(attempt, message):
    columns = {"t": ["a", "b"], "n": [1, 2], "small": np.uint8([1, 2]), "x": np.float32([NAN, NAN])}
    with pytest.raises(fl.PlanError, match=message):
        attempt(fl.from_arrays(columns | {"pair": np.float32([[1, NAN]] * 2), "far": [-math.inf, math.inf]}))
