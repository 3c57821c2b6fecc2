"""Generates telephone key tones and trains the spoken-digits model to tell them apart: python examples/demo.py"""

import tempfile
from pathlib import Path

import numpy as np
import soundfile
from spoken_digits import RATE, train_and_test

# Each key sounds one low and one high tone, in Hz.
KEYS = [(941, 1336), *((low, high) for low in (697, 770, 852) for high in (1209, 1336, 1477))]


def write_tones(folder):
    rng = np.random.default_rng(0)
    for digit, tones in enumerate(KEYS):
        for index in range(60):
            time = np.arange(rng.integers(RATE // 4, RATE)) / RATE
            wave = sum(rng.uniform(0.1, 0.3) * np.sin(2 * np.pi * hertz * time) for hertz in tones)
            soundfile.write(folder / f"{digit}_phone_{index}.wav", wave + rng.normal(0, 0.05, len(time)), RATE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_tones(Path(scratch))
        train_and_test(Path(scratch), epochs=8)
