"""The steps for tables together, from a file to a served model."""

from pathlib import Path

import numpy as np
import pytest
from helpers import plain, rows

import feedline as fl

COMPLETE = "city,rooms,area\nOslo,2,50.5\nRome,3,70.5\nRome,5,90.5\nBern,1,20.5\n"
WITH_GAPS = COMPLETE + ",,33.5\nOslo,,\n"


def features(text):
    Path("flats.csv").write_text(text)
    data = fl.from_csv("flats.csv")
    for name, step in fl.Impute.fit(data, "rooms", "area").items():
        data = data.map(step, name)
    data = data.map(fl.Impute("unknown"), "city").map(fl.Hash(97), "city")
    data = data.map(fl.Stack(), "city", "rooms", "area", into="x")
    scale = fl.Normalize.fit(data, "x")
    return data.map(scale, "x").select("x"), scale


@pytest.mark.parametrize("text", [COMPLETE, WITH_GAPS], ids=["complete", "with gaps"])
def test_a_graph_gives_the_same_batches(tf, text):
    data, scale = features(text)
    for batches in (data.batch(4), data.batch(4).map(scale.inverse(), "x")):
        found = [batch["x"] for batch in batches.to_tf(graph=True).as_numpy_iterator()]
        np.testing.assert_allclose(np.concatenate(found), [x for batch in rows(batches) for x in batch["x"]], 1e-6)


@pytest.mark.parametrize("text", [COMPLETE, WITH_GAPS], ids=["complete", "with gaps"])
def test_a_request_is_filled_like_the_training_data(tf, text):
    data, scale = features(text)
    inputs = {name: name for name in ("city", "rooms", "area")}
    folder = fl.export(fl.to_graph(scale.inverse()), "served", data.batch(2), x="x", inputs=inputs)
    request = {"city": tf.constant(["Oslo", ""]), "rooms": np.int64([4, 1]), "area": np.float32([np.nan, 10])}
    (found,) = tf.saved_model.load(folder).signatures["serving_default"](**request).values()
    oslo, unknown = plain(tf.keras.layers.Hashing(97)(["Oslo", "unknown"]).numpy())
    area = np.nanmedian(np.genfromtxt("flats.csv", delimiter=",", skip_header=1)[:, 2])
    np.testing.assert_allclose(found, [[oslo, 4, area], [unknown, 1, 10]], atol=1e-4)


def test_null_in_a_request_is_a_missing_cell(tf):
    data = (
        fl.from_arrays({"n": np.int32([1, 2]), "word": ["a", "b"]}).map(fl.Impute(7), "n").map(fl.Impute("z"), "word")
    )
    fl.export(lambda x: x, "served", data, x={"n": "n", "word": "word"}, inputs={"n": "n", "word": "word"})
    answer = fl.Predictor("served").predict({"instances": [{"n": None, "word": None}, {"n": 3, "word": "c"}]})
    assert answer == {"predictions": [{"n": 7, "word": "z"}, {"n": 3, "word": "c"}]}


def test_null_is_refused_if_the_model_also_gets_the_column_as_it_was(tf):
    data = fl.from_arrays({"n": [1, 2]}).map(fl.Impute(2.5), "n", into="y")
    predictor = fl.Predictor(fl.export(lambda x: x, "served", data, x={"n": "n", "y": "y"}, inputs={"n": "n"}))
    with pytest.raises(fl.DataError, match="found null"):
        predictor.predict({"instances": [{"n": None}]})


def test_fit_on_a_wide_table():
    data = fl.from_arrays({f"c{number}": [1, None, 3] for number in range(1000)})
    assert {step.value for step in fl.Impute.fit(data, list(data.schema)).values()} == {2}


def test_hash_refuses_paths_which_differ_between_machines():
    with pytest.raises(fl.PlanError, match="declare it as text"):
        fl.from_arrays({"file": ["a.png"]}).map(fl.Hash(9), "file")


def test_a_step_for_each_of_many_columns():
    data = fl.from_arrays({f"c{number}": [1.0, None, 3.0] for number in range(60)})
    for step in (fl.Impute, fl.Normalize):
        fitted = step.fit(data, list(data.schema))
        for name, own in fitted.items():
            data = data.map(own, name)
    assert data.map(fl.Stack(), *data.schema, into="x").batch(3).map(fl.Cast("float64"), "x")[0]["x"][1].sum() == 0
    for mistake, message in [
        (lambda: data.map(fitted), "Loop over it"),
        (lambda: data.map(fl.Stack(), "c0", "c1"), "Name it with into="),
        (lambda: data.map(fl.Stack(), ["c0", "c1"], into="x"), "one by one"),
    ]:
        with pytest.raises(fl.PlanError, match=message):
            mistake()


def test_an_export_needs_no_record_that_has_all_its_cells(tf):
    Path("sparse.csv").write_text("a,b\n" + "1.5,\n" * 100 + ",2.5\n")
    data = fl.from_csv("sparse.csv").map(fl.Impute(0), "a", "b").map(fl.Stack(), "a", "b", into="x")
    fl.export(lambda x: x, "served", data, x="x", inputs={"a": "a", "b": "b"})
    assert fl.Predictor("served").predict(fl.encode_request({"a": [np.nan], "b": [3]})) == {"predictions": [[0, 3]]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [[1], [1, 2]], "b": [[1], [3]]}, "expected the shape of the first column"),
        ({"a": [0.5, 1], "b": [2**53, 2**53 + 1]}, "a whole number that it cannot hold"),
        ({"a": [0.5, 1], "b": [-(2**63), 2**63 - 1]}, "a whole number that it cannot hold"),
    ],
)
def test_a_graph_refuses_what_does_not_stack(tf, columns, message):
    records = iter(fl.from_arrays(columns).map(fl.Stack(), "a", "b", into="x").select("x").to_tf(graph=True))
    assert next(records)["x"].shape[-1] == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        next(records)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda ds: ds.map(fl.Stack(), "n", "when", into="x"),
        lambda ds: ds.map(fl.Hash(9), "when"),
        lambda ds: ds.map(fl.Impute(0), "when"),
        lambda ds: ds.map(fl.Lookup([1]), "when"),
        lambda ds: ds.map(fl.Normalize(0, 1), "when"),
        lambda ds: ds.map(fl.Normalize(0, 1).inverse(), "when"),
        lambda ds: fl.Impute.fit(ds, "when"),
        lambda ds: fl.Lookup.fit(ds, "n", "when"),
        lambda ds: fl.Normalize.fit(ds, "when"),
    ],
)
def test_times_must_be_cast_first(attempt):
    data = fl.from_arrays({"n": [1], "when": np.array([1], "datetime64[us]")})
    with pytest.raises(fl.PlanError, match=r'datetime\. Cast\("int64"\)'):
        attempt(data)
    attempt(data.map(fl.Cast("int64"), "when"))
