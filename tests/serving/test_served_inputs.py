"""Requests that lack a value, or carry raw values of another dtype."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import example, plain
from serving_helpers import AUDIO, clip

import feedline as fl

NAN = float("nan")


def answers(predictor, *instances, **options):
    return predictor.predict({"instances": list(instances)}, **options)["predictions"]


def test_a_missing_value_gets_the_default_of_training(tf):
    Path("t.csv").write_text("a,n,word,b\n,,,1\nNaN,NaN, ,1\n5,5,x,1\n")
    data = fl.from_csv("t.csv", schema="a: float32 = 2; n: int64 = 3; word: text = none; b: float32")
    data = data.map(fl.Normalize(0, 2), "a").map(fl.Lookup(["x", "none"]), "word").batch(3)
    default = {"a": 1, "n": 3, "word": 1, "b": 1}
    assert {name: values[:2] for name, values in plain(data[0]).items()} == {k: [v, v] for k, v in default.items()}
    names = {name: name for name in default}
    raw = {"a_bytes": "a", "n": "n", "word": "word", "b": "b"}
    folder = fl.export(lambda x: x, "m", data, names, names, signatures={"raw": raw})
    predictor = fl.Predictor(folder)
    lacking = [{}, {"a": None, "n": None, "word": None}, {"a": NAN, "n": NAN}, {"a": "", "n": "", "word": ""}]
    assert answers(predictor, *(each | {"b": 1} for each in lacking)) == [default] * 4
    nan = {"b64": base64.b64encode(np.float32(NAN)).decode()}
    assert answers(predictor, {"b": 1}, {"b": 1, "a_bytes": nan}, signature_name="raw") == [default] * 2
    outputs = predictor.predict({"inputs": {"b": [1, 1], "a": [None, 8]}})["outputs"]
    assert outputs == {"a": [1, 4], "b": [1, 1], "n": [3, 3], "word": [1, 1]}
    for body, fact in [
        ({"instances": [{"a": 1}]}, "'b': the input is missing"),
        ({"instances": [{"b": None}]}, "found null"),
        ({"inputs": {"b": [1], "words": ["x"]}}, "Did you mean 'word'"),
    ]:
        with pytest.raises(fl.DataError, match=f"(?s){fact}"):
            predictor.predict(body)
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    outputs = signature(a=tf.constant([NAN]), n=tf.constant([3], tf.int64), word=tf.constant([""]), b=tf.ones(1))
    assert {name: value.numpy().item() for name, value in outputs.items()} == default


def test_what_training_kept_is_kept(tf):
    fl.write_tfrecord("t.tfrecord", [{"a": 1.0, "t": "x"}] * 20 + [{"a": NAN, "t": ""}], "a: float32; t: text")
    data = fl.from_tfrecord("t.tfrecord", schema="a: float32 = 2; t: text = none")
    names = {"a": "a", "t": "t"}
    predictor = fl.Predictor(fl.export(lambda x: x, "m", data, names, names))
    assert json.dumps(answers(predictor, {"a": NAN, "t": ""}, {})) == '[{"a": NaN, "t": ""}, {"a": 2.0, "t": "none"}]'


def test_defaults_of_arrays_and_of_named_decoders(tf):
    data = fl.from_arrays({"box": [[1.0, 2.0], None], "a": [1.0, None]}, "box: float32[2] = 7; a: float32 = 2")
    assert answers(fl.Predictor(fl.export(lambda x: x, "m", data, "box", {"box": "box"})), None, [1, 2]) == [
        [7, 7],
        [1, 2],
    ]
    with pytest.warns(fl.FeedlineWarning, match="= 0, but in training 'a' is float32 = 2"):
        fl.export(lambda x: x, "m", data, "a", {"examples": ("a", fl.Example("a: float32 = 0"))})
    body = fl.encode_request({"examples": [example(tf, a=[NAN]).SerializeToString()]})
    assert fl.Predictor("m").predict(body) == {"predictions": [2]}


def test_defaults_without_a_model():
    schema = "a: float32 = 2; n: int64 = 3"
    body = {"instances": [{}, {"a": None, "n": None}, {"a": NAN, "n": NAN}, {"a": "", "n": ""}, {"a": 1, "n": 1}]}
    assert plain(fl.decode_request(body, schema)) == {"a": [2, 2, 2, 2, 1], "n": [3, 3, 3, 3, 1]}
    assert json.loads(fl.encode_request({"a": [None], "n": [1]}, schema)) == {"instances": [{"a": 2, "n": 1}]}


def signals():
    rng = np.random.default_rng(0)
    tone = np.sin(np.arange(4000) * np.pi / 8)
    yield from (clip(900), clip(16), tone, rng.uniform(-1, 1, 60), rng.normal(0, 1e-3, 16000), np.full(400, 0.1))
    yield from (np.ones(400), rng.normal(0, 3000, 500).astype("f4"), np.concatenate([np.zeros(7000), clip(1000)]))


def body_of(values):
    return fl.encode_request({"audio_bytes": [clip(900).tobytes(), values.tobytes()]})


@pytest.fixture(scope="module")
def loudest(tf, tmp_path_factory):
    data = fl.from_arrays({"wave": [clip(900), clip(700)]})
    signatures = {"text": {"audio": ("wave", fl.Base64(), fl.Raw("float32[?]"))}}
    folder, inputs = tmp_path_factory.mktemp("loudest"), {"audio_bytes": "wave"}
    return fl.Predictor(fl.export(lambda x: tf.reduce_max(x, 1), folder, data, "wave", inputs, signatures=signatures))


def test_float64_is_not_taken_for_float32(tf, loudest):
    in_graph = fl.to_graph(fl.Raw("float32[?]"))
    for signal in signals():
        wide = signal.astype("f8")
        with pytest.raises(fl.DataError, match=r"^instance 1, 'audio_bytes': .*look like float64"):
            loudest.predict(body_of(wide))
        with pytest.raises(fl.DataError, match="look like float64"):
            answers(loudest, base64.b64encode(wide).decode(), signature_name="text")
        with pytest.raises(tf.errors.InvalidArgumentError, match="look like float64"):
            in_graph(wide.tobytes())
    with pytest.raises(fl.DataError, match="look like int16"):
        loudest.predict(body_of(np.int16(clip(900) * 9999)))


def test_float64_is_found_without_a_model():
    for signal in signals():
        with pytest.raises(fl.DataError, match=r"^instance 1, 'audio_bytes': .*look like float64"):
            fl.decode_request(body_of(signal.astype("f8")), AUDIO)
        with pytest.warns(fl.FeedlineWarning, match="look like float64"):
            fl.Raw("float32[?]")(signal.astype("f8").tobytes())


def test_real_float32_is_never_refused(loudest):
    one_channel = np.column_stack([np.zeros(450), clip(450)]).ravel()
    decay = np.exp(-np.arange(200) / 2)
    for signal in (*signals(), one_channel, decay, np.zeros(900), np.arange(900) % 2, np.arange(900), np.ones(1)):
        narrow = signal.astype("f4")
        assert np.float32(loudest.predict(body_of(narrow))["predictions"][1]) == narrow.max()
        np.testing.assert_array_equal(fl.decode_request(body_of(narrow), AUDIO)["audio_bytes"][1], narrow)


def test_int64_is_not_taken_for_int32_unless_training_looks_alike(tf):
    def predictor(ids):
        data = fl.from_arrays({"ids": [ids]}, "ids: int32[?]")
        return fl.Predictor(fl.export(lambda x: tf.reduce_sum(x, 1), "m", data, "ids", {"ids_bytes": "ids"}))

    body = fl.encode_request({"ids_bytes": [np.int64([5, 9, 2, 7]).tobytes()]})
    with pytest.raises(fl.DataError, match="look like int64"):
        predictor([3, 4, 5]).predict(body)
    assert predictor([3, 0] * 4).predict(body) == {"predictions": [23]}
