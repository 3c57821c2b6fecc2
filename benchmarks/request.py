"""A JSON body of 32 base64 clips to float32 arrays, on one thread."""

import base64
import json

import numpy as np

from benchmarks.contestants import Loader, contestant


def repeated(folder, decode):
    body = (folder / "request.json").read_bytes()
    return Loader(lambda: (decode(body) for _ in range(50)))


def by_hand(loads, b64decode):
    return lambda body: np.stack(
        [np.frombuffer(b64decode(i["audio_bytes"]["b64"]), "<f4") for i in loads(body)["instances"]]
    )


@contestant("feedline", "request")
def _(folder):
    import feedline as fl

    return repeated(folder, lambda body: fl.decode_request(body, "audio_bytes: float32[?]")["audio_bytes"])


@contestant("json + base64", "request")
def _(folder):
    return repeated(folder, by_hand(json.loads, base64.b64decode))


@contestant("orjson + pybase64", "request")
def _(folder):
    import orjson
    import pybase64

    return repeated(folder, by_hand(orjson.loads, lambda text: pybase64.b64decode(text, validate=True)))
