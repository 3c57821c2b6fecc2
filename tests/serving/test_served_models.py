"""Models that mix their instances, answer for each frame, hold resources, or can be trained through a signature."""

import json
from pathlib import Path

import numpy as np
import pytest
from serving_helpers import MEL, clip, serving

import feedline as fl


def is_independent(folder):
    return json.loads(Path(folder, "assets.extra/feedline.json").read_text())["independent"]


def floats(tf, value):
    return tf.cast(value, tf.float32)


MIXING = {
    "integers": lambda tf, x: floats(tf, x["n"] - tf.reduce_min(x["n"])),
    "strings": lambda tf, x: floats(tf, tf.unique(x["word"]).idx),
    "truth values": lambda tf, x: x["x"] * floats(tf, tf.reduce_any(x["flag"])),
    "earlier instances": lambda tf, x: tf.cumsum(x["x"]),
    "slightly": lambda tf, x: x["x"] + floats(tf, tf.reduce_max(x["n"])) / 200,
    "within a group": lambda tf, x: tf.gather(tf.math.unsorted_segment_mean(x["x"], x["n"], 4), x["n"]),
}


@pytest.mark.parametrize("through", MIXING)
def test_a_model_that_mixes_instances_is_found(tf, through):
    """The records are all alike, so they alone would not show it."""
    data = fl.from_arrays({"x": [1.0] * 2, "n": [3] * 2, "word": ["a"] * 2, "flag": [False] * 2}).batch(2)
    names = {name: name for name in data.schema}
    with pytest.warns(fl.FeedlineWarning, match="depends on the others"):
        assert not is_independent(fl.export(lambda x: MIXING[through](tf, x), "m", data, names, names))


def test_ids_at_the_ends_of_a_table_are_no_sign_of_mixing(tf):
    data = fl.from_arrays({"ids": [[0, 2], [1], [2, 2, 0]]}).batch(2, ragged=True)
    table = tf.constant([1.0, 10.0, 100.0])
    folder = fl.export(lambda ids: tf.reduce_sum(tf.gather(table, ids), 1), "m", data, "ids", {"ids": "ids"})
    assert is_independent(folder)
    assert fl.Predictor(folder).predict({"instances": [[0, 1], [2]]}) == {"predictions": [11, 100]}


def test_outputs_for_each_frame_are_padded_with_their_lengths(tf):
    clips = [clip(900), clip(500, 1), clip(900, 2)]
    data = fl.from_arrays({"wave": clips}).map(MEL, "wave").batch(2, pad=0)
    folder = fl.export(lambda mel: mel[:, :, :2], "m", data, "wave", {"audio_bytes": "wave"}, classes=["a", "b"])
    expected = [MEL(wave)[:, :2] for wave in clips]
    outputs = tf.saved_model.load(folder).signatures["serving_default"](
        audio_bytes=tf.constant([wave.tobytes() for wave in clips])
    )
    assert outputs["scores_length"].numpy().tolist() == outputs["label_length"].numpy().tolist() == [8, 4, 8]
    padded = [np.pad(frames, [(0, 8 - len(frames)), (0, 0)]) for frames in expected]
    np.testing.assert_allclose(outputs["scores"], padded, atol=1e-3)

    predictor = fl.Predictor(folder)
    rows = predictor.predict(fl.encode_request({"audio_bytes": clips}))["predictions"]
    columns = predictor.predict(fl.encode_request({"audio_bytes": clips}, columnar=True))["outputs"]
    assert columns == {name: [row[name] for row in rows] for name in ("label", "scores")}
    for row, frames in zip(rows, expected, strict=True):
        np.testing.assert_allclose(row["scores"], frames, atol=1e-3)
        assert row["label"] == ["ab"[best] for best in frames.argmax(1)]


