"""Runs the programs in examples/ and the code in the docs."""

import doctest
import itertools
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import CORPUS, ROOT, needs_corpus
from serving_helpers import serving

import feedline

pytestmark = pytest.mark.framework

# The recipes for trainers need two processes each, so test_trainers.py runs them.
PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "trainers.md")]


def run_example(name, *arguments):
    done = subprocess.run([sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    clips, percent = re.search(r"Accuracy on (\d+) test \w+: ([\d.]+)%", output).groups()
    return int(clips), float(percent)


def test_the_demo_learns():
    output = run_example("demo.py")
    assert accuracy(output)[1] >= 95 and "it is key 7" in output.splitlines()[-1]


def test_the_five_jobs():
    assert [line.partition(": ")[2] for line in run_example("five_jobs.py").splitlines()] == [
        "2",
        "(1, 3, 4, 2) (3, 4, 2)",
        "[[3.0, 8.0], [3.0, 8.0]]",
        "(2, 2)",
        "[[1, 2, 3], [9]]",
    ]


def test_optical_flow():
    assert "Mean motion: 5.000 pixels" in run_example("optical_flow.py")


def test_flow_pairs():
    along, without = re.search(r"([\d.]+) levels along the flow, ([\d.]+)", run_example("flow_pairs.py")).groups()
    assert float(along) < 1 and float(without) > 20


def test_the_image_classifier():
    images, percent = accuracy(run_example("image_classifier.py", "--figure", "shown.png"))
    assert images == 120 and percent >= 95 and Path("shown.png").read_bytes().startswith(b"\x89PNG")


def test_pickled_frames():
    frames, percent = accuracy(run_example("pickled_frames.py"))
    assert frames == 60 and percent >= 95


def test_the_forecast_is_in_degrees_and_beats_no_change():
    summary, *days = run_example("forecast.py").splitlines()
    weeks, error, unchanged = map(float, re.findall(r"\d+\.?\d*", summary))
    assert weeks == 331 and 1 < error < unchanged < 4
    assert days[-1].startswith("2015-12-31") and days[-1].endswith("measured   5.6")


def test_a_packed_row_has_the_loss_of_its_documents_alone():
    output = run_example("language_model.py", "--steps", "2", "--batch", "1")
    packed, alone, later = map(float, re.findall(r"\d+\.\d{5}", output))
    assert int(re.search(r"(\d+) documents", output)[1]) > 2
    assert packed == pytest.approx(alone, abs=1e-4) and later < packed


@needs_corpus
def test_spoken_digits_are_learnt_and_served_as_in_training(capsys):
    example = runpy.run_path(str(ROOT / "examples/spoken_digits.py"))
    model = example["train_and_test"](CORPUS / "fsdd", 12, "digits")
    clips, percent = accuracy(capsys.readouterr().out)
    assert clips == 300 and percent >= 95

    paths = sorted(CORPUS.glob("fsdd/*/*_[0-4].wav"))
    waves = feedline.from_arrays({"path": paths, "label": range(300)}).map(feedline.Audio(8000), "path", into="wave")
    expected = model.predict(example["features"](waves).batch(100).to_tf("mel"), verbose=0)
    floats, files = [record["wave"] for record in waves], [path.read_bytes() for path in paths]
    with serving("digits") as server:
        for (name, values, signature), size in itertools.product(
            [("audio_bytes", floats, None), ("file_bytes", files, "wav")], (1, 37)
        ):
            bodies = [
                feedline.encode_request({name: values[i : i + size]}, signature_name=signature)
                for i in range(0, 300, size)
            ]
            served = np.concatenate([server.ask(":predict", body)[1]["predictions"] for body in bodies])
            np.testing.assert_array_equal(served.argmax(axis=1), expected.argmax(axis=1))
            np.testing.assert_allclose(served, expected, atol=1e-3, rtol=0)


def readme_givens():
    """The files and the model that the README takes for granted."""
    import keras

    for number in range(4):
        soundfile.write(f"{number}.wav", np.sin(np.arange(900 + 200 * number) * (number + 1) / 9) / 2, 8000)
    Path("train.csv").write_text("path,label\n" + "".join(f"{number}.wav,{number % 2}\n" for number in range(4)))
    for name in ("flow", "data/a", "data/b"):
        Path(name).mkdir(parents=True)
    Path("flow/a.bin").write_bytes(np.array([1, 1, 0, 0], "<i4").tobytes())
    for name in ("data/a/1.pkl.xz", "data/b/1.pkl.xz"):
        pd.DataFrame({"col1": [1.0], "col2": [2.0]}).to_pickle(name)
    model = keras.Sequential([keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return {"model": model, "clip_a": np.ones(4000, "f4"), "clip_b": np.ones(6000, "f4")}


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in page.read_text()], ids=lambda page: page.name)
def test_the_code_in_the_docs(page):
    """`python` blocks are run, and the others are held to their output, in order and in one namespace."""
    namespace, runner = (
        readme_givens() if page.name == "README.md" else {},
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE),
    )
    for language, code in re.findall(r"```(python|pycon|console)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for command, expected in re.findall(r"^\$ feedline (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                done = subprocess.run([sys.executable, "-m", "feedline", *shlex.split(command)], capture_output=True)
                assert done.stdout.decode() == expected
        else:
            session = doctest.DocTestParser().get_doctest(code, namespace, page.name, None, 0)
            assert runner.run(session, clear_globs=False).failed == 0
            namespace = session.globs
    for value in namespace.values() if page.name == "README.md" else ():
        assert not isinstance(value, feedline.Dataset) or value.head(1)


def test_the_docstrings():
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    public = {name: getattr(module, name) for module in (feedline, feedline.augment) for name in module.__all__}
    del public["augment"]
    for name, value in public.items():
        for session in finder.find(value, name, module=False, globs=public | {"np": np}):
            runner.run(session)
    assert runner.tries > 0 and runner.failures == 0
