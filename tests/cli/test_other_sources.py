"""Tar shards, zips, Hugging Face, TFDS, HDF5, Zarr and partitions, through each command."""

import io
import tarfile
import zipfile
from pathlib import Path

import datasets
import h5py
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import zarr
from helpers import column, rows

import feedline as fl

pytestmark = pytest.mark.filterwarnings("always::feedline.FeedlineWarning")

X, LABELS = np.arange(24, dtype="float32").reshape(6, 4), [0, 1, 1, 0, 1, 1]


@pytest.fixture
def output(run):
    def command(*arguments, status=0):
        ended, out, err = run(*arguments)
        assert ended == status, err
        return out

    return command


def printed(found):
    exec(found["python"], namespace := {})
    return namespace


def encoded(write):
    write(out := io.BytesIO())
    return out.getvalue()


def png(level):
    return encoded(lambda out: PIL.Image.new("RGB", (3, 2), (level, 0, 0)).save(out, "PNG"))


def shard(name, members, mode="w"):
    with tarfile.open(name, mode) as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def tar_shards(mode="w"):
    for number in range(2):
        files = {n: {"x": X[n].tobytes(), "label": b"%d" % LABELS[n]} for n in range(3 * number, 3 * number + 3)}
        shard(f"a-{number}.tar", {f"ID3{n}.{end}": each for n, own in files.items() for end, each in own.items()}, mode)
    return "a-{0..1}.tar", "--schema", "label: int64"


def saved_dataset():
    features = datasets.Features(
        x=datasets.List(datasets.Value("float32")), label=datasets.ClassLabel(names=["n", "y"])
    )
    datasets.Dataset.from_dict({"x": X, "label": LABELS}, features).save_to_disk("saved")
    return ("saved",)


def hdf5_files():
    for number in range(2):
        with h5py.File(f"{number}.data", "w") as file:
            file["all/x"], file["all/label"] = X[3 * number :][:3], LABELS[3 * number :][:3]
            file["all/other"] = [0]
    return "*.data", "--option", "group=all", "--option", "columns=['x', 'label']"


def zarr_folder():
    group = zarr.open_group("store", mode="w")
    group["x"], group["label"] = X, np.array(LABELS)
    return ("store",)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("tar", tar_shards),
        ("tar", lambda: tar_shards("w:gz")),
        ("huggingface", saved_dataset),
        ("hdf5", hdf5_files),
        ("zarr", zarr_folder),
    ],
)
def test_each_command_knows_each_kind(output, kind, make):
    path, *options = make()
    found = output("inspect", path, *options, "--json")
    assert (found["kind"], found["records"], column(printed(found)["data"], "label")) == (kind, 6, LABELS)
    assert [row["label"] for row in output("head", path, "--json", *options)] == LABELS[:5]
    assert output("verify", path, *options) == "6 records, 0 faults.\n"
    for name, reader in {"out.parquet": fl.from_parquet, "out.tfrecord": fl.from_tfrecord}.items():
        output("convert", path, name, *options)
        assert rows(reader(name).select("x", "label")) == rows(printed(found)["data"].select("x", "label"))


def test_the_files_in_shards_are_decoded_and_their_gaps_filled(output):
    Path("shards").mkdir()
    clip = encoded(lambda out: soundfile.write(out, np.zeros(80), 8000, format="FLAC"))
    members = {f"{n}.{end}": content for n in range(300) for end, content in (("png", png(n % 9)), ("sound", clip))}
    shard("shards/0.tar", {"0.cls": b"4"} | members | {"299.txt": b"late"})
    for name in ("0.parquet", "0_stats.json"):  # As img2dataset leaves them.
        Path("shards", name).write_text("{}")
    found = output("inspect", "shards", "--json")
    assert [found["columns"][name]["missing"] for name in ("png", "cls", "txt")] == [0, 299, 299]
    last = printed(found)["data"][299]
    assert (last["image"].shape, last["wave"].shape, last["cls"], last["txt"]) == ((2, 3, 3), (80,), -1, "late")
    assert found["sample_rates"] == {"8000": 300}


def test_convert_makes_up_no_label_for_the_samples_that_lack_one(run):
    shard("a.tar", {f"{n}.png": png(1) for n in range(300)} | {"299.cls": b"0"})
    status, _, err = run("convert", "a.tar", "a.parquet")
    assert status == 1 and "schema='cls: int64 = 0'" in err
    err = run("convert", "a.tar", "a.parquet", "--schema", "cls: int64 = -1; png: bytes = ''", "--files", "decode")[2]
    assert column(fl.from_parquet("a.parquet"), "cls") == [-1] * 299 + [0] and "'png' is not decoded" in err


def test_an_archive_beside_tables_is_not_taken_for_their_shard(output):
    Path("data").mkdir()
    shard("data/images.tar", {"a.png": png(1)})
    for name in ("train", "test"):
        Path(f"data/{name}.csv").write_text("a,b\n1,2\n")
    assert list(output("inspect", "data", "--json")["splits"]) == ["train", "test"]


