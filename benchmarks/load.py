"""A bounded load run against `feedline serve` and its peers, on loopback: python -m benchmarks.load (Linux only)

The model is that of examples/spoken_digits.py, and a request is one WAV file. Answers are held to librosa and Keras.
"""

import argparse
import asyncio
import contextlib
import io
import itertools
import json
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import soundfile

import feedline as fl
from benchmarks.load_peers import BANDS, HOP, RATE, ROUTE, WINDOW, features
from examples.spoken_digits import build_model

CLIENTS, CLIPS, TOLERANCE = 64, 40, 1e-3
MOST_ADDED_MS, LEAST_RATIO = 2, 2
EXPORTS = {"feedline, SavedModel": True, "feedline, graph=False": False}


def write_clips(folder):
    """As long as spoken digits, each a tone of its own in noise."""
    rng = np.random.default_rng(0)
    for number in range(CLIPS):
        times = np.arange(rng.integers(2400, 7200)) / RATE
        wave = 0.3 * np.sin(2 * np.pi * (200 + 90 * number) * times) + rng.normal(0, 0.01 + number / 400, len(times))
        soundfile.write(folder / f"{number:02}.wav", wave, RATE)
    return [path.read_bytes() for path in sorted(folder.glob("*.wav"))]


def export(folder, files):
    """Gives the right answers. They must differ, or one client could get another's unnoticed."""
    keras.utils.set_random_seed(0)
    model, mels = build_model(steps=20), np.stack([features(content) for content in files])
    model.fit(mels, np.arange(CLIPS) % 10, batch_size=CLIPS, epochs=5, verbose=0)
    model.save(folder / "model.keras")
    data = fl.from_files(str(folder / "*.wav")).map(fl.Audio(RATE), "path", into="wave").map(fl.FixLength(RATE), "wave")
    data = (
        data.map(fl.LogMel(RATE, WINDOW, HOP, BANDS, convention="librosa"), "wave", into="mel").select("mel").batch(8)
    )
    for graph in EXPORTS.values():
        fl.export(model, folder / str(graph), data, x="mel", inputs={"file_bytes": "path"}, graph=graph)
    expected = np.asarray(model(mels))
    assert min(np.abs(a - b).max() for a, b in itertools.combinations(expected, 2)) > 2 * TOLERANCE
    return expected


