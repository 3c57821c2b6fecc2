"""The base install, with none of the extras."""

import importlib.metadata

from helpers import run_python

import feedline as fl

WITHOUT_EXTRAS = """
import importlib.abc, sys

class Absent(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name in "tensorflow keras torch jax pandas PIL simplejpeg matplotlib starlette uvicorn ray s3fs".split():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
import numpy as np, soundfile, feedline as fl
"""


def test_the_version():
    assert importlib.metadata.version("feedline") == fl.__version__


def test_the_base_install_needs_no_extra():
    code = """
soundfile.write("a.flac", np.ones(8000) / 2, 8000)
open("m.csv", "w").write("path,label\\na.flac,1\\n")
mels = fl.from_csv("m.csv").map(fl.Audio(16000), "path").map(fl.LogMel(16000, 400, 160, 64), "path")
print(fl.from_tfrecord(fl.write_tfrecord("a.gz", mels)).cache("cache").batch(1)[0]["path"].shape)
print(fl.decode_request(fl.encode_request({"x_bytes": [[0.5]]}), "x_bytes: float32[1]")["x_bytes"])
from feedline.cli import main
main(["verify", "m.csv"])
"""
    done = run_python(WITHOUT_EXTRAS + code)
    assert done.stdout.splitlines() == ["(1, 98, 64)", "[[0.5]]", "1 record, 0 faults."], done.stderr


def test_a_missing_extra_names_the_command_that_adds_it():
    code = """
data = fl.from_arrays({"x": [1]}).batch(1)
for use in [data.to_tf, lambda: data.to_keras("x"), data.to_torch, data.to_jax, data.to_ray, fl.Frame, fl.Image,
            lambda: fl.from_csv("s3://bucket/a", storage_options={"endpoint_url": "http://127.0.0.1:1"})]:
    try:
        use()
    except ModuleNotFoundError as error:
        print(str(error).partition("run: ")[2])
"""
    extras = ["tensorflow", "keras", "torch", "jax", "ray", "pandas", "image", "s3"]
    assert run_python(WITHOUT_EXTRAS + code).stdout.splitlines() == [f"pip install '.[{name}]'" for name in extras]
    assert set(extras) < set(importlib.metadata.metadata("feedline").get_all("Provides-Extra"))
