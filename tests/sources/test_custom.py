"""from_source and from_sequence."""

import collections
import contextlib
import copy
import json
import os
import pickle
import threading
import time

import numpy as np
import pytest
from helpers import column, numbers, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.engine.iterator import ChunkIterator
from feedline.engine.pieces import cut


class Base(fl.Source):
    schema = "n: int64; word: text; x: float32[?]"

    def __init__(self, sizes=(4, 0, 7, 2)):
        self.bounds, self.asked = np.cumsum([0, *sizes]).tolist(), []

    def block(self, ns, columns):
        self.asked.append(columns)
        return {"n": ns, "word": [f"w{n}" for n in ns], "x": [np.full(n % 3, n, "f4") for n in ns]}


class Taken(Base):
    def __len__(self):
        return self.bounds[-1]

    def take(self, positions, columns):
        return self.block(positions, columns)


class Scanned(Base):
    def parts(self):
        return list(range(len(self.bounds) - 1))

    def scan(self, part, columns):
        own = np.arange(*self.bounds[part : part + 2])
        yield from (self.block(own[start : start + 3], columns) for start in range(0, len(own) + 1, 3))


class Both(Taken, Scanned):
    def part_length(self, part):
        return self.bounds[part + 1] - self.bounds[part]


ALL = [{"n": n, "word": f"w{n}", "x": [n] * (n % 3)} for n in range(13)]
every_source = pytest.mark.parametrize("source", [Taken, Scanned, Both])
any_workers = pytest.mark.parametrize("workers", [0, 2])


def draw(n, rng):
    return rng.random()


def changed(source, change):
    class Changed(source):
        def block(self, ns, columns):
            return change(super().block(ns, columns))

    return fl.from_source(Changed())


@every_source
@any_workers
def test_a_source_gives_its_records(source, workers):
    dataset = fl.from_source(own := source()).options(workers=workers)
    assert column(dataset.select("word"), "word") == [row["word"] for row in ALL]
    assert {tuple(names) for names in own.asked} == {("word",)}
    assert rows(dataset) == rows(pickle.loads(pickle.dumps(dataset))) == ALL
    assert column(dataset.batch(5, pad=0)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11, 12]]
    assert rows(fl.from_source(source(())).options(workers=workers).take(0)) == []


@pytest.mark.parametrize("source", [Taken, Both])
def test_with_take_it_has_the_orders_and_draws_of_arrays(source):
    for use in (
        lambda ds: ds.shuffle(3),
        lambda ds: ds.split({"a": 0.6, "b": 0.4}, 1)["b"],
        lambda ds: ds.shuffle(0).shard(1, 3),
        lambda ds: ds.map(draw, "n", seed=0),
    ):
        assert rows(use(fl.from_source(source()).select("n")), 2) == rows(use(numbers(13)), 2)
    assert len(fl.from_source(source())) == 13 and fl.from_source(source())[-1]["word"] == "w12"


def test_without_take_it_is_a_stream():
    dataset = fl.from_source(Scanned()).select("n")
    for use in (lambda ds: ds.shuffle(0, window=4), lambda ds: ds.shard(2, 3)):
        assert rows(use(dataset), 1) == rows(use(numbers(13)), 1)
    for use in (lambda ds: ds.shuffle(0), lambda ds: ds.split({"a": 0.5, "b": 0.5})):
        with pytest.raises(fl.PlanError, match="Scanned has no take"):
            use(dataset)
    assert column(dataset.cache().shuffle(1)) == column(numbers(13).shuffle(1))


def test_a_record_has_the_same_draws_taken_and_scanned():
    drawn = fl.from_source(Both()).map(draw, "n", into="draw", seed=0)
    scanned = rows(drawn.shuffle(0, window=3, parts=True))
    assert sorted(scanned, key=lambda row: row["n"]) == rows(drawn)


@every_source
@any_workers
def test_it_resumes_at_every_step(source, workers):
    def build():
        dataset = fl.from_source(source()).map(draw, "n", into="draw", seed=0).options(workers=workers)
        return dataset.shuffle(1, window=4 if source is Scanned else None).batch(2, pad=0)

    iterator, whole = build().iterate(epoch=1), rows(build(), 1)
    for step in range(len(whole) + 1):
        rest = build().iterate(state=json.loads(json.dumps(iterator.state())))
        assert [row["draw"].tolist() for row in rest] == [row["draw"] for row in whole[step:]]
        next(iterator, None)


