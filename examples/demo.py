"""Generates telephone key tones, trains the spoken-digits model on them, and serves it: python examples/demo.py"""

import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import soundfile
from spoken_digits import RATE, train_and_test

import feedline as fl

# Each key sounds one low and one high tone, in Hz.
KEYS = [(941, 1336), *((low, high) for low in (697, 770, 852) for high in (1209, 1336, 1477))]


def write_tones(folder):
    rng = np.random.default_rng(0)
    for digit, tones in enumerate(KEYS):
        for index in range(60):
            time = np.arange(rng.integers(RATE // 4, RATE)) / RATE
            wave = sum(rng.uniform(0.1, 0.3) * np.sin(2 * np.pi * hertz * time) for hertz in tones)
            soundfile.write(folder / f"{digit}_phone_{index}.wav", wave + rng.normal(0, 0.05, len(time)), RATE)


def ask_a_server(model, clip):
    command = [sys.executable, "-m", "feedline", "serve", model, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving")) + ":predict"
            body = fl.encode_request({"file_bytes": [clip.read_bytes()]}, signature_name="wav")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body) as response:
                (scores,) = json.load(response)["predictions"]
        finally:
            server.terminate()
    print(f"Asked {url} about {clip.name}: it is key {np.argmax(scores)}, with probability {max(scores):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_tones(Path(scratch))
        train_and_test(Path(scratch), epochs=8, export=Path(scratch, "digits"))
        ask_a_server(Path(scratch, "digits"), Path(scratch, "7_phone_0.wav"))
