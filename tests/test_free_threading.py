"""Runs only on a Python without the GIL, through `make test-free-threaded`."""

import io
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile

import feedline as fl
from feedline import augment

RNG = np.random.default_rng(0)
TOKENS = [{"tokens": RNG.integers(1, 999, RNG.integers(1, 40)), "n": n} for n in range(600)]


def records():
    return fl.from_tfrecord(fl.write_tfrecord("a", TOKENS)).batch(8, ragged=True)


def packed():
    documents = fl.from_tfrecord(fl.write_tfrecord("a", TOKENS)).select("tokens").cache("cache")
    return documents.shuffle(seed=0).pack("tokens", length=64).batch(4)


def windows():
    return fl.from_arrays({"x": RNG.random((900, 3))}).group().window(size=9).shuffle(seed=0).batch(8)


def sounds():
    for number in range(40):
        soundfile.write(f"{number}.{'wav' if number % 2 else 'flac'}", RNG.random(900 + number) - 0.5, 8000)
    waves = fl.from_files(["*.wav", "*.flac"]).map(fl.Audio(16_000), "path", into="x")
    return waves.map(fl.LogMel(16_000, 400, 160, 20), "x").select("x").batch(4, pad=0)


def pictures():
    pixels = fl.from_arrays({"image": RNG.integers(0, 256, (80, 30, 40, 3), np.uint8)}).cache().shuffle(seed=0)
    return (
        pixels.map(augment.RandomResizedCrop(16), "image", seed=0).map(augment.RandomFlip(), "image", seed=0).batch(4)
    )


def shards():
    with tarfile.open("a.tar", "w") as archive:
        for number in range(200):
            np.save(content := io.BytesIO(), RNG.random(5))
            Path("x").write_bytes(content.getvalue())
            archive.add("x", f"{number}.npy")
    return fl.from_tar("a.tar").map(fl.Npy(), "npy").batch(4)


def python_step():
    numbers = fl.from_arrays({"n": np.arange(900)})
    return numbers.map(lambda n, rng: n + rng.random(), "n", seed=0).filter(lambda n: int(n) % 3, "n").batch(8)


def as_lists(dataset, workers):
    batches = dataset.options(workers=workers).iterate(epoch=1)
    return [[each.to_list() if isinstance(each, fl.Ragged) else each.tolist() for each in b.values()] for b in batches]


@pytest.mark.parametrize("build", [records, packed, windows, sounds, pictures, shards, python_step])
def test_iterators_that_truly_run_at_once_give_what_one_thread_does(build, chunk_rows):
    chunk_rows(8)
    dataset = build()
    with ThreadPoolExecutor(4) as pool:  # First, so that they race for whatever is made at the first use.
        found = list(pool.map(as_lists, [dataset] * 8, [4] * 8))
    assert found[0] and found == [as_lists(dataset, 0)] * 8
    assert not sys._is_gil_enabled(), "Something that was imported has turned the GIL back on."
