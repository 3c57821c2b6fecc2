"""Random pipelines of all the operations, held to the same operations on lists."""

import json

import numpy as np
import pytest
from helpers import numbers
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.engine.iterator import ChunkIterator
from feedline.ops.repeat import Repeat

# In the reference a record is its number, and a batch is a list of records.
BAD, FILLER = "bad", None


def fail_on_multiples(n, k):
    if n % k == k - 1:
        raise ValueError("no good")
    return n


OPERATIONS = {
    "take": lambda ds, k: ds.take(5 * k),
    "skip": lambda ds, k: ds.skip(k),
    "repeat": lambda ds, k: ds.repeat(k % 3 + 1),
    "cycle": lambda ds, k: ds.repeat().take(4 * k),
    "map": lambda ds, k: ds.map(lambda n: n + k, "n"),
    "draw": lambda ds, k: ds.map(lambda n, rng: np.full(np.shape(n), rng.random()), "n", into="draw", seed=k),
    "fail": lambda ds, k: ds.map(lambda n: fail_on_multiples(n, k + 1), "n", schema="int64"),
    "filter": lambda ds, k: ds.filter(lambda n: np.max(n) % k != 1, "n"),
    "flat_map": lambda ds, k: ds.flat_map(lambda n: [n, n + 1][: (n + k) % 3], "n", schema="int64"),
    "select": lambda ds, k: ds.select("n"),
    "rename": lambda ds, k: ds.rename(n="other").rename(other="n"),
    "eval": lambda ds, k: ds.eval(),
    "shuffle": lambda ds, k: ds.shuffle(k),
    "window": lambda ds, k: ds.shuffle(k, window=k + 2),
    "split": lambda ds, k: ds.split({"a": 0.7, "b": 0.3}, k)["a"],
    "shard": lambda ds, k: ds.shard(k % 3, 3),
    "shard_dropping": lambda ds, k: ds.shard(k % 2, 2, remainder="drop"),
    "batch": lambda ds, k: ds.batch(k, drop_last=k == 4),
    "bucket": lambda ds, k: ds.bucket("n", k, boundaries=[5, 12], drop_last=k == 3),
    "cache": lambda ds, k: ds.cache(),
    "skip_errors": lambda ds, k: ds.skip_errors(report=lambda error: None),
    "concat": lambda ds, k: fl.concat(ds, ds.take(k)),
    "mix": lambda ds, k: fl.mix(ds, ds),
    "zip": lambda ds, k: fl.zip(ds, ds.map(lambda n: n, "n", into=f"{len(ds.schema)}").select(f"{len(ds.schema)}")),
}


def order(name, k, count, epoch):
    """Only the random positions themselves come from feedline."""
    chunks = ChunkIterator(OPERATIONS[name](numbers(count), k)._node, ["n"], epoch, 0)  # Inner epochs may pass 2**63.
    return [n for chunk in chunks for n in chunk.columns["n"].rows()]


def each(function, item):
    if isinstance(item, list):
        return [each(function, record) for record in item]
    return item if item in (BAD, FILLER) else function(item)


def dealt(items, rank, world, pads):
    rounds = [items[start : start + world] for start in range(0, len(items), world)]
    return [
        one[rank] if rank < len(one) else [FILLER] * len(one[0]) if isinstance(one[0], list) else FILLER
        for one in rounds
        if pads or len(one) == world
    ]


def bucketed(items, size, drop_last):
    held, batches = [[], [], []], []
    for n in items:
        (bucket := held[(n > 5) + (n > 12)]).append(n)
        if len(bucket) == size:
            batches.append(bucket.copy())
            bucket.clear()
    return batches + [bucket for bucket in held if bucket and not drop_last]


def reference(size, steps, epoch):
    if not steps:
        return list(range(size))
    (name, k), before = steps[-1], steps[:-1]
    if name == "repeat":
        return [item for r in range(k % 3 + 1) for item in reference(size, before, epoch * (k % 3 + 1) + r)]
    if name == "cycle":
        first, items = epoch * Repeat(numbers(0)._node, None).stride, []
        for r in range(4 * k):
            items += (more := reference(size, before, (first + r) % 2**64))
            if not more or len(items) >= 4 * k:
                break
        return items[: 4 * k]
    if name == "eval":
        return reference(size, [step for step in before if step[0] not in SHUFFLES], epoch)
    items = reference(size, before, epoch)

    def keeping(test):
        if any(earlier.startswith("shard") for earlier, _ in before):
            return [item if item is FILLER or test(item) else FILLER for item in items]
        return list(filter(test, items))

    return {
        "take": lambda: items[: 5 * k],
        "skip": lambda: items[k:],
        "map": lambda: each(lambda n: n + k, items),
        "fail": lambda: each(lambda n: BAD if n % (k + 1) == k else n, items),
        "filter": lambda: keeping(lambda item: item == BAD or np.max(item) % k != 1),
        "flat_map": lambda: [m for n in items for m in ([BAD] if n == BAD else [n, n + 1][: (n + k) % 3])],
        "shard": lambda: dealt(items, k % 3, 3, True),
        "shard_dropping": lambda: dealt(items, k % 2, 2, False),
        "batch": lambda: [items[i : i + k] for i in range(0, len(items) - (k - 1) * (k == 4), k)],
        "bucket": lambda: bucketed(items, k, k == 3),
        "skip_errors": lambda: keeping(lambda item: item != BAD),
        "concat": lambda: items + items[:k],
        "mix": lambda: [item for item in items for _ in range(2)],
        **dict.fromkeys(["shuffle", "window", "split"], lambda: [items[i] for i in order(name, k, len(items), epoch)]),
        **dict.fromkeys(["draw", "select", "rename", "cache", "zip"], lambda: items),
    }[name]()


