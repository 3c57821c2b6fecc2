"""What earlier releases stored must keep opening.

tests/data/stored has a folder for each release that changed a format. Those are never edited; add the next with
`python tests/test_stored_formats.py`. An export's steps have folders of their own: see test_stored_manifests.py.
"""

import itertools
import json
import os
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import plain, rows

import feedline as fl
from feedline.formats import index as record_index
from feedline.storage.files import File
from feedline.storage.remote import RemoteObject
from feedline.storage.store import Store

STORED = Path(__file__).parent / "data/stored"
SCHEMA = "n: uint8; exact: float64; wave: float32[?] @ 8000; grid: int16[?, ?]; word: text; tags: bytes[?]"
RECORDS = [
    {"n": n, "exact": n + 0.1, "wave": [0.5] * n, "grid": [[-n] * 2] * (n + 1), "word": "é" * n, "tags": [b"\xff"] * n}
    for n in range(6)
]
REMOTE = "memory://bucket/absent", 5, 123  # A URI, a size and a version.

pytestmark = pytest.mark.parametrize("folder", sorted(STORED.glob("[0-9]*")), ids=lambda folder: folder.name)


def add_noise(x, rng):
    return x + int(rng.bit_generator.random_raw() % 1000)


def pipelines(folder):
    """Between them they have each kind of node, since each is in a state's hash."""
    table = fl.from_arrays({"n": np.arange(40), "x": [[n] * (1 + n % 5) for n in range(40)]})
    parts = table.split({"a": 0.7, "b": 0.3}, seed=3)
    noisy = parts["a"].filter(bool, "n").map(add_noise, "x", seed=1).map(fl.FixLength(3), "x")
    records = fl.from_tfrecord(folder / "records.tfrecord").select("n")
    return {
        "indexed": noisy.shuffle(2).shard(1, 2).skip_errors().repeat(2).batch(3),
        "joined": fl.mix(fl.concat(parts["b"], table.take(4)), table.skip(30), weights=[2, 1]).bucket("x", 2),
        "streamed": fl.zip(records, table.select("x").take(6)).cache().flat_map(list, "x").shuffle(0, window=4),
    }


def cached(records):
    return fl.from_generator(lambda: iter(records), SCHEMA).cache("cache", key="v1")


def test_the_embedded_schema(folder):
    dataset = fl.from_tfrecord(folder / "records.tfrecord")
    assert (str(dataset.schema), rows(dataset)) == (SCHEMA, RECORDS)


def test_the_index(folder, monkeypatch):
    len(fl.from_tfrecord(path := shutil.copy(folder / "records.tfrecord", ".")))
    (index,), stored = Path(os.environ["FEEDLINE_CACHE"], "index").iterdir(), (folder / "index").read_bytes()
    index.write_bytes(stored[:8] + struct.pack("<qqq", *File.at(path).stamp) + stored[32:])  # The copy's own stamp.
    monkeypatch.delattr(record_index, "_scan")
    assert plain(fl.from_tfrecord(path)[4]) == RECORDS[4]


def test_the_cache(folder):
    records = RECORDS[:1]
    assert len(cached(records)) == 1
    shutil.copy(folder / "cache", next(Path("cache").iterdir()))
    assert rows(cached(records)) == RECORDS


def test_states(folder):
    datasets = pipelines(folder)
    for name, saved in json.loads((folder / "states.json").read_text()).items():
        rest = plain(list(datasets[name].iterate(state=saved["state"])))
        assert rest and rest == saved["rest"]


def test_the_local_copy(folder, monkeypatch):
    monkeypatch.setenv("FEEDLINE_LOCAL_COPY", str(folder / "local-copy"))
    assert RemoteObject(*REMOTE, Store()).read([(1, 4)]) == [b"ell"]


@pytest.mark.framework
def test_the_export(folder):
    predictor = fl.Predictor(folder / "model")
    assert predictor.predict({"instances": [{"x": [3, 5]}]}) == {"predictions": [[2.0, 4.0]]}
    assert predictor._model.signature(None).is_independent  # Only the note says so.


def store(folder):
    from unittest import mock

    fl.write_tfrecord(folder / "records.tfrecord", RECORDS, SCHEMA)
    len(fl.from_tfrecord(folder / "records.tfrecord"))
    shutil.copy(next(Path("index").iterdir()), folder / "index")
    len(cached(RECORDS))
    shutil.copy(next(Path("cache").iterdir()), folder / "cache")
    states = {}
    for name, dataset in pipelines(folder).items():
        list(itertools.islice(iterator := dataset.iterate(epoch=7), 2))
        states[name] = {"state": iterator.state(), "rest": plain(list(iterator))}
    (folder / "states.json").write_text(json.dumps(states))
    with mock.patch.object(RemoteObject, "_fetch", return_value=[b"hello"]):
        RemoteObject(*REMOTE, Store()).read([(0, 5)])
    scaled = fl.from_arrays({"x": np.ones((2, 2), "float32")}).map(fl.Normalize(1, 2), "x").batch(2)
    fl.export(lambda x: 2 * x, folder / "model", scaled, x="x", inputs={"x": "x"})


if __name__ == "__main__":
    new = STORED.resolve() / fl.__version__
    if new.exists():
        sys.exit(f"{new} exists.")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(FEEDLINE_CACHE=scratch, FEEDLINE_LOCAL_COPY=str(new / "local-copy"))
        store(new)
