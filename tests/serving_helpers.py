import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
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
    def __init__(self, process, port, route, log=""):
        """`log` is what it had written when it was ready."""
        self.process, self.port, self.route, self.log = process, port, route, log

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

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families  # The Estimator's environment lacks it.

        families = text_string_to_metric_families(self.ask("//metrics")[1].decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def versions(self):
        return [int(status["version"]) for status in self.ask()[1]["model_version_status"]]

    def connect(self, first_bytes=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(first_bytes)
        return connection

    def wait_for_line(self, text):
        assert any(text in line for line in self.process.stderr)

    def stop(self):
        """Gives the rest of its log."""
        self.process.terminate()
        assert self.process.wait(60) == 0
        return self.process.stderr.read()


def serving(folder, *options, **environment):
    command = [sys.executable, "-m", "feedline", "serve", str(folder), "--host", "127.0.0.1", "--port", "0", *options]
    return running(command, **environment)


@contextlib.contextmanager
def running(command, **environment):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            log = ""
            while not (found := re.search(r"http://127.0.0.1:(\d+)(\S+)\n", log)):
                log += (line := process.stderr.readline())
                assert line, log
            yield Server(process, int(found[1]), found[2], log)
        finally:
            process.kill()


def export_product(factor, folder, dataset=None, **options):
    """A model that multiplies `x`, and needs no framework."""
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch"]) for name in "xy")
    weight = helper.make_tensor("factor", TensorProto.FLOAT, [], [factor])
    graph = helper.make_graph([helper.make_node("Mul", ["x", "factor"], ["y"])], "product", [x], [y], [weight])
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "product.onnx")
        save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
        dataset = fl.from_arrays({"x": np.float32([1, 2])}) if dataset is None else dataset
        return fl.export(path, folder, dataset, "x", {"x": "x"}, **options)
