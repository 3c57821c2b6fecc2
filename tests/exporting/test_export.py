import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import example, run_python
from serving_helpers import AUDIO, MEL, audio_dataset, audio_model, clip

import feedline as fl
from tests.steps.test_graph_steps import Clip, wav

pytestmark = pytest.mark.framework


@pytest.fixture(scope="module")
def exported(tf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    model, signatures = audio_model(tf), {"file": {"file_bytes": "path"}, "numbers": {"wave": "wave"}}
    signatures["text"] = {"audio": ("wave", fl.Base64(), fl.Raw("float32[?]"))}
    signatures["examples"] = {"examples": ("wave", fl.Example("wave: float32[?]"))}
    path = fl.export(
        model,
        folder / "m/1",
        audio_dataset(folder / "d"),
        x="mel",
        inputs={"audio_bytes": "wave"},
        signatures=signatures,
    )
    return model, path, fl.Predictor(folder / "m")


def test_each_kind_of_input_predicts_each_clip_as_if_alone(tf, exported):
    model, _, predictor = exported
    clips = [clip(4000), clip(6000), clip(4000, 1)]
    expected = [model(MEL(wave)[None])[0] for wave in clips]
    bodies = {
        None: {"audio_bytes": clips},
        "file": {"file_bytes": [wav(wave) for wave in clips]},
        "numbers": {"wave": clips},
        "text": {"audio": [base64.urlsafe_b64encode(wave).decode() for wave in clips]},
        "examples": {"examples": [example(tf, wave=wave.tolist()).SerializeToString() for wave in clips]},
    }
    for name, inputs in bodies.items():
        np.testing.assert_allclose(
            predictor.predict(fl.encode_request(inputs, signature_name=name))["predictions"], expected, atol=1e-4
        )
    np.testing.assert_allclose(
        predictor.predict(fl.encode_request(bodies[None], columnar=True))["outputs"], expected, atol=1e-4
    )


def test_it_runs_without_feedline(exported):
    model, path, _ = exported
    np.save("clips.npy", [clip(900), clip(900, 1)])
    done = run_python(f"""
        import sys, numpy as np
        sys.modules["feedline"] = None
        import tensorflow as tf
        model, (a, b) = tf.saved_model.load({path!r}), np.load("clips.npy")
        clips = tf.constant([a[:500].tobytes(), b.tobytes()])
        print(model.signatures["serving_default"](audio_bytes=clips)["scores"].numpy().tolist())
    """)
    np.testing.assert_allclose(
        json.loads(done.stdout), [model(MEL(w)[None])[0] for w in (clip(900)[:500], clip(900, 1))], atol=1e-4
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the audio is empty"),
        (np.float32([np.nan] * 900).tobytes(), "not finite"),
        (clip(99).tobytes(), "shorter than one window"),
        (wav(clip(900)), "found a WAV file"),
        (clip(900).tobytes()[:-1], "a multiple of 4"),
        (base64.b64encode(clip(900)), "base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_audio_names_instance_and_input(exported, content, message):
    with pytest.raises(fl.DataError, match=f"^instance 1, '(audio_bytes|wave)': .*{message}"):
        exported[2].predict(fl.encode_request({"audio_bytes": [clip(900).tobytes(), content]}))


def test_keys_classes_versions_and_what_is_left_out(tf, capsys):
    model, dataset = audio_model(tf), audio_dataset("d")
    os.makedirs("m/6")
    assert fl.export(model, "m", dataset, x="mel", inputs={"audio_bytes": "wave"}, keyed=True, classes=True) == "m/7"
    assert "left out map(add_noise, 'wave', seed=0)" in capsys.readouterr().err
    (row,) = fl.Predictor("m").predict(
        fl.encode_request({"audio_bytes": [clip(900)], "key": ["k"]}, f"{AUDIO}; key: text")
    )["predictions"]
    assert (row["key"], row["label"]) == ("k", "ab"[np.argmax(row["scores"])])
    with pytest.raises(fl.PlanError, match="exists"):
        fl.export(model, "m/7", dataset, x="mel", inputs={"audio_bytes": "wave"})


def table():
    return fl.from_arrays({"word": ["b", "a"], "tokens": [[1.0, 5], [3.0]]})


def test_several_inputs_with_lengths_and_masks(tf):
    dataset = table().map(fl.Lookup(["a", "b"]), "word").map(Clip(), "tokens").batch(2, pad=0, pad_to=4, mask=True)

    def model(x):
        return {"sum": tf.reduce_sum(x["t"], 1) + tf.cast(x["w"] * 10 + x["n"] * 100, tf.float32), "mask": x["m"]}

    x = {"t": "tokens", "w": "word", "n": "tokens_length", "m": "tokens_mask"}
    fl.export(model, "m", dataset, x, {"word": "word", "tokens": "tokens"})
    response = fl.Predictor("m").predict(
        {"instances": [{"word": "b", "tokens": [0.5, 9]}, {"word": "a", "tokens": [1]}]}
    )
    assert response["predictions"] == [
        {"mask": [True, True, False, False], "sum": 211.5},
        {"mask": [True, False, False, False], "sum": 101},
    ]


def test_what_cannot_be_served_is_refused_and_leaves_nothing(tf):
    def double(x):
        return x * 2

    def export(dataset, inputs=None):
        return fl.export(
            lambda x: tf.reduce_sum(x, 1), "m", dataset.batch(2, pad=0), "tokens", inputs or {"tokens": "tokens"}
        )

    with pytest.raises(fl.PlanError, match=r"map\(double, 'tokens'\) runs in Python"):
        export(table().map(double, "tokens"))
    with pytest.raises(fl.PlanError, match="disagree on 'tokens' for row 0"):
        export(table().map(double, "tokens", serve=lambda x: x * 3))
    with pytest.raises(fl.PlanError, match="calls Python"):
        export(table().map(double, "tokens", serve=lambda x: tf.numpy_function(double, [x], tf.float32)))
    with pytest.raises(fl.PlanError, match="needs 'tokens'"):
        export(table(), {"word": "word"})
    with pytest.raises(fl.PlanError, match="but in training 'tokens' is float32"):
        export(table(), {"t": ("tokens", fl.Raw("int16[?]"))})
    with pytest.raises(fl.PlanError, match="cannot name files"):
        fl.export(audio_model(tf), "m", audio_dataset("d"), "mel", {"file": "path"})
    assert not list(Path("m").glob("*")) and not list(Path("m").glob(".*"))
    export(table().map(double, "tokens", serve=double))
    assert fl.Predictor("m").predict({"instances": [[1, 2]]}) == {"predictions": [6]}


def test_a_model_that_looks_across_its_batch_is_noted(tf):
    data = fl.from_arrays({"x": np.float32([[1, 2], [3, 5]])}).batch(2)
    with pytest.warns(fl.FeedlineWarning, match="depends on the others"):
        path = fl.export(lambda x: x - tf.reduce_mean(x, 0), "m", data, "x", {"x": "x"})
    assert json.loads(Path(path, "assets.extra/feedline.json").read_text())["independent"] is False


def test_a_large_feature_does_not_hide_a_wrong_small_one(tf):
    data = fl.from_arrays({"x": np.float32([[1e6, 2]])}).map(lambda x: x + 1, "x", serve=lambda x: x + 2)
    with pytest.raises(fl.PlanError, match="disagree on 'x'"):
        fl.export(lambda x: x, "m", data.batch(1), "x", {"x": "x"})


def test_classes_are_never_those_of_a_feature(tf):
    data = fl.from_arrays({"kind": ["no", "yes"], "city": ["a", "b"]})
    data = data.map(fl.Lookup(["no", "yes"]), "kind").map(fl.Lookup(["a", "b"]), "city").batch(2)
    for classes, expected in [(True, "yes"), (["p", "q"], "q")]:
        fl.export(lambda x: tf.one_hot(x, 2), "m", data, "city", {"town": "city"}, classes=classes)
        predictor = fl.Predictor("m")
        assert predictor.predict({"instances": ["b"]})["predictions"][0]["label"] == expected
    with pytest.raises(fl.DataError, match="instance 0, 'town'"):
        predictor.predict({"instances": [{"b64": "//4="}]})


def test_requests_that_would_be_misread_or_swell_are_refused(exported):
    predictor = exported[2]
    cases = {
        "text": ({"audio": [base64.b64encode(wav(clip(900))).decode()]}, "found a WAV file"),
        "file": ({"file_bytes": [wav(clip(900), 40)]}, "'file_bytes': the sample rate is too low"),
        None: ({"audio_bytes": [clip(900)] * 70 + [clip(9)]}, "instance 70, 'audio_bytes': the audio is shorter"),
    }
    for name, (inputs, fact) in cases.items():
        with pytest.raises(fl.DataError, match=fact):
            predictor.predict(fl.encode_request(inputs, signature_name=name))
    with pytest.raises(fl.DataError, match="do not carry their dtype"):
        fl.encode_request({"audio_bytes": [np.zeros(9)]})
    with pytest.raises(fl.DataError, match="different numbers of instances"):
        fl.decode_request({"inputs": {"a": [1, 2], "b": 3}})


def test_records_that_training_skips_do_not_stop_an_export(tf):
    Path("m.csv").write_text("path\nabsent.wav\na.wav\n")
    Path("a.wav").write_bytes(wav(clip(900)))
    data = fl.from_csv("m.csv").map(fl.Audio(8000), "path", into="wave").shard(0, 1).skip_errors().batch(2, pad=0)
    for inputs in ({"audio_bytes": "wave"}, {"file_bytes": "path"}):
        fl.export(lambda x: tf.shape(x)[1] + tf.zeros(tf.shape(x)[:1], "int32"), "m", data, "wave", inputs)
    assert fl.Predictor("m").predict(fl.encode_request({"file_bytes": [wav(clip(50))]})) == {"predictions": [50]}


def test_half_precision_outputs_are_widened(tf):
    data = fl.from_arrays({"x": np.ones((2, 2), "f4")}).batch(2)
    folder = fl.export(lambda x: tf.cast(x, tf.bfloat16), "half", data, "x", {"x": "x"})
    assert fl.Predictor(folder).predict({"instances": [[0.5, 2]]}) == {"predictions": [[0.5, 2]]}
