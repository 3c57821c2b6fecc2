"""Does feedline's five jobs on small data of its own: python examples/five_jobs.py

It needs the extras tensorflow and pandas, and nothing else from this folder, so it also checks an installation.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import tensorflow as tf

import feedline as fl


def small_model(*layers):
    model = tf.keras.Sequential([*layers, tf.keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def audio():
    for n in range(8):
        soundfile.write(f"{n}.wav", np.sin(np.arange(4000 + 500 * n) * (1 + n % 2)) / 2, 16_000)
    Path("train.csv").write_text("path,label\n" + "".join(f"{n}.wav,{n % 2}\n" for n in range(8)))
    train = (
        fl.from_csv("train.csv")
        .map(fl.Audio(sample_rate=16_000), "path", into="wave")
        .map(lambda wave, rng: wave + 0.01 * rng.standard_normal(len(wave), "float32"), "wave", seed=0)
        .map(fl.LogMel(sample_rate=16_000, window=400, hop=160, bands=64), "wave", into="mel")
        .shuffle(seed=0)
        .batch(4, pad=0)
    )
    model = small_model(tf.keras.layers.GlobalMaxPooling1D())
    history = model.fit(train.to_tf(x="mel", y="label"), epochs=2, shuffle=False, verbose=0).history
    print("1. Epochs trained on audio:", len(history["loss"]))
    return model, train


def binary():
    flow = fl.Layout("w: int32; h: int32; flow: float32[h, w, 2]")
    Path("a.bin").write_bytes(flow.encode({"flow": np.ones((3, 4, 2))}))
    in_graph = tf.data.Dataset.list_files("*.bin").map(tf.io.read_file).map(fl.to_graph(flow))
    batch = fl.from_files("*.bin").map(flow, "path").batch(8)[0]
    print("2. Shapes of a binary file:", batch["flow"].shape, next(iter(in_graph))["flow"].shape)


def frames():
    for name in ("data/a", "data/b"):
        os.makedirs(name)
        pd.DataFrame({"col1": [1.0, 2.0], "col2": [3.0, 4.0]}).to_pickle(f"{name}/1.pkl.xz")
    products = fl.from_folders("data", "*.pkl.xz").map(fl.Frame(lambda df: df["col1"] * df["col2"]), "path", into="x")
    print("3. Products from pickles:", products.cache("cache/").batch(16)[0]["x"].tolist())


def serving(model, train):
    fl.export(model, "served/digits/1", train, x="mel", inputs={"audio_bytes": "wave"})
    body = fl.encode_request({"audio_bytes": [np.ones(4000), np.ones(6000)]}, "audio_bytes: float32[?]")
    print("4. Shape of the predictions:", np.shape(fl.Predictor("served/digits").predict(body)["predictions"]))


def records():
    fl.write_tfrecord("train.tfrecord", [{"label": [1, 2, 3]}, {"label": [9]}])
    print("5. Ragged labels:", fl.from_tfrecord("train.tfrecord").batch(2, ragged=True)[0]["label"].to_list())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        trained = audio()
        binary()
        frames()
        serving(*trained)
        records()
