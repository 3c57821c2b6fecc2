from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import column, numbers, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

KEYS = st.text("ab\0é", max_size=3), st.integers(-(2**63), 2**63 - 1), st.binary(max_size=2)


@given(st.data(), st.lists(st.sampled_from(KEYS), min_size=1, max_size=2), st.booleans())
def test_it_equals_a_merge(chunk_rows, data, kinds, is_stream):
    chunk_rows(3)
    keys, names = data.draw(st.lists(st.tuples(*kinds), min_size=1, unique=True)), list("kl"[: len(kinds)])
    asked = data.draw(st.lists(st.sampled_from(keys), min_size=1, max_size=12))
    left, right = (
        {name: [key[n] for key in own] for n, name in enumerate(names)} | {other: list(range(len(own)))}
        for own, other in [(asked, "left"), (keys, "right")]
    )
    records = fl.from_arrays(left)
    records = records.flat_map(lambda n: [n], "left") if is_stream else records
    found = rows(records.join(fl.from_arrays(right), on=names))
    assert [list(row) for row in found] == [[*names, "left", "right"]] * len(asked)
    assert [(row["left"], row["right"]) for row in found] == list(enumerate(map(keys.index, asked)))


def test_it_equals_pandas():
    rng = np.random.default_rng(0)
    left = pd.DataFrame({"k": rng.integers(0, 500, 3000, "i2"), "n": range(3000)})
    right = pd.DataFrame({"k": rng.permutation(600), "v": rng.random(600)})
    assert rows(fl.from_arrays(left).join(fl.from_arrays(right), "k")) == left.merge(right, "left").to_dict("records")


def squares(count=20):
    return fl.from_arrays({"n": np.arange(count)[::-1], "square": np.arange(count)[::-1] ** 2})


def test_it_stays_indexed_and_resumes():
    joined = numbers(12).shuffle(0).join(squares(), "n")
    assert len(joined) == 12 and all(row["square"] == row["n"] ** 2 for row in rows(joined, 3))
    kept = numbers(12).join(squares(), "n").filter(lambda square: square > 50, "square").shuffle(1).shard(0, 2).batch(1)
    assert len(kept) == 2
    next(iterator := kept.iterate(epoch=1))
    assert column(kept, "n", 1)[1:] == [row["n"].tolist() for row in kept.iterate(state=iterator.state())]
    with pytest.raises(fl.PlanError):
        numbers(12).join(squares(21), "n").iterate(state=numbers(12).join(squares(), "n").iterate().state())


def test_a_state_moves_to_another_world_across_a_join():
    def plan(rank, world):
        return numbers(12).shard(rank, world).join(squares(), "n")

    next(iterator := plan(0, 2).iterate())
    assert [int(row["square"]) for row in plan(1, 3).iterate(state=iterator.state())][:3] == [9, 36, 81]


def test_the_tables_steps_run_only_for_the_rows_and_columns_that_are_wanted():
    seen = []
    table = squares().map(lambda n: seen.append(int(n)) or -n, "n", into="minus", schema="int64")
    assert column(numbers(3).join(table, "n").select("square"), "square") == [0, 1, 4] and not seen
    assert column(numbers(3).join(table, "n"), "minus") == [0, -1, -2] and sorted(seen) == [0, 1, 2]


def test_no_row_or_several_is_that_records_error():
    Path("t.csv").write_text("key,value\nab,1\ncd,2\ncd,3\nef,\ngh,5\n")
    for key, message in [
        ("abc", "from_csv('t.csv') has no row with the key 'abc'"),
        ("a", "no row"),
        ("cd", "2 rows with the key 'cd': t.csv, row 1 (line 3) and t.csv, row 2 (line 4)"),
        ("ef", "t.csv, row 3 (line 5), 'value'"),
    ]:
        joined = fl.from_arrays({"key": ["gh", key, "ab"]}).join(fl.from_csv("t.csv"), on="key")
        before, error = until_error(joined)
        assert before == [{"key": "gh", "value": 5}] and message in str(error)
        assert column(joined.skip_errors(report=id), "value") == [5, 1]
    assert "no row" in until_error(numbers(1).join(squares().take(0), "n"))[1].fact


def test_keys_are_equal_by_value():
    large = fl.from_arrays({"n": np.uint64([2**64 - 1, 7]), "v": [1, 2]})
    assert column(fl.from_arrays({"n": np.int8([-1, 7])}).join(large, "n").skip_errors(report=id), "v") == [2]
    assert column(fl.from_arrays({"k": ["é".encode()]}).join(fl.from_arrays({"k": ["é"], "v": [3]}), "k"), "v") == [3]


def test_what_was_done_to_the_table_does_not_bear_on_zip_and_split():
    records, table = numbers(9), squares().repeat(1).skip_errors().cache()
    pairs = fl.zip(records.shuffle(0).rename(n="m"), records.shuffle(0).join(table, "n"))
    assert sorted((row["m"], row["square"]) for row in rows(pairs)) == [(n, n * n) for n in range(9)]
    assert len(records.join(table, "n").split({"a": 1 / 3, "b": 2 / 3})["a"]) == 3


def test_parts_are_dealt_out_across_a_join():
    for part in range(2):
        fl.write_tfrecord(f"{part}.tfrecord", {"n": [part, part + 2]})
    joined = fl.from_tfrecord("*.tfrecord").join(squares(), "n")
    assert column(joined.shard(1, 2, by="part", remainder="uneven"), "square") == [1, 9]


@pytest.mark.parametrize(
    ("table", "on", "message"),
    [
        ({"n": [1]}, "n", "takes a dataset"),
        (squares(), "m", "no column 'm'"),
        (squares().rename(n="m"), "n", "table lacks the key"),
        (squares().shuffle(0), "n", "cannot be shuffled"),
        (squares().batch(2), "n", "not batches"),
        (squares().repeat(), "n", "needs an end"),
        (squares().select("n"), "n", "would add nothing"),
        (squares().rename(square="x"), "n", "Both sides of join have the column 'x'"),
        (fl.from_arrays({"n": ["1"], "v": [1]}), "n", "int64 here, but text in the table"),
        (fl.from_arrays({"n": [1.0], "v": [1]}), "n", "string or whole number"),
    ],
)
def test_what_cannot_work_is_refused(table, on, message):
    with pytest.raises(fl.PlanError, match=message):
        fl.from_arrays({"n": [1], "x": [1]}).join(table, on)


def test_steps_after_a_join_are_served(tf):
    train = numbers(4).join(squares(), "n").map(fl.Normalize(1, 2), "square", into="x").batch(2)
    model = tf.keras.Sequential([tf.keras.Input([]), tf.keras.layers.Rescaling(10)])
    fl.export(model, "served", train, x="x", inputs={"square": "square"})
    assert np.ravel(fl.Predictor("served").predict('{"instances": [9]}')["predictions"]).tolist() == [40]
    with pytest.raises(fl.PlanError, match="'square', which no input gives"):
        fl.export(model, "other", train, x="x", inputs={"n": "n"})
    before = numbers(4).map(fl.Normalize(1, 2), "n", into="x").join(squares(), "n").batch(2)
    fl.export(model, "before", before, x="x", inputs={"n": "n"})
    assert np.ravel(fl.Predictor("before").predict('{"instances": [9]}')["predictions"]).tolist() == [40]