BATCHES, SHARDS, SHUFFLES = {"batch", "bucket"}, {"shard", "shard_dropping"}, {"shuffle", "window"}
STREAMS = {"gzip", "window", "flat_map", "skip_errors", "filter", "bucket"}

# What may be refused, after which steps, and in which words. Any other PlanError fails the test.
REFUSALS = [
    ({"shuffle", "split", "mix"}, STREAMS, "needs an indexed dataset, but this one is streamed"),
    ({"skip"}, SHUFFLES, "would leave out other records in each epoch"),
    ({"split"}, {"repeat", "cycle"} | SHUFFLES | BATCHES | SHARDS, "split must come before"),
    ({"cache"}, {"draw"} | SHUFFLES, "would freeze"),
    ({"eval"}, {"draw"}, "nothing can take its place"),
    (BATCHES, BATCHES, "already batched"),
    ({"skip_errors"}, BATCHES, "would take its whole batch with it"),
    (SHARDS, SHARDS, "already sharded"),
    ({"flat_map", "filter"}, SHARDS, "would leave the ranks with unequal numbers"),
    ({"bucket"}, SHARDS, "Put shard after bucket"),
    ({"zip"}, SHARDS, "More than one side of zip has the column '_valid'"),
    ({"zip"}, {"skip_errors", "bucket"} | SHARDS, "would not match. Do that after zip"),
]


def is_expected(error, name, dataset, earlier):
    if "no record, or no value, from which to infer" in str(error):
        return not some_are_good(dataset)
    return any(name in names and earlier & causes and words in str(error) for names, causes, words in REFUSALS)


def build(dataset, steps):
    """Leaves out the steps that are rightly refused, and skips the bad records before they would raise."""
    accepted, has_bad = [], False
    source = set() if "(indexed)" in repr(dataset) else {"gzip"}
    for name, k in [*steps, ("end", 0)]:
        if has_bad and name in ("batch", "bucket", "cache", "end"):
            dataset, has_bad = OPERATIONS["skip_errors"](dataset, k), False
            accepted.append(("skip_errors", k))
        takes_a_number = name in ("fail", "flat_map") and dataset.schema["n"].shape
        would_infer_from_bad = has_bad and name in ("map", "draw", "zip")
        if name == "end" or takes_a_number or (would_infer_from_bad and not some_are_good(dataset)):
            continue
        try:
            dataset = OPERATIONS[name](dataset, k)
        except fl.PlanError as error:
            if is_expected(error, name, dataset, source | {earlier for earlier, _ in accepted}):
                continue
            raise
        accepted.append((name, k))
        has_bad = name == "fail" or (has_bad and name != "skip_errors")
    return dataset, accepted


def some_are_good(dataset):
    first = dataset.take(20)
    rows = (first if dataset.schema["n"].shape else OPERATIONS["skip_errors"](first, 0)).iterate(epoch=0)
    return any(np.any(row.get("_valid", True)) for row in rows)


def seen(row):
    return np.where(row.get("_valid", True), row["n"].astype(object), FILLER).tolist()


def whole(row):
    return seen(row), np.where(row.get("_valid", True), row.get("draw", 0), 0).tolist()


class Scanned(fl.Source):
    schema = "n: int64"

    def __init__(self, size):
        self.size = size

    def parts(self):
        return np.array_split(np.arange(self.size), 3)

    def scan(self, part, columns):
        yield {"n": part}


class Taken(Scanned):
    def __len__(self):
        return self.size

    def take(self, positions, columns):
        return {"n": positions}


SOURCES = {
    "arrays": numbers,
    "plain": lambda size: fl.from_tfrecord(fl.write_tfrecord("a.tfrecord", numbers(size), shards=3)),
    "gzip": lambda size: fl.from_tfrecord(fl.write_tfrecord("a.tfrecord.gz", numbers(size), shards=3)),
    "scanned": lambda size: fl.from_source(Scanned(size)),
    "taken": lambda size: fl.from_source(Taken(size)),
    "sequence": lambda size: fl.from_sequence(range(size), "n"),
}


@pytest.mark.filterwarnings("ignore:The part 'b' is empty", "ignore:This dataset is empty", "ignore:.*same random")
@pytest.mark.parametrize("source", SOURCES)
@given(
    size=st.integers(1, 24),
    steps=st.lists(st.tuples(st.sampled_from(list(OPERATIONS)), st.integers(1, 5)), min_size=2, max_size=7),
    workers=st.integers(0, 3),
    most=st.integers(1, 20),
    epoch=st.integers(0, 2),
)
def test_pipelines_equal_plain_python_and_resume_at_every_step(chunk_rows, source, size, steps, workers, most, epoch):
    chunk_rows(most)
    dataset, accepted = build(SOURCES[source](size), steps)

    iterator, rows = dataset.options(workers=workers).iterate(epoch=epoch), []
    states = [iterator.state()]
    for row in iterator:
        rows.append(whole(row))
        states.append(json.loads(json.dumps(iterator.state())))
    assert [item for item, _ in rows] == reference(size, accepted, epoch)

    chunk_rows(21 - most)
    for step, state in list(enumerate(states))[:: len(states) // 30 + 1]:
        assert list(map(whole, dataset.options(workers=step % 2).iterate(state=state))) == rows[step:]
    if "(indexed)" in repr(dataset):
        assert [whole(dataset[i]) for i in range(len(dataset))] == list(map(whole, dataset.iterate(epoch=0)))