@every_source
def test_states_and_caches_go_by_the_fingerprint(source):
    class Versioned(source):
        def fingerprint(self):
            return self.version

    def opened(version):
        own = Versioned()
        own.version = version
        return own, fl.from_source(own)

    for version, is_read in [(1, True), (1, False), (2, True)]:
        own, dataset = opened(version)
        assert rows(dataset.cache("kept")) == ALL and bool(own.asked) == is_read
    with pytest.raises(fl.PlanError, match="other data"):
        opened(1)[1].iterate(state=opened(2)[1].iterate().state())


@every_source
def test_without_a_fingerprint_a_cache_on_disk_needs_a_key(source):
    with pytest.raises(fl.PlanError, match=r"has no fingerprint.*key="):
        fl.from_source(source()).cache("kept")
    for is_read in (True, False):
        assert rows(fl.from_source(own := source()).cache("kept", key="v1")) == ALL and bool(own.asked) == is_read
    cached = fl.from_source(own := source()).cache()
    assert rows(cached) == ALL and (count := len(own.asked)) and rows(cached, 1) == ALL and len(own.asked) == count


def text_at_six(block):
    return block | {"x": ["six" if n == 6 else x for n, x in zip(block["n"], block["x"], strict=True)]}


def raise_at_eight(block):
    if 8 in block["n"]:
        raise KeyError("eight")
    return block


@any_workers
@pytest.mark.parametrize(("source", "place"), [(Taken, "Changed, record 6"), (Scanned, "Changed, part 2, record 2")])
def test_a_bad_value_is_placed_and_can_be_skipped(source, place, workers):
    dataset, reported = changed(source, text_at_six).options(workers=workers), []
    before, error = until_error(dataset)
    assert before == ALL[:6] and (error.place, error.field) == (place, "x")
    assert rows(dataset.skip_errors(report=reported.append)) == ALL[:6] + ALL[7:]
    assert [error.place for error in reported] == [place]
    later = changed(source, dict).map(lambda n: 1 // (int(n) - 6), "n")
    assert until_error(later)[1].place == place


@any_workers
def test_a_failure_of_take_is_one_records_and_of_scan_is_the_end(workers):
    taken, scanned = (changed(source, raise_at_eight).options(workers=workers) for source in (Taken, Scanned))
    before, error = until_error(taken)
    assert before == ALL[:8] and "Changed, record 8: Changed.take raised KeyError" in str(error)
    assert isinstance(error.__cause__, KeyError) and rows(taken.skip_errors(report=id)) == ALL[:8] + ALL[9:]
    for dataset in (scanned, scanned.skip_errors(report=id)):
        before, error = until_error(dataset)
        assert before == ALL[:7] and "part 2, record 3: Changed.scan raised KeyError" in str(error)


@pytest.mark.parametrize("source", [Taken, Scanned])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda block: None, "expected a dict with"),
        (lambda block: {"n": block["n"]}, r"found \['n'\]"),
        (lambda block: block | {"word": [*block["word"], "more"]}, "one value for each"),
        (lambda block: block | {"n": 5}, "several records"),
        (lambda block: block | {"n": np.array(5)}, "one value for each"),
    ],
)
def test_a_result_of_the_wrong_form_is_never_skipped(source, change, words):
    with pytest.raises(fl.DataError, match=words):
        rows(changed(source, change).skip_errors(report=id))


@pytest.mark.parametrize("source", [Taken, Scanned])
def test_values_are_not_narrowed_and_buffers_may_be_reused(source):
    assert until_error(changed(source, lambda block: block | {"n": block["n"] + 0.5}))[1].field == "n"
    buffer = np.zeros(99, np.int64)

    def reusing(block):
        buffer[: len(block["n"])] = block["n"]
        return block | {"n": buffer[: len(block["n"])]}

    assert column(changed(source, reusing).options(workers=0).batch(13, pad=0)) == [list(range(13))]


@pytest.mark.parametrize("off", [-1, 1])
def test_a_wrong_part_length_is_an_error(off):
    class Miscounted(Scanned):
        def part_length(self, part):
            return 3 + off

    dataset = fl.from_source(Miscounted((3, 3)))
    for each in (dataset, dataset.shard(1, 2, by="part")):
        assert f"part_length says {3 + off}" in str(until_error(each)[1])


def test_what_is_no_source_is_refused():
    for source in (Taken, [1], Base(), type("Bare", (fl.Source,), {})(), type("Empty", (Taken,), {"schema": ""})()):
        with pytest.raises(fl.PlanError, match=r"subclass of Source|needs a schema|one or more columns"):
            fl.from_source(source)


