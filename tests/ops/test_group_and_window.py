import contextlib
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_resumes_at_every_step, column, plain, rows, streamed, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.engine import sizing
from feedline.ops import series


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fl.FeedlineWarning)
        yield


def table(keys, times=None):
    count = len(keys)
    return fl.from_arrays(
        {
            "key": np.array(keys, np.int64),
            "t": np.arange(count) if times is None else np.array(times, np.int64),
            "x": np.arange(2 * count, dtype="f4").reshape(count, 2),
        }
    )


def grouped(records, key, order):
    groups = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    ordered = {name: sorted(own, key=lambda record: record[order]) for name, own in groups.items()}
    return [
        {name: value if name == key else [record[name] for record in own] for name in own[0]}
        for value, own in ordered.items()
    ]


def windows(records, names, size, step=1, ahead=0):
    return [
        record
        | {name: record[name][start : start + size] for name in names}
        | {f"{name}_ahead": record[name][start + size : start + size + ahead] for name in names if ahead}
        for record in records
        for start in range(0, len(record[names[0]]) - size - ahead + 1, step)
    ]


TABLES = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), max_size=30).map(
    lambda pairs: table([key for key, _ in pairs], [time for _, time in pairs])
)
SHAPES = st.fixed_dictionaries({"size": st.integers(1, 4), "step": st.integers(1, 3), "ahead": st.integers(0, 2)})


@given(TABLES, SHAPES, st.sampled_from(["held", "by rows", "by records", "cached", "stream before", "stream after"]))
def test_windows_of_groups_equal_plain_pythons(data, shape, way):
    with quietly(), pytest.MonkeyPatch.context() as patch:
        groups = (streamed(data) if way == "stream before" else data).group("key", order="t")
        expected = grouped(rows(data), "key", "t")
        assert rows(groups) == expected
        patch.setattr(series, "HELD_BYTES", 0 if way.startswith("by") else series.HELD_BYTES)
        groups = groups.map(fl.Cast("float64"), "x") if way != "held" else groups
        groups = groups.cache() if way in ("cached", "by records") else groups
        groups = groups.map(fl.Cast("float32"), "x") if way == "by records" else groups
        cut = (streamed(groups) if way == "stream after" else groups).window("x", "t", **shape)
        assert rows(cut) == (expected := windows(expected, ["x", "t"], **shape))
        if way != "stream after":
            assert len(cut) == len(expected)
            assert sorted(rows(cut.shuffle(1)), key=str) == sorted(expected, key=str)


@given(st.lists(st.integers(0, 7), min_size=1, max_size=5), SHAPES, st.booleans())
def test_windows_of_arrays_resume_at_every_step_and_draw_alike_when_streamed(lengths, shape, is_shuffled):
    arrays = [np.arange(length) + 100 * number for number, length in enumerate(lengths)]
    data = fl.from_arrays({"x": arrays, "n": np.arange(len(arrays))}, "x: int64[?]")
    data = data.shuffle(3) if is_shuffled else data
    with quietly():
        assert rows(data.window("x", **shape), 2) == windows(rows(data, 2), ["x"], **shape)
        ways = [data, data.map(lambda x: x, "x", schema="int64[?]")]
        drawn = [
            way.window("x", **shape).map(lambda n, rng: rng.integers(2**40), "n", seed=0, schema="int64")
            for way in ways
        ]
        assert rows(drawn[0], 1) == rows(drawn[1], 1)
        assert len(set(column(drawn[0]))) == len(drawn[0])
        assert_resumes_at_every_step(drawn[0].shuffle(0).batch(2), 1)
        assert_resumes_at_every_step(drawn[1].batch(2), 1)


@given(st.integers(10, 40), st.integers(1, 5), st.integers(1, 4), st.integers(1, 3))
def test_windows_equal_keras(tf, count, size, step, ahead):
    x = np.random.default_rng(count).random((count, 3), "f4")
    cut = tf.keras.utils.timeseries_dataset_from_array
    inputs = cut(x[:-ahead], None, size, step, batch_size=4).as_numpy_iterator()
    targets = cut(x[size:], None, ahead, step, batch_size=4).as_numpy_iterator()
    ours = fl.from_arrays({"x": x}).group().window(size=size, step=step, ahead=ahead).batch(4)
    assert rows(ours) == [{"x": plain(a), "x_ahead": plain(b)} for a, b in zip(inputs, targets, strict=True)]


