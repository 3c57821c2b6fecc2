"""Trains a spoken-digit classifier: python examples/spoken_digits.py FOLDER

FOLDER holds the Free Spoken Digit Dataset: 8 kHz clips named digit_speaker_index.wav.
Indexes 0 to 4 are its test split.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import keras
import numpy as np

import feedline as fl

RATE, BANDS = 8000, 40


def write_manifest(folder, manifest):
    clips = sorted(folder.resolve().rglob("[0-9]_*_*.wav"))
    if not clips:
        raise SystemExit(f"There are no clips named digit_speaker_index.wav in {folder}.")
    with open(manifest, "w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label", "part"])
        for clip in clips:
            digit, *_, index = clip.stem.split("_")
            rows.writerow([clip, digit, "test" if int(index) < 5 else "train"])


def augment(wave, rng):
    """Ordinary NumPy: a little faster or slower, louder or softer, and a trace of noise."""
    times = np.arange(0, len(wave) - 1, rng.uniform(0.9, 1.1))
    wave = np.interp(times, np.arange(len(wave)), wave) * rng.uniform(0.6, 1.6)
    return (wave + rng.normal(0, rng.uniform(0, 3e-4), len(wave))).astype(np.float32)


def features(clips):
    return (
        clips.map(fl.FixLength(RATE), "wave")
        .map(fl.LogMel(sample_rate=RATE, window=200, hop=100, bands=BANDS), "wave", into="mel")
        .select("mel", "label")
    )


def build_model(steps):
    layers = [keras.Input((None, BANDS)), keras.layers.BatchNormalization(momentum=0.9)]
    for width, stride in [(64, 2), (96, 2), (128, 1)]:
        layers += [
            keras.layers.Conv1D(width, 5, strides=stride, padding="same", use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
        ]
    model = keras.Sequential([*layers, keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(10, "softmax")])
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def train_and_test(folder, epochs, export):
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_manifest(folder, Path(scratch, "digits.csv"))
        clips = fl.from_csv(Path(scratch, "digits.csv")).map(fl.Audio(sample_rate=RATE), "path", into="wave")
        train = clips.filter(lambda part: part == "train", "part").map(augment, "wave", seed=0)
        train = features(train).shuffle(seed=0).batch(32)
        test_clips = clips.filter(lambda part: part == "test", "part")
        test = features(test_clips).batch(100)
        print(train)

        model = build_model(len(train) * epochs)
        model.fit(train.to_tf(x="mel", y="label"), epochs=epochs, shuffle=False)
        _, accuracy = model.evaluate(test.to_tf(x="mel", y="label"), verbose=0)
        if export:
            signatures = {"wav": {"file_bytes": "path"}}
            print("Exported to", fl.export(model, export, train, "mel", {"audio_bytes": "wave"}, signatures=signatures))
    print(f"Accuracy on {len(test_clips)} test clips: {accuracy:.1%}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--export", type=Path, help="a folder for `feedline serve`")
    train_and_test(**vars(parser.parse_args()))