@contextlib.contextmanager
def server(name, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if name in EXPORTS:
        arguments = ["feedline", "serve", folder / str(EXPORTS[name]), "--name", "m", "--host", "127.0.0.1", "--port"]
    else:
        arguments = ["benchmarks.load_peers", name.lower(), folder / "model.keras"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *arguments, str(port)], start_new_session=True, **quiet) as process:
        try:
            while not is_open(port):
                assert process.poll() is None, f"{name} did not start."
                time.sleep(0.2)
            yield process.pid, port
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # LitServe's workers outlive their parent.


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Load:
    """The clients share the cores with the server, so they are bare sockets, and answers are checked afterwards."""

    def __init__(self, files, expected):
        self.bodies = [fl.encode_request({"file_bytes": [content]}) for content in files]
        silence = io.BytesIO()
        soundfile.write(silence, np.zeros(0), RATE, format="WAV")
        bad_files = (fl.encode_request({"file_bytes": [content]}) for content in (b"no audio", silence.getvalue()))
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: "
        bodies = [*self.bodies, self.bodies[0][:-9], b'{"instances": [3]}', *bad_files]
        self._requests = [f"{head}{len(body)}\r\n\r\n".encode() + body for body in bodies]
        self._expected, self.sent, self.wrong = expected, 0, 0

    def run(self, port, clients, count, *, with_malformed=False):
        """Requests a second, and each request's milliseconds."""
        numbers = [CLIPS + n // 10 % 4 if with_malformed and n % 10 == 9 else n % CLIPS for n in range(count)]
        pending, answers = iter(numbers), []

        async def everyone():
            await asyncio.gather(*(self._client(port, pending, answers) for _ in range(clients)))

        start = time.perf_counter()
        asyncio.run(everyone())
        rate = count / (time.perf_counter() - start)
        self.sent += count
        self.wrong += count - sum(self._is_right(*answer[1:]) for answer in answers)
        return rate, [answer[0] * 1000 for answer in answers]

    async def _client(self, port, pending, answers):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in pending:
            start = time.perf_counter()
            writer.write(self._requests[number])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            answers.append((time.perf_counter() - start, number, int(head[9:12]), body))
        writer.close()

    def _is_right(self, number, status, body):
        if number >= CLIPS or status != 200:
            return number >= CLIPS and status == 400
        return np.allclose(json.loads(body)["predictions"], [self._expected[number]], atol=TOLERANCE, rtol=0)


def in_process(predictor, bodies, count):
    latencies = []
    for body in itertools.islice(itertools.cycle(bodies), count):
        start = time.perf_counter()
        predictor.predict(body)
        latencies.append((time.perf_counter() - start) * 1000)
    return latencies


def one_client(load, folder, ports, rounds):
    """In turns, so that the machine's moods touch both alike."""
    print("One client, median milliseconds")
    added = []
    for name in (name for name in EXPORTS if name in ports):
        predictor, here, there = fl.Predictor(folder / str(EXPORTS[name])), [], []
        for _ in range(rounds):
            here += in_process(predictor, load.bodies, 200)
            there += load.run(ports[name], 1, 200)[1]
        local, remote = statistics.median(here), statistics.median(there)
        added.append(remote - local)
        print(f"  {name}: {local:.2f} in process, {remote:.2f} over HTTP; {added[-1]:.2f} more, target {MOST_ADDED_MS}")
    for name in (name for name in ports if name not in EXPORTS):
        print(f"  {name}: {statistics.median(load.run(ports[name], 1, 200 * rounds)[1]):.2f} over HTTP")


def many_clients(load, ports, rounds):
    print(f"{CLIENTS} clients, the median of {rounds} rounds")
    runs = {name: [] for name in ports}
    for _, name in itertools.product(range(rounds), ports):
        runs[name].append(load.run(ports[name], CLIENTS, 2560))
    rates = {name: statistics.median(rate for rate, _ in each) for name, each in runs.items()}
    peer = max((rate for name, rate in rates.items() if name not in EXPORTS), default=None)
    for name, rate in rates.items():
        middle, high = np.percentile([latencies for _, latencies in runs[name]], [50, 99])
        ratio = f"; {rate / peer:.2f} times the faster peer, target {LEAST_RATIO}" if peer and name in EXPORTS else ""
        print(f"  {name}: {rate:,.0f} requests/s, median {middle:.0f} ms, 99th percentile {high:.0f} ms{ratio}")


def memory(load, name, pid, port, rounds):
    sizes, rates = [], []
    for _ in range(2 * rounds):
        rates.append(load.run(port, CLIENTS, 2560, with_malformed=True)[0])
        sizes.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10)
    print(f"  {name}: {statistics.median(rates):,.0f} requests/s; MB after each round: {sizes}")


def main(folder, names, rounds):
    files = write_clips(folder)
    load = Load(files, export(folder, files))
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(server(name, folder)) for name in names}
        ports = {name: port for name, (_, port) in servers.items()}
        for port in ports.values():
            load.run(port, CLIENTS, 640)
        one_client(load, folder, ports, rounds)
        many_clients(load, ports, rounds)
        print(f"{CLIENTS} clients, a tenth of the requests malformed")
        for name in (name for name in EXPORTS if name in servers):
            memory(load, name, *servers[name], rounds)
    print(f"{load.wrong:,} wrong answers in {load.sent:,} requests")
    return load.wrong > 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="A regular expression for the servers' names.")
    options = parser.parse_args()
    chosen = [name for name in (*EXPORTS, "Starlette", "LitServe") if re.search(options.only, name)]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), chosen, options.rounds))