def test_outputs_that_vary_in_several_axes(tf):
    data = fl.from_arrays({"x": [[1.0], [1.0, 2.0]]})
    folder = fl.export(lambda x: x[:, None] >= x[..., None], "m", data, "x", {"x_bytes": "x"})
    body = fl.encode_request({"x_bytes": [np.float32([1, 2]), np.float32([3])]}, columnar=True)
    assert fl.Predictor(folder).predict(body) == {"outputs": [[[True, True], [False, True]], [[True]]]}
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    assert signature(x_bytes=tf.constant([bytes(8), bytes(4)]))["scores_shape"].numpy().tolist() == [[2, 2], [1, 1]]


def table_from_file(tf):
    Path("words.txt").write_text("a\nb\n")
    index = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer("words.txt", tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
    return tf.lookup.StaticHashTable(words, -1)


def in_closure(tf):
    table = table_from_file(tf)
    return lambda word: table.lookup(word)


def mutable(tf):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["a", "b"], tf.constant([0, 1], tf.int64))
    return lambda word: table.lookup(word)


def made_in_the_call(tf):
    def model(word):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [0, 1]), -1).lookup(word)

    return model


def in_layer(tf):
    class Words(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = table_from_file(tf)

        def call(self, word):
            return self.table.lookup(word)

    return Words()


def behind_function(tf):
    layer = tf.keras.layers.StringLookup(vocabulary=["a", "b"])
    return lambda word: layer(word) - 1


def reloaded(tf):
    inner = tf.Module()
    inner.table, inner.scale = table_from_file(tf), tf.Variable(1, dtype=tf.int64)
    inner.serve = tf.function(lambda word: inner.table.lookup(word) * inner.scale, [tf.TensorSpec([None], tf.string)])
    tf.saved_model.save(inner, "inner")
    word = tf.keras.Input((), dtype="string")
    return tf.keras.Model(word, tf.keras.layers.TFSMLayer("inner")(word))


@pytest.mark.parametrize("make", [in_closure, mutable, made_in_the_call, in_layer, behind_function, reloaded])
def test_tables_go_with_the_model(tf, make):
    fl.export(make(tf), "m", fl.from_arrays({"word": ["a", "b"]}), "word", {"word": "word"})
    for path in Path().glob("**/words.txt"):
        if path.parts[0] != "m":
            path.unlink()
    assert fl.Predictor("m").predict({"instances": ["b", "a", "c"]}) == {"predictions": [1, 0, -1]}


def test_a_keras_model_inside_a_tfsm_layer(tf):
    layers, x = tf.keras.layers, np.float32([[1, 2], [3, 5]])
    inner = tf.keras.Sequential([layers.Input([2]), layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5)])
    inner.export("inner")
    model = tf.keras.Sequential([layers.Input([2]), layers.TFSMLayer("inner"), layers.Dense(1)])
    for each in (model, lambda x: model(x)):
        fl.export(each, "m", fl.from_arrays({"x": x}), "x", {"x": "x"})
        np.testing.assert_allclose(fl.Predictor("m").predict({"instances": x})["predictions"], model(x), 1e-4)


def test_only_signatures_that_change_nothing_are_warmed(tf):
    module, specs = tf.Module(), [tf.TensorSpec([None], tf.float32)]
    module.weight, module.seen = tf.Variable(2.0), tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0)

    def train(x):
        return {"weight": tf.function(lambda: module.weight.assign_sub(1 + tf.reduce_sum(x)))()}

    def remember(x):
        module.seen.insert(tf.cast(x, tf.int64), x + 100)
        return {"x": x}

    def predict(x):
        return {"y": x * module.weight + module.seen.lookup(tf.constant(0, tf.int64))}

    functions = {"train": train, "predict_and_remember": remember, "serving_default": predict}
    tf.saved_model.save(module, "m/1", {name: tf.function(each, specs) for name, each in functions.items()})
    with serving("m") as server:
        assert server.ask(":predict", {"instances": [1]}) == (200, {"predictions": [2]})
        assert server.ask(":predict", {"inputs": [0], "signature_name": "train"}) == (200, {"outputs": 1})
    model = fl.Predictor("m")._model
    assert not model.signature(None).uses_any(model._changing_ops)
