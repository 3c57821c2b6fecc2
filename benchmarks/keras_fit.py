"""One Keras fit, fed in three ways. Give it the folder of the Free Spoken Digit Dataset."""

import statistics
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

import feedline as fl


def by_feedline(paths, labels):
    clips = fl.from_arrays({"path": paths, "label": labels}).map(fl.Audio(8000), "path").map(fl.FixLength(8000), "path")
    return clips.map(fl.LogMel(8000, 200, 80, 40), "path").shuffle(0).batch(32).to_tf("path", "label")


def by_tf_data(paths, labels):
    mel = tf.signal.linear_to_mel_weight_matrix(40, 129, 8000, 0, 4000)

    def load(path, label):
        spectrum = tf.signal.stft(tf.audio.decode_wav(tf.io.read_file(path), 1, 8000).audio[:, 0], 200, 80)
        return tf.math.log((tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2) @ mel + 1e-6), label

    clips = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    return clips.map(load, tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)


def main(folder):
    paths = sorted(map(str, Path(folder).rglob("*.wav")))
    labels = [int(Path(path).name[0]) for path in paths]
    feeds = {"feedline": by_feedline(paths, labels), "tf.data": by_tf_data(paths, labels)}
    feeds["in memory"] = by_tf_data(paths, labels).cache()
    layers = [keras.layers.Conv1D(64, 5, strides=2, activation="relu") for _ in range(2)]
    model = keras.Sequential([*layers, keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")

    def seconds(feed):
        start = time.perf_counter()
        model.fit(feed, epochs=3, verbose=0, shuffle=False)
        return (time.perf_counter() - start) / 3

    _, *rounds = [list(map(seconds, feeds.values())) for _ in range(4)]
    for name, each in zip(feeds, zip(*rounds, strict=True), strict=True):
        print(f"{name:12}{statistics.median(each):.2f} s an epoch ({min(each):.2f} to {max(each):.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
