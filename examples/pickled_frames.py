"""Trains on compressed pandas pickles that are labelled by their folder: python examples/pickled_frames.py

It writes its own data. In one class two sensors move together, and in the other they are unrelated: neither column
tells the classes apart, but their product does.
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import feedline as fl

ROWS = 200


def write_frames(root):
    rng = np.random.default_rng(0)
    for name, coupling in [("coupled", 0.6), ("unrelated", 0)]:
        (root / name).mkdir(parents=True)
        for number in range(150):
            first, noise = rng.standard_normal((2, ROWS))
            frame = pd.DataFrame({"col1": first, "col2": coupling * first + np.sqrt(1 - coupling**2) * noise})
            frame.to_pickle(root / name / f"{number:03}.pkl.xz")


def train_and_test(root, cache):
    keras.utils.set_random_seed(0)
    frames = (
        fl.from_folders(root, "*.pkl.xz")
        .map(fl.Frame(lambda df: df["col1"] * df["col2"]), "path", into="x")
        .map(fl.OneHot(2), "label")
        .cache(cache)
    )
    print(frames, f"Classes: {frames.classes}", sep="\n")
    parts = frames.split({"train": 0.8, "test": 0.2}, seed=0)

    layers = [keras.layers.Reshape((ROWS, 1)), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((ROWS,)), *layers])
    model.compile(keras.optimizers.Adam(0.1), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(parts["train"].shuffle(seed=0).batch(16).to_tf(x="x", y="label"), epochs=8, shuffle=False)
    _, accuracy = model.evaluate(parts["test"].batch(16).to_tf(x="x", y="label"), verbose=0)
    print(f"Accuracy on {len(parts['test'])} test frames: {accuracy:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_frames(Path(scratch, "data"))
        train_and_test(Path(scratch, "data"), Path(scratch, "cache"))
