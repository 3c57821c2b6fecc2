"""What the engine does for a user's Step, and for the private hooks of a built-in one."""

import contextlib
import copy
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import column, numbers, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.columns import Dense, as_dense
from feedline.core.errors import RowError
from feedline.engine.optimize import optimize
from feedline.engine.step import Kernel


def pairs():
    return fl.from_arrays({"a": np.arange(4), "b": np.arange(4) / 2})


class Gain(fl.Step):
    def __init__(self, gain):
        self.gain = gain

    def output_type(self, given):
        return given

    def __call__(self, value):
        return value * self.gain


class Swap(fl.Step):
    def output_type(self, one, other):
        return other, one

    def __call__(self, one, other):
        return other, one


class SwapColumns(Swap):
    def apply_column(self, one, other):
        return other, one


class Total(fl.Step):
    def output_type(self, *given):
        return "float64"

    def __call__(self, *values):
        return sum(values)


def test_a_step_takes_several_columns():
    assert column(pairs().map(Total(), "a", "b", into="c"), "c") == [0, 1.5, 3, 4.5]
    assert rows(pairs().map(Total(), "a", "b"))[1] == {"a": 1.5, "b": 0.5}


@pytest.mark.parametrize("step", [Swap(), SwapColumns()])
def test_a_tuple_replaces_the_inputs(step):
    swapped = pairs().map(step, "a", "b")
    assert swapped.schema == fl.Schema("a: float64; b: int64") and rows(swapped)[3] == {"a": 1.5, "b": 3}
    assert column(swapped.select("b"), "b") == [0, 1, 2, 3]
    assert rows(pairs().batch(2).map(step, "a", "b"))[1] == {"a": [1, 1.5], "b": [2, 3]}
    for columns, into in [(("a", "b"), "c"), (("a", "a"), None), (("a",), None)]:
        with pytest.raises(fl.PlanError):
            pairs().map(step, *columns, into=into)


@pytest.mark.parametrize("method", ["__call__", "apply_column"])
@pytest.mark.parametrize(
    "result", [lambda a, b: b, lambda a, b: (b,), lambda a, b: (b, a, a), lambda a, b: (a, b + 0.25)]
)
def test_a_result_that_is_not_the_stated_tuple_is_an_error(method, result):
    step = type("Wrong", (Swap,), {method: lambda self, a, b: result(a, b)})()
    assert until_error(pairs().map(step, "a", "b"))[0] == []


class Jitter(fl.Step):
    random = True

    def output_type(self, given):
        return "float64"

    def __call__(self, value, rng):
        return value + rng.random()


class JitterColumns(Jitter):
    def apply_column(self, values, keys):
        assert keys.dtype == np.uint64
        return values + (keys >> np.uint64(40)) / 2**24


@dataclass(frozen=True)
class JitterKernel(Kernel):
    random = True

    def output_type(self, given, /):
        return fl.ColumnType("float64")

    def _apply(self, rows):
        return Dense(JitterColumns().apply_column(as_dense(rows.columns[0]).array, rows.keys()))


random_steps = pytest.mark.parametrize("step", [Jitter(), JitterColumns(), JitterKernel()], ids=type)


@random_steps
@given(workers=st.integers(0, 3), most=st.integers(1, 40), seed=st.integers(0, 2**64 - 1), epoch=st.integers(0, 3))
def test_draws_follow_the_record_and_not_the_workers_chunks_or_order(chunk_rows, step, workers, most, seed, epoch):
    chunk_rows(99)
    expected = column(numbers(30).map(step, "n", seed=seed).options(workers=0), epoch=epoch)
    chunk_rows(most)
    dataset = numbers(30).shuffle(1).map(step, "n", seed=seed).options(workers=workers)
    assert sorted(column(dataset, epoch=epoch)) == expected and np.floor(expected).tolist() == list(range(30))


