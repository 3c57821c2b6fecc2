"""Which requests reach the model together, when some of them are bad."""

import asyncio
import contextlib
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.serving.batcher import Batcher
from feedline.serving.jobs import predict_job
from feedline.serving.metrics import Metrics

BAD_FOR_STEP, BAD_FOR_MODEL, HELD = 101, 102, 103


def checked(x):
    if x == BAD_FOR_STEP:
        raise ValueError("no good")
    return x


@pytest.fixture
def send():
    """A function that gives each request's predictions or error, and the batches that the model got for it."""
    batches, is_busy, may_go = [], threading.Event(), threading.Event()

    def double(x):
        if HELD in x:
            is_busy.set()
            may_go.wait()
        batches.append(x.tolist())
        if BAD_FOR_MODEL in x:
            raise fl.DataError("unlucky", place="instance 0")  # Which misleads, in a shared batch.
        return x * 2

    data = fl.from_arrays({"x": np.float32([1, 2])}).map(checked, "x")
    model = fl.Predictor.of(double, data, "x", {"x": "x"})._model

    async def together(batcher, jobs):
        """The others gather while the model is busy with a first one."""
        is_busy.clear()
        may_go.clear()
        first = asyncio.ensure_future(batcher.run(predict_job(model, {"instances": [HELD]})))
        await asyncio.to_thread(is_busy.wait)
        tasks = asyncio.gather(*map(batcher.run, jobs), return_exceptions=True)
        await asyncio.sleep(0)
        may_go.set()
        await first
        return await tasks

    def run(requests):
        batches.clear()
        jobs = [predict_job(model, {"instances": values}) for values in requests]
        with contextlib.closing(Batcher(999, 1 << 20, Metrics(int, int, list))) as batcher:
            outcomes = zip(jobs, asyncio.run(together(batcher, jobs)), strict=True)
        return [each if isinstance(each, Exception) else job.respond(each)["predictions"] for job, each in outcomes]

    return run, batches


def test_the_others_stay_in_one_batch(send):
    run, batches = send
    answers = run([[1, 2], [3], [4, BAD_FOR_STEP], [5], [BAD_FOR_STEP], [6, 7]])
    assert [answers.pop(4).place, answers.pop(2).place] == ["instance 0", "instance 1"]
    assert answers == [[2, 4], [6], [10], [12, 14]]
    assert batches == [[HELD], [1, 2, 3, 5, 6, 7]]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_each_request_gets_what_it_gets_alone(send, share):
    run, rng = send[0], np.random.default_rng(0)
    for _ in range(3):
        values = np.where(rng.random(60) < share, rng.choice([BAD_FOR_STEP, BAD_FOR_MODEL], 60), np.arange(60))
        requests = [part.tolist() for part in np.split(values, np.unique(rng.integers(1, 60, 30)))]
        assert list(map(repr, run(requests))) == [repr(run([each])[0]) for each in requests]
