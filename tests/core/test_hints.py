"""What people who come from tf.data write first."""

import numpy as np
import pytest
from helpers import numbers, rows

import feedline as fl


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda data: data.prefetch(2), "Leave it out"),
        (lambda data: data.padded_batch(2), r"batch\(n, pad=0\)"),
        (lambda data: data.shufle(), "Did you mean 'shuffle'"),
        (lambda data: data.map(len, -1), "leave out AUTOTUNE"),
        (lambda data: data.map(lambda x, y: x), "Name the columns"),
        (lambda data: data.shard(4, 0), r"shard\(0, 4\)"),
        (lambda data: data.repeat(-1), r"use repeat\(\)"),
        (lambda data: data.take(-1), "leave take out"),
        (lambda data: data.map(abs, "n", into="y").map(lambda n, y: (n, y), "n", "y"), "{'n': ..., 'y': ...}"),
        (lambda data: np.array(data), "to_keras"),
        (lambda data: fl.from_tfrecord("a", "GZIP"), "found by content"),
        (lambda data: fl.from_arrays(([1], [2])), "Name them"),
        (lambda data: data.cache(""), r"use cache\(\)"),
        pytest.param(
            lambda data: fl.export(len, data, "served", "n", {"n": "n"}),
            "folder before the dataset",
            marks=pytest.mark.framework,
        ),
    ],
)
def test_a_habit_gets_its_remedy(attempt, remedy):
    with pytest.raises((AttributeError, fl.PlanError), match=remedy):
        attempt(numbers(3))


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda data: data.shuffle(1000, seed=1), "takes no buffer"),
        (lambda data: data.shuffle(buffer_size=1000), "takes no buffer"),
        (lambda data: data.shuffle(windw=2), "Did you mean 'window'"),
        (lambda data: data.batch(2, drop_remainder=True), "Use drop_last="),
        (lambda data: data.batch(2, paad=0), "Did you mean 'pad'"),
        (lambda data: data.map(abs, "n", num_parallel_calls=2), "Leave it out"),
        (lambda data: fl.from_tfrecord("a", compression_type="GZIP"), "found by content"),
    ],
)
def test_an_argument_that_does_not_fit_gets_its_remedy(attempt, remedy):
    with pytest.raises(TypeError, match=remedy):
        attempt(numbers(3))


def test_one_clip_without_its_list():
    with pytest.raises(fl.DataError, match="in a list"):
        fl.encode_request({"x": np.ones(3, "f4")}, "x: float32[?]")


def test_a_step_in_a_graph_points_to_to_graph(tf):
    with pytest.raises(Exception, match=r"use to_graph\(Raw"):
        tf.data.Dataset.from_tensors(b"abcd").map(fl.Raw("int32"))


def test_a_type_error_from_within_gets_no_remedy():
    class Seed:
        def __index__(self):
            raise TypeError("mine")

    with pytest.raises(TypeError, match=r"^mine$"):
        numbers(3).shuffle(Seed())


def test_a_tuple_that_is_not_the_columns_is_an_array():
    data = numbers(1).map(lambda n: (n, n + 1), "n", into="y").map(lambda n, y: (n, y[1]), "n", "y", into="z")
    assert rows(data) == [{"n": 0, "y": [0, 1], "z": [0, 1]}]


def test_mistakes_with_tensorflow(tf):
    with pytest.raises(fl.PlanError, match=r"FixedLenFeature.* is 'int64\[3\]'"):
        fl.Schema({"x": tf.io.VarLenFeature(tf.int64)})
    names = tf.data.Dataset.from_tensors("clips/café 1.wav")
    for step, name in [
        (fl.Audio(16_000), "café 1.wav"),
        (fl.Raw("float32[?]"), "fl/0.bin"),
        (fl.Layout("x: int16[*]"), "./00.bin"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="read_file first"):
            fl.to_graph(step)(name)
    assert bytes(fl.to_graph(fl.Raw("uint8[?]"))("fl/0.bin").numpy()) == b"fl/0.bin"
    with pytest.raises(fl.PlanError, match="before batch"):
        names.batch(2).map(fl.to_graph(fl.Raw("int32")))


def test_an_estimator_needs_an_old_tensorflow(tf):
    with pytest.raises(fl.PlanError, match=r"2\.15"):
        fl.from_arrays({"x": [1]}).serving_input_fn("x", {"x": "x"})


def test_mistakes_with_keras(tf):
    data = fl.from_arrays({"x": np.ones((4, 1), "f4"), "label": [0, 1, 1, 1], "name": list("abbb")})
    model = tf.keras.Sequential([tf.keras.layers.Dense(1)])
    model.compile("sgd", lambda y, guess: 1 + 0 * guess[:, 0])
    with pytest.raises(AttributeError, match="to_keras"):
        model.fit(data.batch(2))
    with pytest.raises(fl.PlanError, match="Lookup"):
        data.batch(2).to_keras("x", "name")
    with pytest.warns(fl.FeedlineWarning, match="Lookup"):
        data.batch(2).to_tf("x", "name")
    for name, value in {"class_weight": {0: 5, 1: 1}, "sample_weight": np.ones(4), "y": np.ones(4)}.items():
        with pytest.raises(fl.PlanError, match=f"would ignore {name}="):
            model.fit(data.batch(2).to_keras("x", "label"), **{name: value})
    weighed = data.map(lambda n: float({0: 5, 1: 1}[n]), "label", into="weight").batch(4)
    assert model.fit(weighed.to_keras("x", "label", weight="weight"), verbose=0).history["loss"] == [2]


def test_unscaled_audio_in_a_request_warns():
    with pytest.warns(fl.FeedlineWarning, match="32768"):
        fl.encode_request({"audio_bytes": [np.ones(4, "int16")]}, "audio_bytes: float32[?]")
