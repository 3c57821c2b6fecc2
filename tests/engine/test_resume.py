import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import column, numbers, plain, run_python

import feedline as fl


def state_after(dataset, steps, epoch=0):
    with dataset.iterate(epoch=epoch) as iterator:
        for _ in range(steps):
            next(iterator)
        return iterator.state()


def test_resuming_an_indexed_dataset_reads_nothing_before_its_position():
    calls = []
    data = numbers(1000).map(lambda n: calls.append(n) or n, "n", schema="int64").shuffle(0).repeat(10**9).batch(4)
    state = state_after(data, 0) | {"step": 250 * 10**9 - 2}
    calls.clear()
    assert len(list(data.iterate(state=state))) == 2 and len(calls) == 8
    assert len(json.dumps(state)) < 300


def test_step_counts_on_into_later_epochs():
    data = numbers(10).shuffle(0).batch(3)
    assert [batch["n"].tolist() for batch in data.iterate(step=9)] == column(data, epoch=2)[1:]


def test_a_state_survives_another_process_and_a_move_of_the_data():
    Path("a").mkdir()
    Path("a/m.csv").write_text("path,n\n" + "".join(f"{n}.wav,{n}\n" for n in range(9)))
    code = """
        import json, os, feedline as fl
        data = fl.from_csv(os.environ["MANIFEST"]).map(lambda n: n + 1, "n").shuffle(3)
        iterator = data.iterate(state=json.loads(os.environ["STATE"]))
        print(next(iterator)["n"], json.dumps(iterator.state()))
    """
    first, state = run_python(code, MANIFEST="a/m.csv", STATE="null").stdout.split(" ", 1)
    shutil.copytree("a", "b")
    second = run_python(code, MANIFEST="b/m.csv", STATE=state).stdout.split()[0]
    assert [int(first) - 1, int(second) - 1] == column(numbers(9).shuffle(3))[:2]


def test_a_state_from_other_data_or_another_plan_is_refused():
    def plan(source, seed=0, size=2, function=lambda n: n + 1):
        return source.map(function, "n").shuffle(seed).batch(size)

    state = state_after(plan(numbers(10)), 1)
    others = [
        (plan(numbers(11)), "other data"),
        (plan(fl.from_arrays({"n": np.arange(10)[::-1]})), "other data"),
        (plan(numbers(10), seed=1), "another pipeline"),
        (plan(numbers(10), size=3), "another pipeline"),
        (plan(numbers(10), function=lambda n: n + 2), "other functions"),
    ]
    for other, message in others:
        with pytest.raises(fl.PlanError, match=message):
            other.iterate(state=state)
    assert plain(list(others[-1][0].iterate(state=state | {"plan": None}))) == plain(list(others[-1][0]))[1:]


def test_a_rewritten_file_is_other_data():
    state = state_after(fl.from_tfrecord(fl.write_tfrecord("a", {"n": [1, 2, 3]})), 1)
    with pytest.raises(fl.PlanError, match="other data"):
        fl.from_tfrecord(fl.write_tfrecord("a", {"n": [3, 2, 1]})).iterate(state=state)


@pytest.mark.parametrize(
    "change", [{"version": 3}, {"step": -1}, {"step": "1"}, {"plan": "x"}, {"plan": {}}, {"step": 99}]
)
def test_a_damaged_state_is_refused(change):
    with pytest.raises(fl.PlanError, match="state"):
        numbers(5).iterate(state=state_after(numbers(5), 1) | change)


def test_the_state_after_an_error_points_at_the_bad_record():
    is_mended = []
    data = numbers(6).map(lambda n: 1 // (bool(is_mended) or int(n) - 3), "n", into="x")
    with pytest.raises(fl.DataError):
        list(iterator := data.iterate())
    is_mended.append(True)
    assert [row["n"] for row in data.iterate(state=iterator.state())] == [3, 4, 5]


def test_constants_callable_objects_and_generators_count_as_code():
    class Above:
        def __call__(self, n):
            return n > 3

    class Below:
        def __call__(self, n):
            return n < 7

    Below.__name__, stream = "Above", numbers(9).shuffle(window=1)
    pairs = [
        (stream.filter(lambda n: n in (0, 1), "n"), stream.filter(lambda n: n in (7, 8), "n")),
        (stream.filter(Above(), "n"), stream.filter(Below(), "n")),
        (fl.from_generator(lambda: [{"n": 1}]), fl.from_generator(lambda: [{"n": 2}])),
    ]
    for saved, other in pairs:
        with pytest.raises(fl.PlanError, match="other functions"):
            other.iterate(state=state_after(saved, 1))


def test_a_stream_refuses_a_step_beyond_its_end():
    stream = numbers(5).shuffle(window=1)
    assert list(stream.iterate(step=5)) == []
    with pytest.raises(fl.PlanError, match="pass epoch="):
        list(stream.iterate(step=6))


def test_the_function_in_a_frame_counts_as_code():
    pd.DataFrame({"a": [1.0]}).to_pickle("a.pkl")
    files = fl.from_files("a.pkl")
    state = files.map(fl.Frame(lambda frame: frame + 1), "path").iterate().state()
    assert column(files.map(fl.Frame(lambda frame: frame + 1), "path"), "path") == [[[2]]]
    files.map(fl.Frame(lambda frame: frame + 1), "path").iterate(state=state)
    with pytest.raises(fl.PlanError, match="state"):
        files.map(fl.Frame(lambda frame: frame + 2), "path").iterate(state=state)
