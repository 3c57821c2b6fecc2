"""Exports whose steps are stored as JSON must keep serving.

tests/data/stored has a folder manifest-<n> for each version of that format. Those are never edited; add the next with
`python tests/test_stored_manifests.py <n>`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from served_steps import cases, doubling_model, manifest_of, tokenizer_file

import feedline as fl
from feedline.exporting.stored.document import read_manifest, read_signatures, write_manifest

STORED = Path(__file__).parent / "data/stored"

pytestmark = pytest.mark.parametrize("folder", sorted(STORED.glob("manifest-*")), ids=lambda folder: folder.name)


def test_the_steps(folder):
    """It fails if a step's class, or one of its settings, is renamed."""
    own, stored = cases(), read_manifest(str(folder / "steps")).signatures
    assert len(stored) >= 35
    for name, preprocessing in stored.items():
        own[name].assert_served_by(preprocessing)


def test_the_export(folder):
    predictor = fl.Predictor(folder / "model")
    assert predictor.predict({"instances": [{"text": "c a b", "key": "first"}, {"text": "", "key": "second"}]}) == {
        "predictions": [
            {"key": "first", "label": "left", "scores": [40.0, 20.0]},
            {"key": "second", "label": "left", "scores": [0.0, 0.0]},
        ]
    }
    served = predictor._model.signature(None)
    (listed,) = read_signatures(str(folder / "model/1")).values()
    assert (list(listed["inputs"]), list(listed["outputs"])) == (list(served.inputs), list(served.outputs))


def test_one_version_in_a_bucket_and_a_folder_that_is_named_like_a_file(folder, bucket):
    body = {"instances": [{"text": "c a b", "key": "k"}]}
    for path in filter(Path.is_file, (folder / "model").rglob("*")):
        bucket.put(str(path.relative_to(folder)), path.read_bytes())
    remote = fl.Predictor(f"{bucket.uri}/model/1", storage_options=bucket.options)
    assert remote.predict(body) == fl.Predictor(shutil.copytree(folder / "model", "net.onnx")).predict(body)


def store(folder):
    write_manifest(str(folder / "steps"), manifest_of(cases()))
    data = fl.from_arrays({"x": ["a b", "c", "b c a"]}).map(fl.Tokenize(tokenizer_file()), "x")
    data = data.map(fl.FixLength(2), "x").map(fl.Normalize(1, 2), "x").batch(2)
    options = {"outputs": {"scores": fl.Normalize(10, 10).inverse()}, "keyed": True, "classes": ["left", "right"]}
    fl.export(doubling_model(), folder / "model", data, "x", {"text": "x"}, **options)


if __name__ == "__main__":
    new = STORED.resolve() / f"manifest-{int(sys.argv[1])}"
    if new.exists():
        sys.exit(f"{new} exists.")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        store(new)
