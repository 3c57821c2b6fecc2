from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import example, numbers, rows, write_payloads

import feedline as fl
from tests.formats.test_example import sequence
from tests.frameworks.test_to_tf import as_lists, mixed

pytestmark = pytest.mark.framework


def in_graph(dataset, **options):
    return [as_lists(element) for element in dataset.to_tf(graph=True, **options)]


@pytest.mark.parametrize("source", ["arrays", "a.tfrecord", "a.tfrecord.gz"])
@pytest.mark.parametrize(
    "shape",
    [
        lambda ds: ds.skip(3).take(9).repeat(2),
        lambda ds: ds.batch(4, pad=1, mask=True, pad_multiple=2),
        lambda ds: ds.batch(4, ragged=True, drop_last=True).take(3),
        lambda ds: ds.select("twin", "tokens", "image", "blob").batch(4, ragged=True),
        lambda ds: ds.map(fl.FixLength(2), "tokens").map(fl.OneHot(5), "tokens").select("tokens").batch(7),
    ],
)
def test_the_same_records_as_the_engine(source, shape):
    dataset = mixed(22).select("twin", "uint8", "float64", "image", "tokens", "frames", "blob", "words")
    dataset = shape(dataset if source == "arrays" else fl.from_tfrecord(fl.write_tfrecord(source, dataset, shards=2)))
    assert in_graph(dataset) == rows(dataset)


def test_folders_of_audio(tf):
    for number in range(6):
        Path(f"d/{number % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(
            f"d/{number % 2}/{number}.wav", np.random.default_rng(number).uniform(-1, 1, 500 + 99 * number), 11025
        )
    dataset = (
        fl.from_folders("d")
        .map(fl.Audio(8000), "path", into="x")
        .map(fl.LogMel(8000, 200, 100, 20), "x")
        .batch(4, pad=0)
    )
    fed = dataset.to_tf(x="x", y="label", graph=True)
    assert (len(fed), fed.element_spec) == (2, dataset.to_tf(x="x", y="label").element_spec)
    assert b"PyFunc" not in fed._as_serialized_graph().numpy()
    for (x, y), batch in zip(fed, dataset, strict=True):
        np.testing.assert_allclose(x, batch["x"], atol=1e-3)
        np.testing.assert_array_equal(y, batch["label"])
    Path("d/1/3.wav").write_bytes(Path("d/1/3.wav").read_bytes()[:-9])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"3\.wav.*cut short"):
        list(fed)


def test_fixed_length_records_and_sequence_examples(tf):
    Path("a").write_bytes(b"head" + bytes(range(30)))
    write_payloads(tf, "b", [sequence(tf, x=[[1, 2], [3, 4]]), sequence(tf)])
    for dataset in (
        fl.from_records("a", "x: uint8; y: >uint16", header_bytes=4).batch(4),
        fl.from_tfrecord("b").batch(2, ragged=True),
    ):
        assert in_graph(dataset) == rows(dataset)


@pytest.mark.parametrize("stored", [False, True])
def test_shuffles_are_global_and_new_each_epoch_and_splits_hold(stored):
    source = fl.from_tfrecord(fl.write_tfrecord("a", numbers(400), shards=2)) if stored else numbers(400)
    part = source.split({"a": 0.8, "b": 0.2})["a"].shuffle(0)
    part = part if stored else part.filter(lambda n: n % 7, "n")
    fed = part.batch(32).to_tf("n", graph=True)
    first, second = (np.concatenate(list(fed.as_numpy_iterator())).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == sorted(record["n"] for record in rows(part))
    assert first != second and 8 <= sum(n < 200 for n in first[:32]) <= 24


def test_damage_is_never_taken_for_the_end(tf):
    for name in ("a", "a.gz"):
        content = Path(fl.write_tfrecord(name, numbers(9))[0]).read_bytes()
        Path(name).write_bytes(content[:-25] if name == "a" else content[:-3])
        with pytest.raises(fl.DataError, match=f"^{name}, record"):
            fl.from_tfrecord(name).to_tf(graph=True)
    dataset = fl.from_tfrecord(write_payloads(tf, "odd", [example(tf, x=[1]), example(tf, x=[1, 2])]), "x: int64")
    for shaped in (dataset, dataset.batch(2)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="odd"):
            in_graph(shaped)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`tokens`.*pad="):
        in_graph(mixed().select("tokens").batch(4))


@pytest.mark.parametrize("left", [3, 5, 8])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_file_that_loses_records_later_is_an_error(tf, left, drop_last):
    paths = [write_payloads(tf, name, [example(tf, x=[1])] * 9) for name in "ab"]
    fed = fl.from_tfrecord(paths, "x: int64").batch(4, drop_last=drop_last).to_tf(graph=True)
    write_payloads(tf, "a", [example(tf, x=[1])] * left)
    with pytest.raises(tf.errors.OpError, match="expected"):
        list(fed.take(3))  # It fails where the records are missing, and not only at the end.


def test_a_bad_record_in_a_batch_of_two_files_names_its_own(tf):
    paths = [write_payloads(tf, name, [example(tf, x=x)] * 3) for name, x in [("even", [1]), ("odd", [1, 2])]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="Name: odd"):
        in_graph(fl.from_tfrecord(paths, "x: int64").batch(4))


def test_python_is_refused_by_name():
    def mine(n):
        return n + 1

    for dataset in (
        numbers(3).map(mine, "n"),
        numbers(3).map(abs, "n").filter(mine, "n"),
        numbers(3).flat_map(lambda n: [n], "n"),
    ):
        with pytest.raises(fl.PlanError, match=r"(map|filter)\((mine|<lambda>)"):
            dataset.to_tf(graph=True)
    assert in_graph(numbers(2).map(mine, "n", serve=lambda n: n + 1)) == [{"n": 1}, {"n": 2}]
