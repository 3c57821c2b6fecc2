import gc
import warnings
import weakref
import zlib

import numpy as np
import pytest
from helpers import assert_resumes_at_every_step, column, plain, rows, streamed, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.ops import pack, pack_plans


def documents(lengths, first=1):
    """No two tokens are alike."""
    offsets = np.cumsum([0, *lengths])
    return fl.from_arrays({"ids": fl.Ragged(np.arange(offsets[-1], dtype="i4") + first, offsets)})


def segments(row, name="ids"):
    """Also checks the numbers, the positions and the padding."""
    numbers = row["ids_segment"]
    found = [
        [value for value, own in zip(row[name], numbers, strict=True) if own == number]
        for number in range(1, max(numbers) + 1)
    ]
    padding = [0] * (len(numbers) - sum(map(len, found)))
    assert all(found)
    assert numbers == [number for number, each in enumerate(found, 1) for _ in each] + padding
    assert row["ids_position"] == [position for each in found for position in range(len(each))] + padding
    assert row["ids"][len(numbers) - len(padding) :] == padding
    return found


def best_fit(lengths, length):
    packed = []
    for size in sorted(lengths, reverse=True):
        fitting = [row for row in packed if sum(row) + size <= length]
        packed += [] if fitting else [[]]
        max(fitting or packed[-1:], key=sum).append(size)
    return packed


@st.composite
def corpora(draw, longest=1):
    length = draw(st.integers(1, 12))
    return draw(st.lists(st.integers(1, longest * length), max_size=25)), length


@given(corpora(), st.booleans(), st.integers(0, 3))
def test_whole_records_are_packed_once_each_by_best_fit(corpus, is_shuffled, epoch):
    lengths, length = corpus
    data = documents(lengths).shuffle(1) if is_shuffled else documents(lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack_plans.blocks, "__defaults__", (4,))
        packed = data.pack("ids", length=length)
        found = list(map(segments, rows(packed, epoch)))
    assert sorted(each for row in found for each in row) == sorted(column(data, "ids"))
    assert len(packed) == len(found)
    assert sorted(sum(map(len, row)) for row in found) == sorted(map(sum, best_fit(lengths, length)))
    if not is_shuffled:
        assert found == sorted(map(sorted, found))


@given(corpora(longest=3), st.sampled_from(["indexed", "shuffled", "streamed"]), st.integers(0, 3), st.integers(1, 9))
def test_split_cuts_the_records_laid_end_to_end(chunk_rows, corpus, way, epoch, most):
    chunk_rows(most)
    (lengths, length), data = corpus, documents(corpus[0])
    data = {"indexed": data, "shuffled": data.shuffle(0), "streamed": streamed(data)}[way]
    tokens = [(number, token) for number, ids in enumerate(column(data, "ids", epoch)) for token in ids]
    cut = [tokens[start : start + length] for start in range(0, len(tokens), length)]
    expected = [[[token for own, token in row if own == number] for number in dict(row)] for row in cut]
    packed = data.pack("ids", length=length, split=True)
    assert list(map(segments, rows(packed, epoch))) == expected
    assert way == "streamed" or len(packed) == -(-sum(lengths) // length)


@given(corpora())
def test_a_stream_is_packed_alike_wherever_its_chunks_end(chunk_rows, corpus):
    packed, results = streamed(documents(corpus[0])).pack("ids", length=corpus[1]), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pack, "_MOST_POOLED", 4)
        for most in (1, 3, 100):
            chunk_rows(most)
            results.append(rows(packed))
    assert results[0] == results[1] == results[2]
    assert sorted(each for row in results[0] for each in segments(row)) == column(documents(corpus[0]), "ids")


@given(corpora(), st.booleans(), st.booleans())
def test_it_resumes_at_every_step(corpus, split, is_streamed):
    data = documents(corpus[0]).shuffle(0, window=5 if is_streamed else None)
    assert_resumes_at_every_step(data.pack("ids", length=corpus[1], split=split).batch(2), 1)