def test_windows_stay_in_their_file_and_a_cache_makes_them_indexed():
    for number, count in enumerate([5, 4]):
        pd.DataFrame({"a": np.arange(count) + 10.0 * number, "b": 1.0}).to_pickle(f"{number}.pkl")
    frames = fl.from_files("*.pkl").map(fl.Frame(), "path", into="x").select("x")
    with pytest.raises(fl.PlanError, match=r"cannot know the lengths of 'x' before map\(Frame.*Add cache\(\)"):
        len(frames.window("x", size=3))
    for way in (frames, frames.cache(), frames.cache("stored")):
        assert [window[0][0] for window in column(way.window("x", size=3), "x")] == [0, 1, 2, 10, 11]
    assert len(frames.cache("stored").map(fl.Normalize(1, 2), "x").window("x", size=3).shuffle(0)) == 5


def test_behind_a_cache_it_holds_no_copy_of_the_series():
    for spec in ("float32[?, 4]", "float32[100000, 4]"):
        data = fl.from_arrays({"x": np.ones((2, 100_000, 4), "f4")}, f"x: {spec}")
        cut = data.cache("stored").window("x", size=8)
        assert cut[150_000]["x"].shape == (8, 4)
        stored = cut._node.child.source._reader._data
        assert series.held(cut._node, "x").spans[0] is stored


def test_a_step_before_group_runs_once_for_each_row():
    seen = []
    data = table([0] * 40).map(lambda t: seen.append(t) or t * 2, "t", schema="int64")
    cut = data.group("key").window(size=10).shuffle(0)
    assert len(rows(cut)) == len(rows(cut, 1)) == 31
    assert len(seen) <= 41


def test_a_step_that_opens_files_runs_only_for_the_rows_of_the_window():
    for number in range(30):
        np.save(f"{number:02}.npy", np.full(2, number))
    cut = fl.from_files("*.npy").map(fl.Npy(), "path", into="frame").group().window(size=3)
    for number in (*range(10), *range(13, 30)):
        np.save(f"{number:02}.npy", "no longer a frame")
    assert plain(cut[10]["frame"]) == [[10, 10], [11, 11], [12, 12]]
    assert [path[-6:] for path in cut[10]["path"]] == ["10.npy", "11.npy", "12.npy"]


def test_a_random_step_before_group_draws_anew_in_each_epoch_and_eval_leaves_it_out():
    noisy = table([0] * 6).map(lambda x, rng: x + rng.random(2, "f4"), "x", seed=0)
    cut = noisy.group("key").window(size=3)
    for epoch in (0, 1):
        assert rows(cut, epoch) == windows(grouped(rows(noisy, epoch), "key", "t"), ["t", "x"], 3)
    assert rows(cut.shuffle(0).eval()) == rows(table([0] * 6).group("key").window(size=3))


def test_what_group_made_is_followed_through_later_operations():
    groups = table([0, 0, 0, 1, 1, 1, 2, 2, 2]).group("key").rename(t="time").filter(lambda key: key != 1, "key")
    groups = groups.map(fl.OneHot(9), "time", into="hot").map(np.sum, "time", into="total").shuffle(0)
    cut = groups.window(size=2)
    assert str(cut.schema) == "key: int64; time: int64[2]; x: float32[2, 2]; hot: float32[2, 9]; total: int64"
    assert len(cut) == 4
    assert rows(cut, 3) == windows(rows(groups, 3), ["time", "x", "hot"], 2)
    assert column(groups.window(size=2).filter(lambda time: time[0] > 5, "time").eval(), "time") == [[6, 7], [7, 8]]


def test_a_series_that_a_step_replaces_is_still_cut_and_one_that_it_adds_is_told():
    groups = table([0, 0, 0]).group("key")
    padded = groups.select("t").map(fl.FixLength(4), "t")
    assert column(padded.window(size=3), "t") == [[0, 1, 2], [1, 2, 0]]
    assert "expected the length 4" in str(until_error(groups.map(fl.FixLength(4), "t").window(size=3))[1])
    with pytest.warns(fl.FeedlineWarning, match="does not cut 'double'"):
        groups.map(lambda t: 2 * t, "t", into="double").window(size=2)


