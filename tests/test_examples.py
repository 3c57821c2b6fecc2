"""Runs the programs in examples/ and the code in the docs."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import CORPUS, ROOT, needs_corpus

import feedline

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_example(name, *arguments):
    done = subprocess.run([sys.executable, ROOT / "examples" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    clips, percent = re.search(r"Accuracy on (\d+) test \w+: ([\d.]+)%", output).groups()
    return int(clips), float(percent)


def test_the_demo_learns():
    assert accuracy(run_example("demo.py"))[1] >= 95


def test_optical_flow():
    assert "Mean motion: 5.000 pixels" in run_example("optical_flow.py")


def test_pickled_frames():
    frames, percent = accuracy(run_example("pickled_frames.py"))
    assert frames == 60 and percent >= 95


@needs_corpus
def test_spoken_digits():
    clips, percent = accuracy(run_example("spoken_digits.py", CORPUS / "fsdd"))
    assert clips == 300 and percent >= 95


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
    return {"model": model}


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in page.read_text()], ids=lambda page: page.name)
def test_the_code_in_the_docs(page):
    """`python` blocks are run, and `pycon` blocks are held to their output, in order and in one namespace."""
    namespace, runner = (
        readme_givens() if page.name == "README.md" else {},
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE),
    )
    for language, code in re.findall(r"```(python|pycon)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            session = doctest.DocTestParser().get_doctest(code, namespace, page.name, None, 0)
            assert runner.run(session, clear_globs=False).failed == 0
            namespace = session.globs
    for value in namespace.values() if page.name == "README.md" else ():
        assert not isinstance(value, feedline.Dataset) or value.head(1)


def test_the_docstrings():
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    for name in feedline.__all__:
        for session in finder.find(getattr(feedline, name), name, module=False, globs=dict(vars(feedline))):
            runner.run(session)
    assert runner.tries > 0 and runner.failures == 0
