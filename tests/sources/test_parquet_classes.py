"""Parquet that Hugging Face's `datasets` wrote."""

import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import column, rows

import feedline as fl
from feedline.formats.tables import parquet as stored
from feedline.sources.parquet import blocks as parquet_blocks


@pytest.fixture(scope="module")
def datasets():
    import datasets

    return datasets


def labelled(datasets, path, labels, names=("cat", "dog")):
    features = datasets.Features({"label": datasets.ClassLabel(names=list(names))})
    datasets.Dataset.from_dict({"label": labels}, features).to_parquet(path)
    return path


def test_images_audio_and_class_names(datasets):
    soundfile.write(wav := io.BytesIO(), np.full(80, 0.5), 8000, format="WAV")
    pictures = [PIL.Image.new("RGB", (2, 1), (shade,) * 3) for shade in (3, 9)]
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    written = datasets.Dataset.from_dict({"image": pictures, "label": [1, 0]}, features)
    written.add_column("audio", [{"bytes": wav.getvalue(), "path": None}] * 2).cast_column(
        "audio", datasets.Audio(decode=False)
    ).to_parquet("a.parquet")
    data = fl.from_parquet("a.parquet").map(fl.Image(), "image.bytes").map(fl.Audio(), "audio.bytes").shuffle(0)
    assert data.classes == ["cat", "dog"] and column(data, "image.path") == ["", ""]
    assert {(data.classes[row["label"]], row["image.bytes"].max()) for row in data} == {("dog", 3), ("cat", 9)}
    assert np.ravel(data[0]["audio.bytes"]).tolist() == [0.5] * 80


def test_unlabelled_records_keep_their_mark(datasets):
    data = fl.from_parquet([labelled(datasets, "a", [0, 1]), labelled(datasets, "b", [-1, -1])])
    assert data.classes == ["cat", "dog"] and column(data, "label") == [0, 1, -1, -1]
    assert fl.from_parquet("a", "label: int8").classes == ["cat", "dog"]
    assert fl.from_parquet("a", "label: float32").classes is None


def test_files_that_disagree_on_the_classes(datasets):
    labelled(datasets, "a", [0])
    labelled(datasets, "b", [0], ("dog", "cat"))
    pq.write_table(pa.table({"label": [0]}), "c")
    for other, found in (("b", r"\['dog', 'cat'\] in b"), ("c", "not named in c")):
        with pytest.warns(fl.FeedlineWarning, match=rf"'label' are \['cat', 'dog'\] in a, but {found}"):
            assert fl.from_parquet(["a", other]).classes is None


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_nested_features_equal_datasets(datasets, monkeypatch, block_bytes):
    monkeypatch.setattr(stored, "_LEAST_COLUMN_BYTES", 1)
    monkeypatch.setattr(parquet_blocks, "_KEPT_BLOCK_BYTES", block_bytes)
    of, value = datasets.List, datasets.Value
    thing = {"bbox": of(value("float32"), length=4), "kind": datasets.ClassLabel(names=["cat", "dog"])}
    features = {
        "objects": of(thing | {"note": datasets.Json(), "part": {"name": value("string")}}),
        "turns": datasets.LargeList({"words": of({"text": value("string")}, length=1)}),
        "pages": of(datasets.Image(decode=False)),
        "grid": datasets.Array2D((2, 2), "int16"),
        "meta": datasets.Json(),
    }
    records = [
        {
            "objects": [{"bbox": [n, k, 2, 3], "kind": k, "note": [k], "part": {"name": "ear"}} for k in range(n % 3)],
            "turns": [{"words": [{"text": str(n)}]}],
            "pages": [{"bytes": bytes([n]), "path": None}] * 2,
            "grid": [[n, 1], [2, 3]],
            "meta": {"n": n},
        }
        for n in range(7)
    ]
    (written := datasets.Dataset.from_list(records, datasets.Features(features))).to_parquet("a", batch_size=4)
    data = fl.from_parquet("a")
    assert rows(data) == rows(fl.from_huggingface(written)) and data.classes == ["cat", "dog"]
    assert str(data.schema["objects.bbox"]) == "float32[?, 4]"
    assert column(data, "objects.bbox") == [[each["bbox"] for each in row["objects"]] for row in records]
    assert column(data, "grid") == [row["grid"] for row in records]
    assert fl.from_parquet("a", "grid: int16[2, 2]").select("grid").batch(3)[0]["grid"].shape == (3, 2, 2)


@pytest.mark.parametrize("join", [fl.concat, fl.mix])
def test_datasets_that_disagree_on_the_classes(datasets, join):
    a, b = (fl.from_parquet(labelled(datasets, name, [0], names)) for name, names in (("a", "xy"), ("b", "yx")))
    looked_up = fl.from_arrays({"label": ["q"]}).map(fl.Lookup(["p", "q"]), "label")
    assert join([a, a]).classes == ["x", "y"] and join([a, fl.from_arrays({"label": [5]})]).classes is None
    for other, classes, labels in ((b, None, {0}), (looked_up, ["p", "q"], {0, 1})):
        with pytest.warns(fl.FeedlineWarning, match=r"'label' stand for .* in dataset 0, but \['x', 'y'\]"):
            both = join([other, a])
        assert both.classes == classes and set(column(both.take(2), "label")) == labels


def test_a_lookup_comes_before_the_names_in_the_file(datasets):
    data = fl.from_parquet(labelled(datasets, "a", [0]))
    assert data.map(fl.Lookup([7, 0]), "label", into="other").classes == [7, 0]