def test_verify_decodes_the_files_in_shards_and_convert_salvages_them(output):
    shard("a.tar", {"a.png": png(1), "b.png": png(2)[:-30], "c.png": png(3), "d.png": png(4)})
    Path("a.tar").write_bytes(Path("a.tar").read_bytes()[:3600])
    faults = output("verify", "a.tar", "--json", status=1)["faults"]
    assert [fault["place"] for fault in faults] == [
        "a.tar, sample 1 (key 'b', byte 1024)",
        "a.tar, sample 3 (key 'd', byte 3072)",
    ]
    output("convert", "a.tar", "kept.parquet", "--skip-errors")
    assert rows(fl.from_parquet("kept.parquet")) == [{"key": "a", "png": png(1)}, {"key": "c", "png": png(3)}]


def test_the_splits_of_a_saved_dataset_and_its_unlabelled_rows(output):
    features = datasets.Features(label=datasets.ClassLabel(names=["n", "y"]))
    splits = {"test": [-1, -1], "train": [0, 1, 1]}
    parts = {name: datasets.Dataset.from_dict({"label": labels}, features) for name, labels in splits.items()}
    datasets.DatasetDict(parts).save_to_disk("saved")
    found = output("inspect", "saved", "--json")
    assert {name: column(printed(found)[name], "label") for name in found["splits"]} == splits
    assert found["columns"]["label"]["classes"] == {"y": 2, "n": 1, "-1": 2}
    output("convert", "saved", "all.parquet")
    assert column(fl.from_parquet("all.parquet"), "class") == ["n", "y", "y", "-1", "-1"]


def test_partition_folders_are_columns(output):
    pq.write_to_dataset(pa.table({"n": [1, 2, 3], "split": ["test", "train", "train"]}), "table", ["split"])
    found = output("inspect", "table", "--json")
    assert "splits" not in found and column(printed(found)["data"], "split") == ["test", "train", "train"]
    pq.write_to_dataset(pa.table({"n": [4], "split": ["dev"]}), "more", ["split"])
    assert output("head", "more", "table", "--json")[0] == {"n": 4, "split": "dev"}
    pq.write_to_dataset(pa.table({"n": [5], "split": ["dev"], "day": [1]}), "more", ["split", "day"])
    assert sorted(row["n"] for row in output("head", "more", "--json")) == [4, 5]


@pytest.mark.parametrize("top", ["", "photos/"])
def test_a_zip_stands_for_a_folder(output, top):
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for n, label in enumerate(LABELS):
            archive.writestr(f"{top}{'ny'[label]}/{n}.png", png(n))
    found = output("inspect", "photos.zip", "--json")
    assert (found["kind"], found["columns"]["label"]["classes"]) == ("class folders", {"y": 4, "n": 2})
    assert printed(found)["data"][1]["image"][0, 0, 0] == 3
    assert output("verify", "photos.zip") == "6 records, 0 faults.\n"
    output("convert", "photos.zip", "out.parquet")
    assert column(fl.from_parquet("out.parquet"), "path_bytes")[1] == png(3)


def test_images_of_several_kinds_become_one_column(output):
    jpeg = encoded(lambda out: PIL.Image.new("RGB", (3, 2)).save(out, "JPEG"))
    shard("a.tar", {"a.jpg": jpeg, "a.json": b'{"n": 1}', "b.png": png(1), "c.png": png(2), "c.json": b"{}"})
    data = printed(output("inspect", "a.tar", "--json"))["data"].map(fl.Json("n: int8 = 0"), "json")
    assert [(row["image"].shape, row["n"]) for row in data] == [((2, 3, 3), n) for n in (1, 0, 0)]
    options = "--option", "extensions={'image': ['jpg', 'png']}", "--select", "image"
    assert output("verify", "a.tar", *options) == "3 records, 0 faults.\n"


def test_inspect_counts_a_damaged_sample_once(output):
    shard("a.tar", {"a.png": png(1), "b.png": png(2)[:-30], "c.png": png(3), "d.png": png(4)})
    Path("a.tar").write_bytes(Path("a.tar").read_bytes()[:3600])
    found = output("inspect", "a.tar", "--json", status=1)
    assert (found["records"], found["bad_records"], len(found["faults"])) == (4, 2, 2)


@pytest.mark.parametrize("path", ["saved", "photos.parquet"])
def test_embedded_images_are_checked_and_decoded(output, run, path):
    images = [{"bytes": content, "path": None} for content in (png(1), b"junk", png(3))]
    features = datasets.Features(image=datasets.Image(), kind=datasets.ClassLabel(names=["n", "y"]))
    photos = datasets.Dataset.from_dict({"image": images, "kind": [0, 1, 1]}, features)
    photos.save_to_disk("saved"), photos.to_parquet("photos.parquet")
    assert [fault["field"] for fault in output("verify", path, "--json", status=1)["faults"]] == ["image.bytes"]
    status, _, messages = run("convert", path, "out.tfrecord", "--skip-errors", "--files", "decode")
    assert status == 0 and "'kind' are written without the names of their classes" in messages
    assert [row["image"][0, 0, 0] for row in fl.from_tfrecord("out.tfrecord")] == [1, 3]
