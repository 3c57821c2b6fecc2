"""What people who come from tf.data write first."""

import numpy as np
import pytest
from helpers import numbers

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
        (lambda data: data.cache(""), r"use cache\(\)"),
        (lambda data: fl.from_csv("*.csv"), "concat"),
        (lambda data: fl.export(len, data, "served", "n", {"n": "n"}), "folder before the dataset"),
    ],
)
def test_a_habit_gets_its_remedy(attempt, remedy):
    with pytest.raises((AttributeError, fl.PlanError), match=remedy):
        attempt(numbers(3))


def test_a_step_in_a_graph_points_to_to_graph(tf):
    with pytest.raises(Exception, match=r"use to_graph\(Raw"):
        tf.data.Dataset.from_tensors(b"abcd").map(fl.Raw("int32"))


def test_unscaled_audio_in_a_request_warns():
    with pytest.warns(fl.FeedlineWarning, match="32768"):
        fl.encode_request({"audio_bytes": [np.ones(4, "int16")]}, "audio_bytes: float32[?]")
