import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import column, numbers, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.dtypes import NUMBERS
from feedline.core.errors import RowError
from feedline.core.values import collect, conform


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (1, "int64"),
        (0.5, "float32"),
        (True, "bool"),
        (np.float64(0.1), "float64"),
        ([[1, 2.5]], "float32[?, ?]"),
        ([np.int16(1)], "int16[?]"),
        (np.zeros((2, 3), ">f8"), "float64[?, ?]"),
        ("é", "text"),
        (b"a\0", "bytes"),
        (["a", "b"], "text[?]"),
        (np.array(["a", "bc"]), "text[?]"),
    ],
)
def test_dtype_and_rank_are_inferred(value, kind):
    mapped = numbers(3).map(lambda n: value, "n")
    assert str(mapped.schema) == f"n: {kind}"
    assert column(mapped) == [value.tolist() if hasattr(value, "tolist") else value] * 3


def test_the_ways_to_name_inputs_and_outputs():
    dataset = (
        fl.from_arrays({"a": [1, 2], "b": np.ones((2, 3), np.uint8)})
        .map(lambda a, b: a + b.sum().item(), "a", "b", into="c")
        .map(lambda record: {**record, "a": str(record["c"])})
        .map(lambda record: len(record), into="d")
        .map(lambda c: {"e": c, "f": [c]}, "c", schema="f: float32[1]")
    )
    assert str(dataset.schema) == "a: text; b: uint8[3]; c: int64; d: int64; e: int64; f: float32[1]"
    assert rows(dataset)[1] == {"a": "5", "b": [1, 1, 1], "c": 5, "d": 3, "e": 5, "f": [5.0]}


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (1, 1.5, "expected int64, found float32"),
        (np.float32(1), np.float64(1), "expected float32, found float64"),
        (0.5, 2**24 + 1, "cannot hold"),
        (0.5, 1e300, "cannot hold"),
        (1, 2**63, "cannot hold"),
        ([1], 1, r"expected int64\[\?\], found int64"),
        ([[1]], [[1], [1, 2]], "differ in length"),
        ("a", b"a", "expected text, found bytes"),
        (1, None, "found None"),
        ({"a": 1}, {"b": 1}, "expected the columns"),
    ],
)
def test_later_results_are_checked(first, later, message):
    records, error = until_error(numbers(9).map(lambda n: first if n < 5 else later, "n"))
    assert len(records) == 5
    assert str(error).startswith("row 5")
    with pytest.raises(fl.DataError, match=message):
        raise error


def test_a_declared_type_converts_and_checks():
    halves = numbers(3).map(lambda n: np.full(2, n / 3), "n", schema="float32[2]")
    assert (halves[1]["n"].dtype, halves[1]["n"].tolist()) == (np.float32, [np.float32(1 / 3)] * 2)
    assert "expected int8, found 200" in str(until_error(numbers(3).map(lambda n: n * 100, "n", schema="int8"))[1])
    assert "found int64[1]" in str(until_error(numbers(3).map(np.arange, "n", schema="int64[0]"))[1])


