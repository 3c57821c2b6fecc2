import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

import feedline as fl

AUDIO = "audio_bytes: float32[?]"


def clip(size, seed=0):
    return (np.random.default_rng(seed).integers(-9999, 9999, size) / 32768).astype("f4")


def add_noise(wave, rng):
    return wave + rng.standard_normal(len(wave), "float32") / 100


def audio_dataset(folder):
    for number in range(4):
        Path(folder, "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        soundfile.write(Path(folder, "ab"[number % 2], f"{number}.wav"), clip(900 + 300 * number, number), 8000)
    waves = fl.from_folders(folder).map(fl.Audio(8000), "path", into="wave").map(add_noise, "wave", seed=0)
    return waves.map(MEL, "wave", into="mel").select("mel", "label").shuffle(0).batch(2, pad=0)


MEL = fl.LogMel(8000, 200, 100, 16)


def audio_model(tf, seed=0):
    """It averages over time, so padding would change its answers."""
    tf.keras.utils.set_random_seed(seed)
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            layers.Input([None, 16]),
            layers.Conv1D(4, 3, padding="same"),
            layers.GlobalAveragePooling1D(),
            layers.Dense(2, "softmax"),
        ]
    )


class Server:
    def __init__(self, process, port, route):
        self.process, self.port, self.route = process, port, route

    def ask(self, path="", body=None, **headers):
        """`path` follows the model's route, unless it starts with //."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            path = path[1:] if path.startswith("//") else self.route + path
            connection.request(
                "GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
            )
            response = connection.getresponse()
            content = response.read()
            return response.status, json.loads(content) if "json" in response.getheader("content-type") else content


@contextlib.contextmanager
def serving(folder, *options, **environment):
    command = [sys.executable, "-m", "feedline", "serve", str(folder), "--host", "127.0.0.1", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            log = ""
            while not (found := re.search(r"http://127.0.0.1:(\d+)(\S+)\n", log)):
                log += (line := process.stderr.readline())
                assert line, log
            yield Server(process, int(found[1]), found[2])
        finally:
            process.kill()