@pytest.mark.parametrize("prepare", [lambda data: data, lambda data: data.shuffle(0, window=100)])
@pytest.mark.parametrize(
    ("draw", "length"),
    [
        (lambda rng: rng.lognormal(5.7, 0.8, 8000).clip(8, 2048), 2048),
        (lambda rng: rng.integers(16, 512, 8000), 2048),
        (lambda rng: rng.integers(5, 60, 8000), 256),
    ],
)
def test_rows_of_short_records_are_98_percent_full(prepare, draw, length):
    data = prepare(documents(draw(np.random.default_rng(0)).astype(int))).pack("ids", length=length)
    assert np.mean([np.mean(row["ids_segment"] > 0) for row in data]) > 0.98


def test_each_epoch_has_as_many_rows_with_other_records_in_another_order():
    packed = documents(np.random.default_rng(0).integers(1, 20, 400)).shuffle(0).pack("ids", length=32)
    first, second = (list(map(segments, rows(packed, epoch))) for epoch in (0, 1))
    sizes = [[sorted(map(len, row)) for row in each] for each in (first, second)]
    assert sizes[0] != sizes[1]
    assert sorted(sizes[0]) == sorted(sizes[1])
    assert len({str(sorted(row)) for row in first} & {str(sorted(row)) for row in second}) < len(first) / 5
    assert rows(packed.repeat(2)) == rows(packed, 0) + rows(packed, 1)
    assert rows(packed.eval(), 1) == rows(packed.eval(), 0)


@pytest.mark.parametrize("split", [False, True])
def test_a_state_moves_to_another_number_of_ranks_after_a_mix(split):
    lengths = np.random.default_rng(0).integers(1, 9, 50)
    parts = [documents(lengths, 1), documents(lengths[:9], 1000)]
    mixed = fl.mix(*(part.shuffle(0).pack("ids", length=8, split=split) for part in parts), weights=[1, 1])
    whole = column(mixed, "ids", 1)
    assert abs(2 * sum(ids[0] >= 1000 for ids in whole) - len(mixed)) <= 1
    for steps in range(len(mixed) // 2):
        with mixed.shard(0, 2).iterate(epoch=1, step=steps) as iterator:
            state = iterator.state()
        rest = [plain(row) for rank in range(3) for row in mixed.shard(rank, 3).iterate(state=state)]
        assert sorted(row["ids"] for row in rest if row["_valid"]) == sorted(whole[2 * steps :])


@pytest.mark.parametrize("prepare", [lambda data: data, lambda data: data.cache("stored"), streamed])
@pytest.mark.parametrize("split", [False, True])
def test_several_columns_stay_in_step(prepare, split):
    ids = column(documents([3, 1, 4, 2, 2]), "ids")
    both = {"ids": ids, "loss": [[token % 2 == 0 for token in each] for each in ids]}
    both["pair"] = [np.array([[token, -token] for token in each], "f4") for each in ids]
    packed = prepare(fl.from_arrays(both)).pack("ids", "loss", "pair", length=5, split=split, pad={"pair": -0.5})
    assert str(packed.schema).endswith(
        "loss: bool[5]; pair: float32[5, 2]; ids_segment: int32[5]; ids_position: int32[5]"
    )
    for row in rows(packed):
        assert row["loss"] == [token > 0 and token % 2 == 0 for token in row["ids"]]
        assert row["pair"] == [[token, -token] if token else [-0.5, -0.5] for token in row["ids"]]
    assert column(packed.select("ids_position"), "ids_position") == column(packed, "ids_position")


def test_it_stays_indexed_through_what_keeps_the_lengths():
    data = documents([3, 1, 4, 2, 2, 5]).map(len, "ids", into="n").cache().map(fl.Cast("int64"), "ids").shuffle(0)
    data = data.filter(lambda n: n < 5, "n").select("ids").rename(ids="other").rename(other="ids")
    for each in (data, fl.concat(documents([4, 4]).shuffle(0), documents([1, 3], 20).shuffle(1))):
        packed = each.pack("ids", length=4)
        assert len(packed) == 3
        assert sorted(ids for row in rows(packed, 2) for ids in segments(row)) == sorted(column(each, "ids"))
    with pytest.raises(fl.PlanError, match=r"cannot know the lengths of 'ids' before map.*Add cache\(\)"):
        len(data.map(lambda ids: ids[:1], "ids").pack("ids", length=4))
    with pytest.raises(fl.PlanError, match=r"comes after take\(2\)"):
        len(data.take(2).pack("ids", length=4))


@pytest.mark.parametrize("prepare", [lambda data: data, streamed])
def test_bad_records(prepare):
    _, error = until_error(prepare(documents([2, 5, 1])).pack("ids", length=4))
    assert "1, 'ids': expected a length of at most 4, as in pack, found 5.\nTo cut such" in str(error)
    both = prepare(fl.from_arrays({"a": [[1, 2], [3]], "b": [[1, 2], [3, 4]]}, "b: int64[?]"))
    for split in (False, True):
        _, error = until_error(both.pack("a", "b", length=2, split=split))
        assert "1, 'b': expected the length 1, as in 'a', found 2" in str(error)
    _, error = until_error(prepare(fl.from_arrays({"a": [[1], []], "b": [[1], [2]]})).pack("a", "b", length=2))
    assert "1, 'b': expected the length 0" in str(error)


@pytest.mark.parametrize("prepare", [lambda data: data, streamed])
@pytest.mark.parametrize("split", [False, True])
def test_empty_records_are_counted(prepare, split):
    with pytest.warns(fl.FeedlineWarning, match="leaves out 3 empty records"):
        packed = rows(prepare(documents([0, 2, 0, 2, 0])).pack("ids", length=4, split=split))
    assert list(map(segments, packed)) == [[[1, 2], [3, 4]]]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fl.FeedlineWarning)
        assert rows(prepare(documents([0, 0])).pack("ids", length=4, split=split)) == []