@random_steps
def test_draws_are_uniform_and_differ_by_seed_step_and_epoch(step):
    zeros = fl.from_arrays({"n": np.zeros(1000)})
    draws = [column(zeros.map(step, "n", seed=seed), epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    draws.append(column(zeros.map(step, "n", into="first", seed=0).map(step, "n", seed=0)))
    assert len({value for each in draws for value in each}) > 4990
    assert np.abs(np.corrcoef(draws) - np.eye(5)).max() < 0.12 and np.abs(np.mean(draws, 1) - 0.5).max() < 0.04
    with pytest.raises(fl.PlanError, match="is random, so it needs seed="):
        zeros.map(step, "n")


def test_a_built_in_step_gets_the_keys_that_a_users_does():
    assert rows(numbers(9).map(JitterKernel(), "n", seed=4), 1) == rows(numbers(9).map(JitterColumns(), "n", seed=4), 1)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("method", ["__call__", "apply_column"])
def test_each_thread_enters_and_leaves_its_own_copy(workers, method, chunk_rows):
    chunk_rows(2)
    entered, left = [], []

    class Connected(Gain):
        @contextlib.contextmanager
        def for_thread(self):
            own = copy.copy(self)
            own.thread = threading.get_ident()
            entered.append(own.thread)
            yield own
            left.append(threading.get_ident())

    setattr(Connected, method, lambda self, value: value * self.gain * (self.thread == threading.get_ident()))
    dataset = numbers(40).map(Connected(2), "n").options(workers=workers)
    assert column(dataset) == list(range(0, 80, 2))
    assert sorted(entered) == sorted(left) == sorted(set(entered)) and len(entered) <= max(workers, 1)
    assert dataset[3]["n"] == 6 and len(column(dataset.shard(0, 2).filter(lambda n: n > 9, "n"))) == 20
    assert sorted(entered) == sorted(left)


def test_states_and_caches_know_a_step_by_its_settings():
    one, nine = (numbers(4).map(Gain(gain), "n") for gain in (1, 9))
    assert "map(Gain(gain=9), 'n')" in repr(nine)
    assert len(list(numbers(4).map(Gain(1), "n").iterate(state=one.iterate().state()))) == 4
    with pytest.raises(fl.PlanError, match="another pipeline"):
        nine.iterate(state=one.iterate().state())
    assert (column(one.cache("kept")), column(nine.cache("kept"))) == ([0, 1, 2, 3], [0, 9, 18, 27])


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (fl.Normalize([1, 2], [2, 4]), "x"),
        (fl.Normalize(1, 2), "n"),
        (fl.Lookup(["c", "b", "a"]), "word"),
        (fl.Lookup([4, 3, 2, 1, 0]), "n"),
        (fl.OneHot(5), "n"),
    ],
)
def test_table_steps_give_the_same_after_batch(step, name):
    table = fl.from_arrays({"x": np.arange(10.0).reshape(5, 2), "n": np.arange(5), "word": list("abcab")})
    early, late = table.map(step, name).batch(2), table.batch(2).map(step, name)
    assert rows(late) == rows(early) and late.schema == early.schema and late.classes == early.classes


def test_an_error_after_batch_names_the_batch():
    before, error = until_error(numbers(6).batch(2).map(fl.OneHot(3), "n"))
    assert len(before) == 1 and error.field == "n" and "found 3" in error.fact


def test_a_mean_for_each_position_is_not_spread_over_a_batch_of_numbers():
    with pytest.raises(fl.PlanError, match="last axis"):
        numbers(4).batch(2).map(fl.Normalize([1, 2], [1, 1]), "n")


@dataclass(frozen=True)
class Roll(Kernel):
    _takes, random = "batches", True

    def output_type(self, *given):
        return given

    def _apply(self, rows):
        shift = int(rows.keys()[0] % 3) + 1
        return tuple(Dense(np.roll(as_dense(each).array, shift, axis=1)) for each in rows.columns)


