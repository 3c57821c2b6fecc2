import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core.dtypes import NUMBERS, STRINGS, inexact

shapes = st.lists(st.none() | st.integers(0, 9), max_size=3).map(tuple)
types = st.one_of(
    st.builds(
        fl.ColumnType, st.sampled_from(NUMBERS + STRINGS), shapes, sample_rate=st.sampled_from([None, "?", 8000])
    ),
    st.builds(fl.ColumnType, st.just("text"), default=st.text()),
    st.builds(fl.ColumnType, st.just("bytes"), default=st.binary()),
    st.builds(fl.ColumnType, st.just("float64"), st.just((None,)), default=st.lists(st.floats(), max_size=3)),
)


@given(st.dictionaries(st.text(), types, max_size=4))
def test_the_notation_can_be_pasted_back(columns):
    schema = fl.Schema(columns)
    assert list(fl.Schema(str(schema)).items()) == list(columns.items())


@given(st.text(alphabet="ab:;[]?,=@ \n\"'\\-1int64", max_size=20))
def test_any_text_is_a_schema_or_a_plan_error(text):
    try:
        schema = fl.Schema(text)
    except fl.PlanError:
        return
    assert fl.Schema(str(schema)) == schema


def test_parts_of_a_type():
    schema = fl.Schema("\ufeff a/b : float32[ ?,64 ] @ 16_000 Hz\r\n\n speaker: text = no one;; n: int64[2] = -1;")
    assert str(schema) == "a/b: float32[?, 64] @ 16000; speaker: text = 'no one'; n: int64[2] = -1"
    assert (schema["a/b"].dtype, schema["a/b"].shape, schema["a/b"].sample_rate) == ("float32", (None, 64), 16000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x: flaot32", "Did you mean 'float32'"),
        ("x: string", "Did you mean 'text'"),
        ("x: int64[None]", "or '\\?' if it varies"),
        ("x: int64[-1]", "or '\\?' if it varies"),
        ("x int64", "name: dtype"),
        ("x: int64, y: int64", "Separate columns with ';'"),
        ("x: int64; x: int32", "twice"),
        ("x: uint8 = 256", "does not fit uint8"),
        ("x: int64 = 1.5", "does not fit int64"),
        ("x: int64[2] = [1, 2, 3]", "does not fit int64"),
        ("x: int64 = __import__('os')", "Cannot read the value"),
        ("x: int64[999999999, 999999999]", "at most"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(fl.PlanError, match=message):
        fl.Schema(text)


def test_ragged():
    ragged = fl.Ragged(np.arange(4), [0, 3, 3, 4])
    assert ragged.to_list() == [[0, 1, 2], [], [3]]
    assert (len(ragged), ragged[-1].tolist(), ragged[::2].to_list()) == (3, [3], [[0, 1, 2], [3]])
    assert pickle.loads(pickle.dumps(ragged)).to_list() == ragged.to_list()
    with pytest.raises(IndexError):
        ragged[3]
    with pytest.raises(TypeError, match="pad="):
        np.asarray(ragged)


@pytest.mark.parametrize("offsets", [[1, 4], [0, 3], [0, 3, 2, 4], [], [0.0, 4.0]])
def test_ragged_checks_its_offsets(offsets):
    with pytest.raises(fl.DataError, match="offsets"):
        fl.Ragged(np.arange(4), offsets)


def test_errors_survive_pickling_and_escape_control_characters():
    error = pickle.loads(pickle.dumps(fl.DataError("found \x1b[2J", place="a\nb.csv", field="x", remedy="Mend it.")))
    assert str(error) == "a\\nb.csv, 'x': found \\x1b[2J.\nMend it."
    assert error.field == "x"


def test_a_float_that_the_processor_clamps_is_inexact():
    """ARM gives the largest whole number for it, and that converts back to the same float."""
    assert inexact(np.float64([2**63, 5]), np.int64([2**63 - 1, 5]), rounding=True).tolist() == [True, False]