@every_source
@any_workers
@pytest.mark.parametrize("ending", ["whole", "closed", "cached", "by part"])
def test_each_thread_enters_and_leaves_its_own_copy(source, workers, ending, chunk_rows):
    chunk_rows(2)
    entered, left = [], []

    class Connected(source):
        @contextlib.contextmanager
        def for_thread(self):
            own = copy.copy(self)
            own.thread = threading.get_ident()
            entered.append(own.thread)
            yield own
            left.append(threading.get_ident())

        def block(self, ns, columns):
            assert self.thread == threading.get_ident()
            return super().block(ns, columns)

    dataset = fl.from_source(Connected()).options(workers=workers)
    if ending == "closed":
        with dataset.repeat().iterate() as iterator:
            assert next(iterator)["n"] == 0
    elif ending == "by part" and source is not Taken:
        assert sorted(column(dataset.shuffle(0, window=2, parts=True))) == list(range(13))
    else:
        assert rows(dataset.cache() if ending == "cached" else dataset) == ALL
    assert entered and sorted(entered) == sorted(left)


@every_source
def test_a_failure_to_connect_is_no_bad_record(source):
    class Unreachable(source):
        def for_thread(self):
            raise ValueError("wrong password")

    with pytest.raises(fl.DataError, match="wrong password"):
        rows(fl.from_source(Unreachable()).skip_errors(report=id))


@every_source
@given(sizes=st.lists(st.integers(0, 6), min_size=1, max_size=5).filter(any), count=st.integers(1, 7))
def test_pieces_for_ray_are_together_the_whole(source, sizes, count):
    dataset = fl.from_source(source(sizes)).map(draw, "n", into="draw", seed=0, schema="float64")
    plans = [pickle.loads(pickle.dumps(piece.of(dataset._node))) for piece in cut(dataset._node, count, exactly=True)]
    found = [row["draw"] for plan in plans for chunk in ChunkIterator(plan, ["draw"], 2, 0) for row in chunk.records()]
    assert len(plans) == count and found == column(dataset, "draw", 2)


Pair = collections.namedtuple("Pair", "word count")


@pytest.mark.parametrize(
    ("items", "names", "last"),
    [
        ([3, 4], None, {"item": 4}),
        (range(5), "n", {"n": 4}),
        ([[1, 2], [3]], None, {"item": [3]}),
        ([("a", 1), ("b", 2)], None, {"item_0": "b", "item_1": 2}),
        ([["a", 1], ["b", 2]], ["word", "count"], {"word": "b", "count": 2}),
        ([Pair("a", 1), Pair("b", 2)], None, {"word": "b", "count": 2}),
        ([{"position": 7, "b": b"x"}, {"b": b"y", "position": 9}], None, {"position": 9, "b": b"y"}),
        ([{"a": 1, "b": None}], "a", {"a": 1}),
    ],
)
def test_items_become_columns(items, names, last):
    dataset = fl.from_sequence(items, names)
    assert len(dataset) == len(items) and list(dataset.schema) == list(last) and rows(dataset)[-1] == last


def test_a_sequence_is_indexed_and_takes_a_schema():
    assert rows(fl.from_sequence(range(20), "n").shuffle(1).shard(1, 3), 2) == rows(
        numbers(20).shuffle(1).shard(1, 3), 2
    )
    dataset = fl.from_sequence([(1, [2, 3])], ["a", "b"], "b: float32[2]")
    assert dataset.schema == fl.Schema("a: int64; b: float32[2]") and rows(dataset) == [{"a": 1, "b": [2, 3]}]
    assert len(fl.from_sequence([], schema="a: int64")) == 0
    for items in ("text", {"a": [1]}, iter([1]), {1}):
        with pytest.raises(fl.PlanError, match="with len and"):
            fl.from_sequence(items)


def test_dicts_within_a_dict_give_columns():
    items = [{"m": {"x": 1, "in": {"y": 2}}, "a/b": 3}]
    assert rows(fl.from_sequence(items)) == [{"m/x": 1, "m/in/y": 2, "a/b": 3}]
    assert rows(fl.from_sequence(items, ["a/b", "m/in/y"])) == [{"a/b": 3, "m/in/y": 2}]
    declared = fl.from_sequence([{"m": {"x": 1}}, {"m": 3}], schema="m: int64")
    assert rows(declared.skip_errors(1, report=id)) == [{"m": 3}]
    with pytest.raises(fl.DataError, match="two values of this name"):
        rows(fl.from_sequence([{"m": {"x": 1}, "m/x": 2}]))


