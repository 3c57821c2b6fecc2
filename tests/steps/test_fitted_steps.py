from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import column, until_error

import feedline as fl


def test_text_labels_train_with_one_more_line(tf):
    Path("m.csv").write_text("x,label\n" + "1,pos\n-1,neg\n" * 32)
    data = fl.from_csv("m.csv").map(lambda x: [float(x)], "x", schema="float32[1]")
    data = data.map(fl.Lookup.fit(data, "label"), "label")
    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(2, "softmax", kernel_initializer="zeros")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(data.batch(8).to_tf(x="x", y="label"), verbose=0, shuffle=False)
    assert [data.batch(8).classes[i] for i in np.argmax(model(np.float32([[1], [-1]])), axis=1)] == ["pos", "neg"]


def test_lookup_equals_pandas():
    words = [["b", "é"], [], ["a", "b", "B"]]
    dataset = fl.from_arrays({"w": words})
    step, expected = fl.Lookup.fit(dataset, "w"), pd.Categorical([word for row in words for word in row])
    assert dataset.classes is None and dataset.map(step, "w").classes == list(expected.categories)
    assert [n for row in column(dataset.map(step, "w"), "w") for n in row] == expected.codes.tolist()
    assert (step("é".encode()), fl.Lookup([10, 20])(20), fl.Lookup(["a"], unknown=-1)("z")) == (3, 1, -1)


def test_an_unknown_label_is_named():
    error = until_error(fl.from_arrays({"w": [["cat"], ["cat", "Dog"]]}).map(fl.Lookup(["cat", "dog"]), "w"))[1]
    assert str(error).startswith("row 1, 'w': 'Dog' is not one of the classes") and "Did you mean 'dog'" in str(error)


def test_one_hot_equals_tensorflow(tf):
    for labels in ([2, 0, 1], [[0, 2], [], [1]]):
        dataset = fl.from_arrays({"y": labels})
        expected = [tf.one_hot(np.int64(label), 3).numpy().tolist() for label in labels]
        assert column(dataset.map(fl.OneHot.fit(dataset, "y"), "y"), "y") == expected
    for label in (-1, 3):
        assert "row 1, 'y': expected a number from 0 to 2" in str(
            until_error(fl.from_arrays({"y": [0, label]}).map(fl.OneHot(3), "y"))[1]
        )


def test_normalize_equals_numpy_at_any_chunk_size(chunk_rows):
    rng = np.random.default_rng(0)
    frames = [rng.normal([1e9, 0, 0.1], [1, 5, 0], (n % 7, 3)) for n in range(300)]
    dataset, flat = fl.from_arrays({"x": frames}), np.concatenate(frames)
    step = fl.Normalize.fit(dataset, "x")
    np.testing.assert_allclose([step.mean, step.std], [flat.mean(axis=0), [*flat.std(axis=0)[:2], 1]], rtol=1e-7)
    scaled = dataset.map(step, "x").batch(300, ragged=True)[0]["x"].values
    assert scaled.dtype == np.float32
    np.testing.assert_allclose([scaled.mean(axis=0), scaled.std(axis=0)], [[0, 0, 0], [1, 1, 0]], atol=1e-5)
    chunk_rows(5)
    assert fl.Normalize.fit(dataset, "x") == step
    assert fl.Normalize.fit(fl.from_arrays({"x": [[1], [3, 3, 1]]}), "x") == fl.Normalize(2, 1)
    assert fl.Normalize(128, 64)(np.uint8([0, 192])).tolist() == [-2, 1]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda ds: fl.Lookup({"a", "b"}), "in order"),
        (lambda ds: fl.Lookup(["a", "a"]), "twice"),
        (lambda ds: ds.map(fl.Lookup([1]), "t"), "labels like 1"),
        (lambda ds: ds.map(fl.OneHot(2), "t"), "Lookup"),
        (lambda ds: fl.Lookup.fit(ds.batch(2), "t"), "before shard"),
        (lambda ds: fl.Normalize(0, 0), "above 0"),
        (lambda ds: ds.map(fl.Normalize([0, 0], 1), "x"), "last axis has size 2"),
        (lambda ds: fl.Normalize.fit(ds, "x"), "row 1, 'x': cannot fit on the value nan"),
    ],
)
def test_mistakes(attempt, message):
    with pytest.raises((fl.PlanError, fl.DataError), match=message):
        attempt(fl.from_arrays({"t": ["a", "b"], "x": [0.5, np.nan]}))


def test_pooling_what_looks_like_features_warns():
    with pytest.warns(fl.FeedlineWarning, match="schema="):
        fl.Normalize.fit(fl.from_arrays({"x": [[1, 1000], [3, 3000]]}).map(abs, "x"), "x")
