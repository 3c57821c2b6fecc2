import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import column, numbers, until_error

import feedline as fl


def failing(size, bad):
    return numbers(size).map(lambda n: 1 // (n not in bad), "n", into="x")


def test_each_bad_record_is_reported_with_its_place():
    with pytest.warns(fl.FeedlineWarning) as caught:
        assert column(failing(5, {0, 3}).skip_errors().select("n")) == [1, 2, 4]
    assert [str(warning.message)[:14] for warning in caught] == ["Skipped row 0,", "Skipped row 3,"]
    errors = []
    iterator = failing(5, {0, 3}).skip_errors(report=errors.append).iterate()
    assert len(list(iterator)) == 3 and iterator.stats().skipped == 2
    assert [(error.place, type(error.__cause__)) for error in errors] == [
        (f"row {n}", ZeroDivisionError) for n in (0, 3)
    ]


@pytest.mark.parametrize(("limit", "delivered"), [(0, 10), (2, 28), (0.02, 28), (3, None), (0.03, None)])
def test_the_limit_is_a_count_or_a_share_in_each_epoch(limit, delivered):
    data = failing(100, {10, 20, 30}).skip_errors(limit, report=id).repeat(2)
    if delivered is None:
        assert len(column(data)) == 194
    else:
        records, error = until_error(data)
        assert len(records) == delivered and f"more than skip_errors(limit={limit}) allows" in str(error)


def test_a_streams_share_is_judged_at_its_end():
    stream = fl.from_generator(lambda: ({"n": n} for n in range(20))).map(lambda n: 1 // (int(n) - 1), "n", into="x")
    assert len(column(stream.skip_errors(0.05, report=id))) == 19
    assert "1 bad record" in str(until_error(stream.skip_errors(0.04, report=id))[1])


def test_an_endless_dataset_counts_its_limit_for_each_repetition_only_if_it_skips_first():
    assert len(column(failing(4, {1}).skip_errors(1, report=id).repeat().take(30))) == 30
    with pytest.raises(fl.PlanError, match="before repeat"):
        failing(4, {1}).repeat().skip_errors(1)


def test_later_steps_and_whole_batches_are_not_covered():
    assert len(until_error(numbers(5).skip_errors().map(lambda n: 1 // (int(n) - 2), "n"))[0]) == 2
    with pytest.raises(fl.PlanError, match="Put skip_errors before"):
        numbers(5).batch(2).skip_errors()


def test_a_failure_never_looks_like_the_end():
    iterator = failing(4, {1}).iterate()
    next(iterator)
    for _ in range(3):
        with pytest.raises(fl.DataError, match="row 1"):
            next(iterator)


def written(count):
    path = Path(fl.write_tfrecord("a.tfrecord", [{"n": n, "x": [n] * (n + 1)} for n in range(count)])[0])
    data, ends = path.read_bytes(), [0]
    while ends[-1] < len(data):
        ends.append(ends[-1] + 16 + int.from_bytes(data[ends[-1] :][:8], "little"))
    return path, data, ends


@pytest.mark.filterwarnings("ignore:The first record")
@pytest.mark.parametrize("order", [lambda ds: ds, lambda ds: ds.shuffle(0)])
@pytest.mark.parametrize("schema", [None, "n: int64"])
def test_a_flipped_bit_anywhere_loses_only_its_record(order, schema):
    path, data, ends = written(3)
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        lost, errors = int(np.searchsorted(ends, at, "right")) - 1, []
        kept = column(order(fl.from_tfrecord(path, schema)).skip_errors(report=errors.append))
        assert sorted(kept) == [n for n in range(3) if n != lost], at
        assert [error.place for error in errors] == [f"a.tfrecord, record {lost} (byte {ends[lost]})"], at


def test_a_cut_anywhere_keeps_the_whole_records_before_it():
    path, data, ends = written(3)
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        errors = []
        kept = column(fl.from_tfrecord(path, "n: int64").skip_errors(report=errors.append))
        assert kept == list(range(sum(end <= size for end in ends[1:]))) and len(errors) == (size not in ends)


def test_damage_across_several_records_costs_only_those():
    path, data, ends = written(40)
    for start, stop in itertools.combinations([3, 4, 17, 39], 2):
        path.write_bytes(data[: ends[start]] + bytes(ends[stop] - ends[start]) + data[ends[stop] :])
        assert column(fl.from_tfrecord(path).skip_errors(report=id)) == [*range(start), *range(stop, 40)]


def test_bad_rows_of_other_sources():
    Path("a.csv").write_text("n,x\n0,1\n1,\n2,3\n")
    Path("a.jsonl").write_text('{"n": 0, "x": 1}\n{"n": 1}\n{"n": 2, "x": 1}\n')
    Path("a.bin").write_bytes(bytes([0, 7, 1, 8, 2, 7]))
    sources = [
        fl.from_csv("a.csv"),
        fl.from_jsonl("a.jsonl"),
        fl.from_records("a.bin", "n: uint8; x: uint8 == 7"),
        fl.from_generator(lambda: [{"n": 0}, {"n": "one"}, {"n": 2}]),
        fl.from_tfrecord(
            fl.write_tfrecord("a.gz", [{"n": n, "x": [1] * (1 + n % 2)} for n in range(3)]), "n: int64; x: int64[1]"
        ),
    ]
    for source in sources:
        errors = []
        assert column(source.skip_errors(report=errors.append)) == [0, 2] and len(errors) == 1


@pytest.mark.parametrize("count", [12, 200])
def test_a_torn_record_does_not_take_later_ones_with_it(count):
    path, data, ends = written(count)
    torn = fl.write_tfrecord("b", [{"n": 0, "x": [9] * 3000}])[0]
    path.write_bytes(data[: ends[5]] + Path(torn).read_bytes()[:40] + data[ends[5] :])
    for order in (lambda ds: ds, lambda ds: ds.shuffle(0)):
        assert sorted(column(order(fl.from_tfrecord(path)).skip_errors(1, report=id))) == list(range(count))


def test_a_long_stretch_of_damage_counts_for_its_records():
    data = Path(fl.write_tfrecord("a", numbers(1000))[0]).read_bytes()
    Path("a").write_bytes(data[:1000] + bytes(len(data) - 2000) + data[-1000:])
    assert "more than skip_errors(limit=0.5)" in str(until_error(fl.from_tfrecord("a").skip_errors(0.5))[1])


def test_a_schema_lost_with_the_first_record_comes_from_another_shard_or_warns():
    first, _ = fl.write_tfrecord("a", {"x": np.ones((4, 2, 2), "u1")}, shards=2)
    Path(first).write_bytes(b"?" + Path(first).read_bytes()[1:])
    assert [row["x"].shape for row in fl.from_tfrecord("a-*").skip_errors(report=id)] == [(2, 2)] * 3
    with pytest.warns(fl.FeedlineWarning, match="its types were lost"):
        fl.from_tfrecord(first).skip_errors()


def test_a_share_holds_after_shard_without_a_known_length():
    def plan(source, bad):
        return source.shard(0, 1).map(lambda n: 1 // (n not in bad), "n", into="x").skip_errors(0.01, report=id)

    assert "more than" in str(until_error(plan(numbers(100).shuffle(window=1), range(9, 19)))[1])
    for source in (numbers(9000).shuffle(window=1), numbers(9000).repeat()):
        assert len(column(plan(source, range(8000, 8050)).take(9000))) == 9000


def test_an_endless_dataset_of_bad_records_does_not_hang():
    bad = numbers(5).map(lambda n: 1 // 0, "n", schema="int64").repeat()
    for plan in (bad, bad.shard(0, 2)):
        assert "Nearly all records are bad" in str(until_error(plan.skip_errors(report=id))[1])


def test_records_inside_a_cut_record_are_not_taken_for_the_files_own():
    inner = written(3)[1]
    data = Path(fl.write_tfrecord("b", [{"b": b"", "n": 7}, {"b": inner, "n": 8}])[0]).read_bytes()
    Path("b").write_bytes(data[:-20])
    assert column(fl.from_tfrecord("b", "n: int64").skip_errors(1, report=id)) == [7]
