"""A pass that follows a scan, or `len`, reads by an index. It must give what a scan gives."""

import io
import itertools
import json
import os
import pickle
import tarfile

import numpy as np
import pytest
from helpers import rows

import feedline as fl
from feedline.core.columns import Strings
from feedline.engine.optimize import run_epoch
from feedline.engine.run import Run
from feedline.formats import blocks, tfrecord
from feedline.sources import record_files, record_index

KINDS = ["tfrecord", "tar", "tfds"]
LAYOUTS = {
    "one file": [60],
    "empty files": [0, 7, 0, 0, 31, 1, 0],
    "tiny files": [1, 2, 0, 1] * 6,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in (blocks, record_files, record_index):
        monkeypatch.setattr(module, "BLOCK_BYTES", 32 << 10)


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def write_records(path, values):
    examples = [field(1, field(1, field(1, b"bin") + field(2, field(1, field(1, value))))) for value in values]
    path.write_bytes(tfrecord.frame(Strings.of(examples)) if examples else b"")


def write_samples(path, values):
    with tarfile.open(path, "w") as archive:
        for value in values:
            member = tarfile.TarInfo(f"{value[:4].decode()}.bin")
            member.size = len(value)
            archive.addfile(member, io.BytesIO(value))


class Files:
    """Values of very uneven size, each of which begins with its number."""

    def __init__(self, folder, kind, counts):
        draw, numbers = np.random.default_rng(0), iter(range(10**4))
        sizes = [draw.choice([0, 9, 700, 70_000], count, p=[0.3, 0.4, 0.25, 0.05]) for count in counts]
        self.parts = [[b"%04d" % next(numbers) + draw.bytes(size) for size in own] for own in sizes]
        self.values = [value for part in self.parts for value in part]
        self.folder, self.kind = folder, kind
        name = "{:05}.tar" if kind == "tar" else f"toy-train.tfrecord-{{:05}}-of-{len(counts):05}"
        self.paths = [folder / name.format(number) for number in range(len(counts))]
        for path, part in zip(self.paths, self.parts, strict=True):
            (write_samples if kind == "tar" else write_records)(path, part)
        if kind == "tfds":
            self._describe(counts)

    def _describe(self, counts):
        split = {"name": "train", "shardLengths": list(map(str, counts))}
        info = {"name": "toy", "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
        features = "tensorflow_datasets.core.features"
        tensor = {"shape": {}, "dtype": "string", "encoding": "none"}
        column = {"pythonClassName": f"{features}.tensor_feature.Tensor", "tensor": tensor}
        top = {
            "pythonClassName": f"{features}.features_dict.FeaturesDict",
            "featuresDict": {"features": {"bin": column}},
        }
        (self.folder / "dataset_info.json").write_text(json.dumps(info))
        (self.folder / "features.json").write_text(json.dumps(top))

    def open(self):
        if self.kind == "tfds":
            return fl.from_tfds(self.folder, "train")
        return fl.from_tar(self.paths) if self.kind == "tar" else fl.from_tfrecord(self.paths, "bin: bytes")


def records_of(dataset):
    return dataset._node.source.records


def indexed(dataset):
    rows(dataset)
    assert records_of(dataset).can_skip_the_scan
    return dataset


def outcome(dataset):
    """Each value with its place, and then any error."""
    found = []
    with Run(2) as run:
        for chunk in run_epoch(dataset._node, ["bin"], 0, run):
            found += [(row["bin"], chunk.origins.describe(i)) for i, row in enumerate(chunk.records())]
            if chunk.error:
                return found, str(chunk.error)
    return found, None


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_an_index_gives_the_records_and_places_of_a_scan(tmp_path, kind, layout):
    files = Files(tmp_path, kind, LAYOUTS[layout])
    scanned = outcome(dataset := files.open())
    assert [value for value, _ in scanned[0]] == files.values and scanned[1] is None
    assert records_of(dataset).can_skip_the_scan
    assert outcome(dataset) == outcome(pickle.loads(pickle.dumps(dataset))) == scanned
    assert [dataset[row]["bin"] for row in range(len(dataset))] == files.values
    counted = files.open()
    assert np.array_equal(records_of(dataset).index.bounds, records_of(counted).index.bounds)
    assert outcome(counted) == scanned


@pytest.mark.parametrize("kind", KINDS)
def test_batches_shards_and_shuffles_are_the_same_by_an_index(tmp_path, kind):
    files = Files(tmp_path, kind, [9, 0, 25, 1, 14, 3])
    later = indexed(files.open())
    for plan in (
        lambda data: data.batch(7),
        lambda data: data.shard(1, 2, by="part"),
        lambda data: data.shard(0, 2, by="part").batch(4),
        lambda data: data.shuffle(seed=1, window=4, parts=True),
        lambda data: data.skip_errors(),
    ):
        assert rows(plan(later), 1) == rows(plan(files.open()), 1)


def test_files_that_are_all_empty(tmp_path):
    dataset = indexed(Files(tmp_path, "tfrecord", [0, 0]).open())
    assert rows(dataset) == rows(dataset.batch(2)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_pass_over_some_records_leaves_no_false_index(tmp_path, kind):
    files = Files(tmp_path, kind, [40, 40, 40])
    next(iter(dataset := files.open()))
    rows(dataset.shard(0, 3, by="part"))
    assert len(dataset) == 120 and [row["bin"] for row in dataset] == files.values


@pytest.mark.parametrize("change", [os.remove, lambda path: path.write_bytes(bytes(99))], ids=["deleted", "rewritten"])
@pytest.mark.parametrize(
    ("kind", "number"), [*itertools.product(["tfrecord", "tar"], range(5)), ("tfds", 0), ("tfds", 3)]
)
def test_a_file_that_changes_between_passes(tmp_path, kind, number, change):
    files = Files(tmp_path, kind, [5, 0, 9, 3, 0])
    first, later = files.open(), indexed(files.open())
    change(files.paths[number])
    found, error = outcome(later)
    assert (found, error) == outcome(first)
    assert len(found) == sum(map(len, files.parts[:number])) and files.paths[number].name in error


@pytest.mark.filterwarnings("ignore::feedline.FeedlineWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_the_same_in_every_pass(tmp_path, kind):
    files = Files(tmp_path, kind, [8, 12, 5])
    sound, start = files.paths[1].read_bytes(), records_of(files.open()).bounds(1)[0][6]
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in (start + 1, start + 14)]
    for version, content in enumerate([*flipped, sound[: start + 20]]):
        files.paths[1].write_bytes(content)
        os.utime(files.paths[1], ns=(0, version))  # Or a stored index could pass for its own.
        dataset = files.open()
        scanned, salvaged = outcome(dataset), rows(files.open().skip_errors())
        assert scanned[1] and len(scanned[0]) in (13, 14)
        assert rows(dataset.skip_errors()) == salvaged and outcome(dataset) == scanned
        if kind != "tar" and content is flipped[1]:  # Only a payload is damaged, so the records can be counted.
            assert records_of(dataset).index and outcome(dataset) == scanned


@pytest.mark.parametrize("has_index", [False, True])
def test_shuffled_parts_do_not_each_look_at_all_files(tmp_path, has_index):
    class Counting(list):
        walks = 0

        def __iter__(self):
            Counting.walks += 1
            return super().__iter__()

    dataset = Files(tmp_path, "tfrecord", [1] * 40).open()
    records = records_of(indexed(dataset) if has_index else dataset)
    records.files, records.compressions = Counting(records.files), Counting(records.compressions)
    assert len(rows(dataset.shuffle(seed=0, window=4, parts=True))) == 40
    assert Counting.walks < 5