def test_a_step_for_batches_draws_once_for_each_and_for_all_its_columns():
    table = fl.from_arrays({"a": np.arange(80), "b": -np.arange(80)})
    rolled = table.batch(4).map(Roll(), "a", "b", seed=0)
    found = rows(rolled.options(workers=2))
    assert found == rows(rolled.options(workers=0)) != rows(rolled, 1)
    assert all(row["b"] == [-a for a in row["a"]] for row in found)
    assert {row["a"].index(4 * number) for number, row in enumerate(found)} == {1, 2, 3}
    with pytest.raises(fl.PlanError, match="Put it after batch"):
        table.map(Roll(), "a", "b", seed=0)
    with pytest.raises(fl.PlanError, match="Put it before batch"):
        table.batch(2).map(Add(1), "a")


@dataclass(frozen=True)
class Add(Kernel):
    """It absorbs any step of one column, and refuses 13."""

    amount: int
    then: Kernel | None = None

    def output_type(self, given, /):
        return given

    def _apply(self, rows):
        values = as_dense(rows.columns[0]).array + self.amount
        if (values == 13).any():
            raise RowError((values == 13).argmax(), "unlucky")
        return self.then._apply(rows._replace(columns=[Dense(values)])) if self.then else Dense(values)

    def _fused(self, own, later):
        if not isinstance(later.function, Add | JitterKernel):
            return None
        then = self.then._fused(own, later) if self.then else later.function
        return then and Add(self.amount, then)


def steps_run(dataset):
    return sum(op.label.startswith("map") for op in optimize(dataset._node, dataset.schema).walk())


def test_steps_fuse_unless_what_lies_between_is_wanted():
    chain = numbers(3).map(Add(1), "n").map(Add(20), "n").map(Add(300), "n", into="m")
    assert steps_run(chain.select("m")) == 1 and column(chain.select("m"), "m") == [321, 322, 323]
    assert steps_run(chain) == 2 and rows(chain)[0] == {"n": 21, "m": 321}
    assert "Add(amount=20)" in repr(chain)


def test_fusing_keeps_errors_and_their_skipping():
    chain = numbers(12).map(Add(1), "n").map(Add(2), "n")
    before, error = until_error(chain)
    assert steps_run(chain) == 1 and len(before) == 10 and error.fact == "unlucky"
    assert column(chain.skip_errors(report=id)) == [*range(3, 13), 14]


def test_a_step_that_is_absorbed_keeps_its_draws():
    fused = numbers(5).map(Add(1), "n").map(JitterKernel(), "n", seed=7)
    assert steps_run(fused) == 1
    assert rows(fused) == rows(numbers(5).map(lambda n: n + 1, "n").map(JitterKernel(), "n", seed=7))


def test_a_step_whose_results_are_kept_is_not_fused():
    chain = numbers(5).map(Add(1), "n", into="m").map(Add(2), "m", into="k")
    assert column(chain.filter(lambda m: m > 1, "m").select("k"), "k") == [4, 5, 6, 7]
    assert column(chain.bucket("k", 9, boundaries=[99]).select("k"), "k") == [[3, 4, 5, 6, 7]]


def test_settings_that_a_base_class_keeps_count_too():
    class Counting(Gain):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.calls = 0

    assert "map(Counting(gain=9), 'n')" in repr(numbers(4).map(Counting(9), "n"))


def test_what_a_step_counts_or_loads_is_no_setting():
    class Counts(fl.Step):
        output_type = "int64"

        def __init__(self, gain):
            self.gain, self.calls, self.model = gain, 0, None

        def __call__(self, n):
            self.calls, self.model = self.calls + 1, abs
            return n * self.gain

    used = numbers(4).map(step := Counts(2), "n")
    assert column(used) == [0, 2, 4, 6]
    for dataset in (used, numbers(4).map(step, "n")):
        assert len(list(numbers(4).map(Counts(2), "n").iterate(state=dataset.iterate().state()))) == 4
