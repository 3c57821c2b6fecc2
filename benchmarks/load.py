"""A bounded load run against `feedline serve` on loopback: python -m benchmarks.load (Linux only)"""

import collections
import contextlib
import http.client
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np

import feedline as fl

CLIENTS, ROUNDS, REQUESTS_A_ROUND = 64, 10, 1280


def export(folder, clips):
    layers = keras.layers
    convolutions = [layers.Conv1D(width, 5, strides=2, activation="relu") for width in (64, 96, 128)]
    model = keras.Sequential(
        [keras.Input((None, 40)), *convolutions, layers.GlobalAveragePooling1D(), layers.Dense(10, "softmax")]
    )
    mel = fl.LogMel(8000, 200, 100, 40)
    fl.export(model, folder, fl.from_arrays({"wave": clips}).map(mel, "wave"), "wave", {"audio_bytes": "wave"})
    return [np.asarray(model(mel(clip)[None])) for clip in clips]


@contextlib.contextmanager
def server(folder):
    command = [sys.executable, "-m", "feedline", "serve", folder, "--name", "m", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield (
                process.pid,
                next(int(found[1]) for line in process.stderr if (found := re.search(r":(\d+)/v1", line))),
            )
        finally:
            process.terminate()


def describe(name, seconds, latencies):
    middle, high = np.percentile(latencies, [50, 99]) * 1000
    print(f"{name}: {len(latencies) / seconds:,.0f} requests/s, median {middle:.1f} ms, 99th percentile {high:.1f} ms")


def timed(work, count, threads):
    def one(number):
        start = time.perf_counter()
        work(number)
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        start, latencies = time.perf_counter(), list(pool.map(one, range(count)))
    return time.perf_counter() - start, latencies


def main(folder):
    rng = np.random.default_rng(0)
    clips = [rng.uniform(-1, 1, 8000 + 2000 * (number % 4)).astype("f4") for number in range(40)]
    expected, bodies = export(folder, clips), [fl.encode_request({"audio_bytes": [clip]}) for clip in clips]
    malformed = [bodies[0][:-9], b'{"instances": [3]}', fl.encode_request({"audio_bytes": [clips[0] * np.nan]})]
    predictor = fl.Predictor(folder)
    predictor.predict(bodies[0])
    describe("In process, one at a time", *timed(lambda number: predictor.predict(bodies[number % 40]), 400, 1))

    outcomes, client = [], threading.local()
    with server(folder) as (pid, port):

        def ask(number):
            if not hasattr(client, "connection"):
                client.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            is_bad = number % 10 == 9
            client.connection.request(
                "POST", "/v1/models/m:predict", malformed[number % 3] if is_bad else bodies[number % 40]
            )
            response = client.connection.getresponse()
            answer = json.loads(response.read())
            is_right = (
                response.status == 400
                if is_bad
                else np.allclose(answer.get("predictions", 9), expected[number % 40], atol=1e-4)
            )
            outcomes.append((response.status, "right" if is_right else "wrong"))

        describe("Over HTTP, one client", *timed(ask, 400, 1))
        for _ in range(ROUNDS):
            describe(f"Over HTTP, {CLIENTS} clients", *timed(ask, REQUESTS_A_ROUND, CLIENTS))
            resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
            print(f"  the server holds {int(resident) >> 10} MB")
    print(dict(collections.Counter(outcomes)))
    return any(verdict == "wrong" for _, verdict in outcomes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))