@pytest.mark.parametrize(("bad", "field"), [((1, 2, 3), None), (("x", 2), "a"), (None, None)])
def test_a_bad_item_is_placed_and_can_be_skipped(bad, field):
    dataset = fl.from_sequence([(1, 2), bad, (5, 6)], ["a", "b"])
    before, error = until_error(dataset)
    assert before == [{"a": 1, "b": 2}] and (error.place, error.field) == ("list, item 1", field)
    assert column(dataset.skip_errors(report=id), "a") == [1, 5]


def test_a_cache_on_disk_follows_a_lists_items_and_needs_a_key_for_other_objects():
    for items in ([1, 2], [1, 3]):
        assert column(fl.from_sequence(items, "n").cache("kept")) == items
    with pytest.raises(fl.PlanError, match="key="):
        fl.from_sequence(Crowd()).cache("kept")


class Crowd:
    """Each item says how many threads were in it, and in which process."""

    inside = 0

    def __len__(self):
        return 24

    def __getitem__(self, i):
        self.inside += 1
        time.sleep(0.001)
        seen = self.inside
        self.inside -= 1
        return {"n": i, "inside": seen, "process": os.getpid()}


def test_one_thread_is_in_the_object_unless_workers_says_more(chunk_rows):
    chunk_rows(1)
    assert set(column(fl.from_sequence(Crowd()).options(workers=4), "inside")) == {1}
    barrier = threading.Barrier(2, timeout=30)

    class Meeting(Crowd):
        def __getitem__(self, i):
            if i in (1, 2):
                barrier.wait()
            return super().__getitem__(i)

    found = rows(fl.from_sequence(Meeting(), workers=2).options(workers=4))
    assert [row["n"] for row in found] == list(range(24)) and max(row["inside"] for row in found) <= 2


def test_processes_read_copies_of_the_object():
    found = rows(fl.from_sequence(Crowd(), processes=True).options(workers=2).shuffle(0))
    assert [row["n"] for row in found] == column(numbers(24).shuffle(0))
    assert os.getpid() not in {row["process"] for row in found}


def test_a_torch_dataset_gives_what_its_loader_does(torch):
    from PIL import Image

    tensors = torch.utils.data.TensorDataset(torch.arange(30.0).reshape(5, 2, 3), torch.arange(5))
    dataset = fl.from_sequence(tensors, ["x", "y"]).batch(2)
    assert rows(dataset) == [{"x": x.tolist(), "y": y.tolist()} for x, y in torch.utils.data.DataLoader(tensors, 2)]
    assert [spec.dtype for spec in dataset.schema.values()] == ["float32", "int64"]

    class Photos(torch.utils.data.Dataset):
        def __len__(self):
            return 3

        def __getitem__(self, i):
            return Image.new("RGB", (2, 1), (i, 5, 6)), i

    subset = torch.utils.data.Subset(Photos(), [2, 0])
    assert rows(fl.from_sequence(subset, ["image", "label"]))[0] == {"image": [[[2, 5, 6]] * 2], "label": 2}


def test_a_state_tells_sources_and_lists_apart_by_what_they_hold():
    class From(Taken):
        def __init__(self, start):
            super().__init__()
            self.start = start

    for make, one, other in [(lambda n: fl.from_source(From(n)), 0, 100), (fl.from_sequence, [1, 2, 3], [1, 5, 3])]:
        state = make(one).iterate().state()
        assert len(list(make(one).iterate(state=state))) == len(make(one))
        with pytest.raises(fl.PlanError, match="other data"):
            make(other).iterate(state=state)


def test_the_fingerprint_answers_for_what_cannot_be_hashed():
    lock = threading.Lock()

    class Locked(Taken):
        def take(self, positions, columns):
            with lock:
                return super().take(positions, columns)

        def fingerprint(self):
            return 1

    for is_read in (True, False):
        assert rows(fl.from_source(own := Locked()).cache("kept")) == ALL and bool(own.asked) == is_read


def test_slips_in_a_source_are_named():
    class OneByOne(Scanned):
        def scan(self, part, columns):
            yield {"n": 1, "word": "w", "x": [1.0]}

    with pytest.raises(fl.DataError, match="several records for 'n', found 1"):
        rows(fl.from_source(OneByOne()))
    with pytest.raises(fl.PlanError, match="methods"):
        fl.from_source(type("Listed", (Scanned,), {"parts": [0]})())


def test_names_that_repeat_and_pandas_labels_are_refused():
    with pytest.raises(fl.PlanError, match="once"):
        fl.from_sequence([(1, 2)], ["a", "a"])
    with pytest.raises(fl.PlanError, match="from_arrays"):
        fl.from_sequence(pytest.importorskip("pandas").Series([1, 2], index=[1, 0]))