def test_what_is_too_large_to_hold_is_not_held(monkeypatch):
    monkeypatch.setattr(series, "HELD_BYTES", 100_000)
    part = fl.from_arrays({"x": np.ones((3, 5000), "f4")}).cache()
    with pytest.warns(fl.FeedlineWarning, match=r"too much for window.*put cache\(dir\) right before"):
        assert plain(fl.concat(part, part).window("x", size=2)[-1]) == {"x": [1, 1]}


def test_the_rows_of_a_group_are_read_in_blocks_of_a_chunks_size(monkeypatch):
    monkeypatch.setattr(sizing, "CHUNK_BYTES", 1 << 20)
    sizes = []
    data = fl.from_arrays({"x": np.ones((500, 10_000), "f4")})
    data = data.map(lambda x: sizes.append(len(x)) or x.sum(axis=1), "x", batched=True, schema="float32")
    assert len(rows(data.group().window(size=499))) == 2
    assert max(sizes) <= 27


def test_several_keys_and_text():
    data = fl.from_arrays({"a": ["u", "v", "u", "u"], "b": [1, 1, 1, 2], "word": ["p", "q", "r", "s"]})
    assert rows(data.group("a", "b")) == [
        {"a": "u", "b": 1, "word": ["p", "r"]},
        {"a": "v", "b": 1, "word": ["q"]},
        {"a": "u", "b": 2, "word": ["s"]},
    ]
    cut = data.select("word").group().window(size=2, ahead=1).batch(2)
    assert rows(cut) == [{"word": [["p", "q"], ["q", "r"]], "word_ahead": [["r"], ["s"]]}]


def test_a_windows_state_moves_to_another_number_of_ranks():
    cut = table([0] * 14 + [1] * 13).group("key").window(size=2).shuffle(0)
    iterators = [cut.shard(rank, 2).iterate(epoch=1) for rank in range(2)]
    had = [plain(next(each)["t"]) for each in iterators for _ in range(4)]
    rest = [plain(row) for rank in range(3) for row in cut.shard(rank, 3).iterate(state=iterators[0].state())]
    assert sorted(had + [row["t"] for row in rest if row["_valid"]]) == sorted(column(cut, "t"))


def test_it_can_be_sent_to_another_process():
    import cloudpickle

    cut = table([0, 0, 0, 1, 1]).group("key", order="t").window(size=2).shuffle(0)
    assert rows(cut) == rows(pickle.loads(cloudpickle.dumps(cut)))


@pytest.mark.parametrize("prepare", [lambda data: data, streamed])
def test_short_records_are_counted(prepare):
    data = fl.from_arrays({"x": [[1, 2, 3], [4], [], [5, 6]]})
    with pytest.warns(fl.FeedlineWarning, match=r"needs 3 rows.*none for 3 of 4 records. The first is .*1, with 1\."):
        assert column(prepare(data).window("x", size=2, ahead=1), "x") == [[1, 2]]


def test_an_endless_stream_tells_of_short_records_at_once():
    with pytest.warns(fl.FeedlineWarning, match="gives none for"):
        assert len(rows(fl.from_arrays({"x": [[1, 2], [3]]}).repeat().window("x", size=2).take(9))) == 9


def test_gaps_and_repeats_warn_with_counts_and_split_no_group(tmp_path):
    days = [1, 2, 3, 6, 7, 7, 9, 10]
    (tmp_path / "a.csv").write_text("date,v\n" + "".join(f"2020-01-{day:02},{day}\n" for day in days))
    with pytest.warns(fl.FeedlineWarning) as caught:
        groups = fl.from_csv("a.csv").group(order="date")
    repeats, gaps = (str(each.message) for each in caught)
    assert "'date' is repeated in 1 record, first 2020-01-07 00:00:00 at a.csv, row 5 (line 7)" in repeats
    assert "2 gaps, with 3 steps of 1 day missing in all, first after 2020-01-03" in gaps
    assert column(groups, "v") == [days]
    assert str(groups.schema["date"]) == "datetime[?]"


def test_months_and_changes_of_the_clock_are_no_gaps():
    for times in (pd.date_range("2019-01", periods=30, freq="MS"), pd.date_range("2020-03-20", periods=20, tz="CET")):
        frame = pd.DataFrame({"t": times, "v": range(len(times))})[::-1]
        assert column(fl.from_arrays(frame).group(order="t"), "v") == [list(range(len(times)))]


