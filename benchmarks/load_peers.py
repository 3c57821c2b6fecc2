"""The servers that one would write without feedline: python -m benchmarks.load_peers starlette|litserve MODEL PORT

Each takes the same request, decodes its WAV file, makes the features with librosa and calls the same Keras model.
The mel filters are made once, and the model is a traced function.
"""

import base64
import functools
import io
import sys

import librosa
import litserve
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

RATE, WINDOW, HOP, BANDS = 8000, 200, 100, 40
ROUTE = "/v1/models/m:predict"


@functools.cache
def filters():
    return librosa.filters.mel(sr=RATE, n_fft=WINDOW, n_mels=BANDS)


def features(content):
    wave = librosa.util.fix_length(librosa.load(io.BytesIO(content), sr=RATE)[0], size=RATE)
    power = np.abs(librosa.stft(wave, n_fft=WINDOW, hop_length=HOP)) ** 2
    return np.log(filters() @ power + 1e-6).T


def features_of(message):
    (instance,) = message["instances"]
    return features(base64.b64decode(instance["file_bytes"]["b64"]))


def traced(path):
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(path, compile=False)
    function = tf.function(lambda mel: model(mel, training=False))
    concrete = function.get_concrete_function(tf.TensorSpec([None, None, BANDS]))
    return lambda batch: concrete(tf.constant(batch)).numpy()


def with_starlette(path, port):
    model = traced(path)

    async def predict(request):  # On the event loop, which on two cores is faster than a pool of threads.
        return JSONResponse({"predictions": model(features_of(await request.json())[None]).tolist()})

    app = Starlette(routes=[Route(ROUTE, predict, methods=["POST"])])
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning", timeout_keep_alive=60)


class Digits(litserve.LitAPI):
    def __init__(self, path, **options):
        super().__init__(**options)
        self._path = path

    def setup(self, device):
        self._model = traced(self._path)

    def decode_request(self, request):
        return features_of(request)

    def predict(self, batch):
        return self._model(np.stack(batch))

    def encode_response(self, scores):
        return {"predictions": [scores.tolist()]}


def with_litserve(path, port):
    api = Digits(path, max_batch_size=64, batch_timeout=0.002, api_path=ROUTE)
    server = litserve.LitServer(api, accelerator="cpu")
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)


if __name__ == "__main__":
    {"starlette": with_starlette, "litserve": with_litserve}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
