"""Parquet that Hugging Face's `datasets` wrote."""

import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import column

import feedline as fl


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