def test_a_bad_cell_costs_only_the_windows_that_hold_it(tmp_path):
    (tmp_path / "a.csv").write_text("t,v\n" + "".join(f"{t},{'' if t == 4 else t}\n" for t in range(9)))
    cut = fl.from_csv("a.csv").group(order="t").window(size=2, ahead=1)
    before, error = until_error(cut)
    assert [row["v"] for row in before] == [[0, 1], [1, 2]]
    assert "a.csv, row 4 (line 6), 'v'" in str(error)
    errors = []
    assert column(cut.skip_errors(report=errors.append), "v") == [[0, 1], [1, 2], [5, 6], [6, 7]]
    assert len(errors) == 3
    between = fl.from_csv("a.csv").group(order="t").map(fl.Stack(), "t", "v", into="x").select("x").window(size=3)
    assert [x[0][0] for x in column(between.skip_errors(report=errors.append), "x")] == [0, 1, 5, 6]
    with pytest.warns(fl.FeedlineWarning, match="row 4.*which spoils its group of 9 rows"):
        assert not rows(fl.from_csv("a.csv").group().shuffle(0, window=2).window(size=2).skip_errors())
    assert column(cut.select("t"), "t") == [[t, t + 1] for t in range(7)]
    filled = fl.from_csv("a.csv").map(fl.Impute(-1), "v").group(order="t").window(size=2)
    assert column(filled, "v")[3:5] == [[3, -1], [-1, 5]]


@pytest.mark.parametrize("prepare", [lambda data: data, lambda data: data.map(lambda x: x, "x")])
def test_a_bad_record_is_reported_once(prepare):
    errors = []
    cut = prepare(fl.from_arrays({"x": [[1, 2, 3], None, [4, 5]]})).window("x", size=2)
    assert column(cut.skip_errors(report=errors.append), "x") == [[1, 2], [2, 3], [4, 5]]
    assert [error.place for error in errors] == ["row 1"]
    assert until_error(cut)[1].place == "row 1"


@pytest.mark.parametrize("prepare", [lambda data: data, streamed])
def test_columns_of_other_lengths_are_an_error(prepare):
    data = fl.from_arrays({"x": [[1, 2], [3, 4, 5]], "y": [[1, 2], [3, 4]]}, "y: int64[?]")
    _, error = until_error(prepare(data).window("x", "y", size=2).skip_errors())
    assert "1, 'y': expected the length 3, as in 'x', found 2" in str(error)


def test_rows_of_other_shapes_are_an_error():
    data = fl.from_arrays({"key": [0, 0, 1, 1], "x": [[1], [2], [3, 4], [5]]}).group("key")
    before, error = until_error(data)
    assert before == [{"key": 0, "x": [[1], [2]]}]
    assert "expected the shape [2] in all of its group, found [1] at row 3" in str(error)


def test_a_time_that_is_no_number_is_an_error():
    with pytest.raises(fl.DataError, match="row 1, 't': cannot order by the value nan"):
        fl.from_arrays({"t": np.array([1, np.nan]), "v": [1, 2]}).group(order="t")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: data.window("t", size=2), r"'t' is int64, which has none.*put group\(\) before"),
        (lambda data: data.window(size=2), "takes the columns to cut"),
        (lambda data: data.group().window(size=0), "size must be at least 1"),
        (lambda data: data.group().batch(1).window(size=1), "Put it before batch"),
        (lambda data: data.group("key").shard(0, 2).window(size=1), "Put it before shard"),
        (lambda data: data.rename(t="x_ahead").group().window(size=1, ahead=1), "adds 'x_ahead'"),
        (lambda data: data.shuffle(0).group("key"), "group must come before shuffle"),
        (lambda data: data.group("key", order="x"), "one time or number"),
        (lambda data: data.group("key", order="key"), "each column once"),
        (lambda data: data.group("kee"), "Did you mean 'key'"),
        (lambda data: streamed(data).map(lambda t, rng: t, "t", seed=0).group(), "would freeze"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(fl.PlanError, match=message):
        build(table([0, 0, 1]))


def test_the_draws_of_windows_are_pinned():
    cut = fl.from_arrays({"x": [[1, 2, 3], [4, 5, 6]]}).window("x", size=2)
    assert column(cut.map(lambda x, rng: rng.integers(1000), "x", seed=0).shuffle(0), "x", 1) == [852, 944, 814, 280]
