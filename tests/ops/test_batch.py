import numpy as np
import pytest
from helpers import column, numbers, plain, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def uneven():
    return fl.from_arrays({"x": [[1, 2, 3], [4], [], [5, 6]], "name": ["a", "b", "c", "d"]})


def test_stacking():
    batch = fl.from_arrays({"x": np.ones((3, 2), np.uint8), "t": ["a", "b", "c"], "b": [b"\0", b"", b"c"]}).batch(2)[0]
    assert [(value.dtype, value.shape) for value in batch.values()] == [
        (np.uint8, (2, 2)),
        (object, (2,)),
        (object, (2,)),
    ]
    assert batch["b"].tolist() == [b"\0", b""]
    assert column(numbers(5).batch(2, drop_last=True)) == [[0, 1], [2, 3]]


def test_unequal_shapes_name_both_records_and_both_remedies():
    batches, error = until_error(fl.from_arrays({"x": [[1], [2], [3, 4], [5]]}).batch(2))
    assert batches == [{"x": [[1], [2]]}]
    assert str(error).startswith("row 3, 'x': expected the shape [2], like row 2 in the same batch, found [1].")
    assert "pad=0" in str(error) and "ragged=True" in str(error)


def test_padding_with_lengths_and_masks():
    assert rows(uneven().batch(3, pad=-1, mask=True))[0] == {
        "x": [[1, 2, 3], [4, -1, -1], [-1, -1, -1]],
        "x_length": [3, 1, 0],
        "x_mask": [[True] * 3, [True, False, False], [False] * 3],
        "name": ["a", "b", "c"],
    }


def test_limiting_the_padded_shapes():
    assert [batch["x"].shape for batch in uneven().batch(2, pad=0, pad_multiple=2)] == [(2, 4), (2, 2)]
    fixed = uneven().batch(2, pad=0, pad_to=5, drop_last=True)
    assert ([batch["x"].shape for batch in fixed], fixed.schema["x"].shape) == ([(2, 5)] * 2, (2, 5))
    assert "row 0, 'x': expected at most [2]" in str(until_error(uneven().batch(2, pad=0, pad_to=2))[1])


def test_padded_and_ragged_together():
    dataset = uneven().map(lambda x: ["w"] * len(x), "x", into="words").batch(2, pad={"words": "-"}, ragged=True)
    assert plain(dataset.select("x", "words")[0]) == {"x": [[1, 2, 3], [4]], "words": [["w"] * 3, ["w", "-", "-"]]}
    assert dataset[1]["x"].offsets.tolist() == [0, 0, 2]


@given(st.data(), st.integers(1, 3), st.integers(1, 4), st.sampled_from(["uint8", "float32", "int64", "complex128"]))
def test_padding_equals_numpy(data, rank, size, dtype):
    shapes = data.draw(st.lists(st.tuples(*[st.integers(0, 3)] * rank), min_size=1, max_size=9))
    arrays = [np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype) for shape in shapes]
    dataset = fl.from_arrays({"x": arrays}, schema={"x": fl.ColumnType(dtype, (None,) * rank)})
    batches = list(dataset.batch(size, pad=77, mask=True))
    assert sum(len(batch["x"]) for batch in batches) == len(arrays)
    for number, batch in enumerate(batches):
        own = arrays[number * size : (number + 1) * size]
        target = np.max([array.shape for array in own], axis=0)
        expected = np.stack([np.pad(a, [(0, gap) for gap in target - a.shape], constant_values=77) for a in own])
        np.testing.assert_array_equal(batch["x"], expected, strict=True)
        np.testing.assert_array_equal(batch["x_mask"], expected != 77)
        sizes = batch["x_length"][:, None] if rank == 1 else batch["x_shape"]
        assert sizes.tolist() == [list(array.shape) for array in own]


def test_ragged_rows_may_have_more_axes():
    arrays = [np.ones((2, 3)), np.ones((0, 3)), np.ones((1, 4))]
    dataset = fl.from_arrays({"x": arrays})
    batch = dataset.batch(2, ragged=True)[0]["x"]
    assert (batch.values.shape, batch.offsets.tolist()) == ((2, 3), [0, 2, 2])
    assert "varies only in its first axis" in str(until_error(dataset.batch(3, ragged=True))[1])


def test_large_batches_are_aligned_and_never_overwritten():
    source = np.random.default_rng(0).integers(0, 255, (400, 33_333), np.uint8)
    kept = [batch["x"] for batch in fl.from_arrays({"x": source}).batch(5)]
    assert all(batch.ctypes.data % 64 == 0 for batch in kept)
    np.testing.assert_array_equal(np.concatenate(kept), source)


def test_absurd_padding_is_refused_before_it_is_allocated():
    assert "more than 17,179,869,184 bytes" in str(until_error(uneven().batch(4, pad=0, pad_to=2**31))[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": 0.5}, "Cannot pad int64"),
        ({"pad": True}, "pad=0"),
        ({"pad": {"y": 0}}, "no column 'y'"),
        ({"pad": {"name": 0}}, "has no axis"),
        ({"mask": True}, "Add pad=0"),
        ({"pad": 0, "ragged": True}, "either padded or ragged"),
        ({"pad": 0, "pad_to": 4, "pad_multiple": 2}, "Choose one"),
        ({"pad": 0, "pad_to": {"name": 4}}, "not padded"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(fl.PlanError, match=message):
        uneven().batch(2, **options)


def test_a_generated_name_may_not_collide():
    with pytest.raises(fl.PlanError, match="'x_length', but that column exists"):
        uneven().map(len, "x", into="x_length").batch(2, pad=0)


def test_one_size_is_not_applied_to_several_axes():
    frames = numbers(2).map(lambda n: np.ones((n + 1, 3)), "n")
    with pytest.raises(fl.PlanError, match="schema="):
        frames.batch(2, pad=0, pad_multiple=8)
    assert frames.batch(2, pad=0, pad_multiple=(8, 1))[0]["n"].shape == (2, 8, 3)