@pytest.mark.parametrize("split", [False, True])
def test_a_plan_is_freed_with_its_dataset(split):
    packed = documents([1, 2, 3]).shuffle(0).pack("ids", length=4, split=split)
    plan = weakref.ref(packed._node)
    assert len(rows(packed)) == 2
    del packed
    gc.collect()
    assert plan() is None


def test_a_shuffle_of_repeats_does_not_plan_each_epoch_again_and_again(monkeypatch):
    planned = []
    monkeypatch.setattr(pack, "Filled", lambda *given: planned.append(1) or pack_plans.Filled(*given))
    repeats = documents([1, 2, 3] * 20).shuffle(0).pack("ids", length=3).repeat(10).shuffle(0)
    assert len([repeats[position] for position in range(len(repeats))]) == 400
    assert len(planned) < 25


def test_a_stream_is_read_no_further_than_its_pool():
    made = []

    def endless():
        while True:
            made.append(1)
            yield {"ids": [1, 2, 3]}

    packed = fl.from_generator(endless).pack("ids", length=6).options(workers=0)
    assert len(packed.head(3)) == 3
    assert len(made) < 5000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: data.pack(length=4), "takes the columns"),
        (lambda data: data.map(len, "ids", into="n").pack("ids", length=4), r"no place for 'n'.*select\('ids'\)"),
        (lambda data: data.map(str, "ids").pack("ids", length=4), "Tokenize turns text into numbers"),
        (lambda data: data.pack("ids", length=4, pad=0.5), "Cannot pad int32"),
        (lambda data: data.pack("ids", length=4, pad={"idz": 1}), "Did you mean 'ids'"),
        (lambda data: data.pack("ids", length=2**30), "at most 16,777,216"),
        (lambda data: data.shard(0, 2).pack("ids", length=4), "Put it before shard"),
        (lambda data: data.pack("ids", length=4).skip_errors(), "Put skip_errors before"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(fl.PlanError, match=message):
        build(documents([1, 2]))


@pytest.mark.parametrize(
    ("split", "window", "checksum"),
    [(False, None, 2947835016), (False, 50, 1690361568), (True, None, 3553070279), (True, 50, 2722915909)],
)
def test_its_orders_are_pinned(split, window, checksum):
    packed = documents(np.arange(3000) * 7 % 23 + 1).shuffle(1, window=window).pack("ids", length=32, split=split)
    assert zlib.crc32(str(column(packed, "ids", 2)).encode()) == checksum
