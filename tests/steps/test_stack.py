import numpy as np
import pytest
from helpers import column, until_error
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline.core.dtypes import NUMBERS
from feedline.steps.graph import Context


@st.composite
def tables(draw):
    """Some columns of one shape and any dtypes, without the whole numbers that a float64 rounds."""
    shape = (draw(st.integers(1, 4)), *draw(st.lists(st.integers(1, 3), max_size=2)))
    table = {}
    for number, dtype in enumerate(draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=4))):
        bounds = {"int64": (-(2**53), 2**53), "uint64": (0, 2**53)}.get(dtype)
        elements = st.integers(*bounds) if bounds else {"allow_subnormal": False}  # TensorFlow flushes those.
        table[f"c{number}"] = draw(arrays.arrays(dtype, shape, elements=elements))
    return table


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@given(tables())
def test_stack_equals_numpy_before_and_after_batch(table):
    data, expected = fl.from_arrays(table), np.stack(list(table.values()), axis=-1)
    for stacked in (data.map(fl.Stack(), *table, into="x").batch(9), data.batch(9).map(fl.Stack(), *table, into="x")):
        np.testing.assert_array_equal(stacked[0]["x"], expected, strict=True)
        assert (stacked.schema["x"].dtype, stacked.schema["x"].shape[1:]) == (expected.dtype.name, expected.shape[1:])


@given(st.lists(st.lists(st.tuples(st.integers(-99, 99), st.integers(-99, 99)), max_size=4), max_size=5))
def test_stacking_sequences_is_zip(records):
    records = [[(1, 2)], [], *records]
    data = fl.from_arrays({name: [[pair[i] for pair in row] for row in records] for i, name in enumerate("ab")})
    stacked = data.map(fl.Stack(), "a", "b", into="x")
    assert str(stacked.schema["x"]) == "int64[?, 2]"
    assert column(stacked, "x") == [list(map(list, row)) for row in records]


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@settings(max_examples=20)
@given(table=tables())
def test_the_graph_stacks_alike(tf, table):
    parts = [tf.constant(values) for values in table.values()]
    types = tuple(fl.ColumnType(values.dtype.name, values.shape) for values in table.values())
    stacked = fl.Stack()._graph(Context(types=types), *parts)
    np.testing.assert_array_equal(stacked.numpy(), np.stack(list(table.values()), axis=-1), strict=True)


def test_a_fixed_size_and_a_shared_rate_are_kept():
    kind = fl.ColumnType.parse
    assert fl.Stack().output_type(kind("int8[?, 2]"), kind("uint8[3, ?]")) == kind("int16[3, 2, 2]")
    assert fl.Stack().output_type(*[kind("float32[?] @ 8000")] * 2) == kind("float32[?, 2] @ 8000")
    assert fl.Stack().output_type(kind("float32[?] @ 8000"), kind("float32[?]")) == kind("float32[?, 2]")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": [[1], [1, 2]], "b": [[1], [3]]}, "row 1, 'b': expected the shape of the first column, [2], found [1]"),
        ({"a": [0.5, 1], "b": [2**53, 2**53 + 1]}, "row 1, 'b': expected float64, found 9007199254740993"),
        ({"a": [0.5, 1], "b": [0, 2**63 - 1]}, "row 1, 'b': expected float64, found 9223372036854775807"),
        ({"a": [0, 1], "b": np.uint64([0, 2**64 - 1])}, "row 1, 'b': expected float64, found 18446744073709551615"),
    ],
)
def test_a_record_that_does_not_stack_is_named(table, message):
    before, error = until_error(fl.from_arrays(table).map(fl.Stack(), "a", "b", into="x"))
    assert len(before) == 1 and str(error).startswith(message)


@pytest.mark.parametrize(
    ("other", "message"),
    [(["x"], "Stack takes numbers, not text. Lookup and Hash"), ([[1, 2]], r"one shape, here scalars, not int64\[")],
)
def test_columns_that_cannot_stack_are_refused(other, message):
    with pytest.raises(fl.PlanError, match=message):
        fl.from_arrays({"a": [1], "b": other}).map(fl.Stack(), "a", "b", into="x")