def test_inference_looks_past_empty_lists_and_bad_records():
    assert column(numbers(3).map(lambda n: list(range(n)), "n")) == [[], [0], [0, 1]]
    assert column(numbers(3).map(lambda n: 6 // int(n), "n").skip(1)) == [6, 3]
    with pytest.raises(fl.PlanError, match="schema="):
        numbers(0).map(lambda n: n, "n")


@given(
    st.lists(st.integers(-(2**65), 2**65) | st.integers(-300, 300), min_size=1) | st.lists(st.floats(), min_size=1),
    st.sampled_from(NUMBERS),
    st.booleans(),
)
def test_the_fast_path_agrees_with_the_slow_one(values, dtype, declared):
    kind = fl.ColumnType(dtype)
    try:
        expected = np.array([conform(value, kind, declared) for value in values])
    except RowError:
        with pytest.raises(RowError):
            collect(values, kind, declared)
    else:
        np.testing.assert_array_equal(collect(values, kind, declared).array, expected, strict=True)
        assert np.dtype(dtype).kind in "fc" or expected.tolist() == values


def test_an_exception_names_the_record_and_keeps_its_traceback():
    def my_step(n):
        if n == 700:
            raise StopIteration("boom")
        return n

    for batched in (False, True):
        step = (lambda ns: [my_step(n) for n in ns]) if batched else my_step
        records, error = until_error(numbers(2000).map(step, "n", batched=batched))
        assert len(records) == 700
        assert str(error).startswith("row 700, 'n': ") and "boom" in str(error)
        assert "in my_step" in "".join(traceback.format_exception(error))


def test_a_failure_never_looks_like_the_end():
    iterator = iter(numbers(3).map(lambda n: 1 // (1 - int(n)), "n"))
    next(iterator)
    for _ in range(3):
        with pytest.raises(fl.DataError, match="ZeroDivisionError"):
            next(iterator)


@pytest.mark.parametrize("batched", [False, True])
def test_arrays_are_the_functions_own(batched):
    def double(x):
        x *= 2
        return x

    source = np.ones((4, 2))
    dataset = fl.from_arrays({"x": source}).map(double, "x", into="y", batched=batched)
    assert rows(dataset) == [{"x": [1, 1], "y": [2, 2]}] * 4
    for batch in dataset.batch(2):
        batch["x"][:] = 9
    assert (source == 1).all()


def test_a_function_may_reuse_its_buffer():
    buffer = np.zeros(2)

    def fill(n):
        buffer[:] = n
        return buffer

    assert column(numbers(300).map(fill, "n", workers=1)) == [[n, n] for n in range(300)]


def test_workers_one_serializes_a_function(chunk_rows):
    lock = threading.Lock()

    def alone(n):
        assert lock.acquire(blocking=False)
        time.sleep(0.001)
        lock.release()
        return n

    chunk_rows(2)
    assert column(numbers(40).map(alone, "n", workers=1).options(workers=4)) == list(range(40))


def draws(dataset):
    def draw(n, rng):
        return rng.integers(2**62)

    return dataset.map(draw, "n", into="a", seed=0).map(draw, "n", into="b", seed=0)


def test_draws_differ_by_step_record_epoch_and_repetition(chunk_rows):
    for dataset in (draws(numbers(8)).repeat(2), draws(numbers(8).repeat(2)), draws(numbers(16).batch(1))):
        chunk_rows(1000)
        expected = [rows(dataset, epoch) for epoch in (0, 1)]
        assert len({record[name] for epoch in expected for record in epoch for name in "ab"}) == 64
        chunk_rows(3)
        for workers in (0, 1, 2, 5):
            assert [rows(dataset.options(workers=workers), epoch) for epoch in (0, 1)] == expected


def test_a_records_draws_do_not_depend_on_how_it_was_reached():
    dataset = draws(fl.from_tfrecord(fl.write_tfrecord("a.tfrecord", numbers(9), shards=2)))
    assert sorted(rows(dataset.shuffle(1)), key=lambda record: record["n"]) == rows(dataset)


def test_batched_functions_get_a_form_that_follows_the_type():
    dataset = fl.from_arrays({"d": np.ones((3, 2)), "r": [[1], [2], [3, 4]], "t": ["a", "b", "c"]})

    def step(record):
        assert (record["d"].shape[1:], record["t"].dtype) == ((2,), object)
        return {"r": fl.Ragged(record["r"].values * 2, record["r"].offsets), "t": record["t"] + "!"}

    assert rows(dataset.map(step, batched=True).select("r", "t"))[2] == {"r": [6, 8], "t": "c!"}
    assert "one value for each of" in str(until_error(numbers(99).map(lambda n: n[n != 50], "n", batched=True))[1])
    with pytest.raises(fl.PlanError, match="after batch"):
        dataset.map(lambda d, rng: d, "d", batched=True, seed=0)


def test_functions_after_batch_get_batches():
    centred = numbers(5).batch(2).map(lambda n: n - n.min(), "n").map(lambda batch: {"size": len(batch["n"])})
    assert rows(centred) == [{"n": [0, 1], "size": 2}] * 2 + [{"n": [0], "size": 1}]


def test_columns_that_nobody_wants_are_not_computed():
    dataset = fl.from_arrays({"path": ["absent.wav"], "n": [1]}).map(fl.Audio(), "path", into="wave")
    assert rows(dataset.select("n")) == rows(dataset.batch(1, pad=0).select("n").map(lambda n: n[0], "n")) == [{"n": 1}]


def test_only_paths_stay_paths():
    dataset = fl.from_arrays({"path": ["a.wav"]}).map(lambda p: p.upper(), "path").map(str.lower, "path", into="name")
    assert str(dataset.map(Path, "name", into="other").schema) == "path: path; name: text; other: path"
    with pytest.raises(fl.PlanError, match="paths="):
        dataset.map(fl.Audio(), "name")


@dataclass(frozen=True)
class Scale(fl.Step):
    factor: float

    def output_type(self, given):
        return fl.ColumnType("float32", given.shape)

    def __call__(self, value):
        return value * self.factor


class ScaleColumn(Scale):
    def apply_column(self, values):
        return values * self.factor * 10


def test_users_steps():
    dataset = fl.from_arrays({"x": np.ones((2, 3))})
    assert str(dataset.map(Scale(2), "x").schema) == "x: float32[3]"
    assert column(dataset.map(Scale(2), "x"), "x") == [[2] * 3] * 2
    assert column(dataset.map(ScaleColumn(2), "x"), "x") == [[20] * 3] * 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ds: ds.map(abs, "lable"), "Did you mean 'label'"),
        (lambda ds: ds.select("Label"), "Did you mean 'label'"),
        (lambda ds: ds.map("label", abs), "named by a string"),
        (lambda ds: ds.map(fl.Audio, "path"), r"Audio\(\.\.\.\)"),
        (lambda ds: ds.map(fl.Audio()), "takes one column"),
        (lambda ds: ds.map(fl.Audio(), "path", seed=0), "Python functions"),
        (lambda ds: ds.batch(2).map(fl.Audio(), "path"), "before batch"),
        (lambda ds: ds.map(lambda x, rng: x, "label"), "Pass seed="),
        (lambda ds: ds.map(lambda x: x, "label", seed=0), "random generator"),
        (lambda ds: ds.map(lambda record: 1), "Return a dict"),
        (lambda ds: ds.map(lambda x: {"a": x}, "label", into="b"), "several columns"),
        (lambda ds: ds.map(abs, "label", schema="other: int64"), "into="),
        (lambda ds: ds.batch(0), "at least 1"),
        (lambda ds: ds.take(1.5), "whole number"),
    ],
)
def test_mistakes_are_refused_when_built(build, message):
    with pytest.raises(fl.PlanError, match=message):
        build(fl.from_arrays({"path": ["a.wav"], "label": [1]}))


def test_a_predicate_must_answer():
    for answer in (None, "False", {"keep": False}, np.ones(2)):
        assert "expected True or False" in str(until_error(numbers(3).filter(lambda _, answer=answer: answer))[1])


def test_repr_shows_the_plan_and_schema():
    assert repr(numbers(4).map(abs, "n", into="m").shuffle(1).batch(2, drop_last=True)).splitlines() == [
        "Dataset (indexed)",
        "  from_arrays('n')",
        "  .map(abs, 'n', into='m')",
        "  .shuffle(seed=1)",
        "  .batch(2, drop_last=True)",
        "Schema",
        "  n: int64[2]",
        "  m: int64[2]",
    ]


def test_large_whole_numbers_among_other_numbers_are_not_rounded():
    for value, dtype in [([2**53 + 1, 1.0], "int64"), ([np.uint64(2**63 + 1), np.int64(1)], "uint64")]:
        assert column(numbers(1).map(lambda n, value=value: value, "n", schema=f"{dtype}[?]")) == [
            list(map(int, value))
        ]
    assert "cannot hold" in str(until_error(numbers(1).map(lambda n: [2**24 + 1, 0.5], "n"))[1])
    with pytest.raises(fl.DataError, match="masked"):
        numbers(1).map(lambda n: [np.ma.array([1], mask=[1])], "n")
