"""Sound inputs for each parser to start from."""

import io
import pickle
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import soundfile

import feedline as fl
from feedline.formats import tensor_proto


def _saved(write):
    write(out := io.BytesIO())
    return out.getvalue()


def _sounds(container, subtypes):
    wave = np.linspace(-1, 1, 24).reshape(-1, 2)
    return [_saved(lambda out, s=s: soundfile.write(out, wave, 8000, s, format=container)) for s in subtypes]


def _jpegs():
    image = PIL.Image.fromarray(np.arange(24 * 33 * 3, dtype="u1").reshape(24, 33, 3))
    options = [{"subsampling": 0}, {"subsampling": 1, "optimize": True}, {"restart_marker_blocks": 2}]
    return [_saved(lambda out, own=own: image.save(out, "JPEG", **own)) for own in options]


def _wavs():
    return _sounds("WAV", ["PCM_U8", "PCM_16", "FLOAT"]) + _sounds("WAVEX", ["PCM_24"]) + _sounds("RF64", ["DOUBLE"])


def _tfrecords():
    records = [{"n": n, "x": [1.5] * n, "ids": [7**k for k in range(20)], "s": "é", "m": np.eye(n)} for n in (1, 2)]
    with tempfile.TemporaryDirectory() as folder:
        return [Path(fl.write_tfrecord(Path(folder, name), records)[0]).read_bytes() for name in ("a", "a.gz")]


def _tars():
    def write(out, format):
        with tarfile.open(fileobj=out, mode="w", format=format) as archive:
            for name in ("1.a", "1.cls", "é" * 40 + "/" + "x" * 60 + ".A", "README", "2.a", "2.cls"):
                member = tarfile.TarInfo(name)
                member.size = 1
                archive.addfile(member, io.BytesIO(b"7"))

    whole = [_saved(lambda out, format=format: write(out, format)) for format in range(3)]  # ustar, GNU and PAX.
    return [data.rstrip(b"\0") + bytes(511 + 1024) for data in whole]


def _zips():
    def write(out, method, size):
        with zipfile.ZipFile(out, "w") as archive:
            for name, content in {"a/": b"", "a/1": b"one" * 9, "é/2": bytes(size), "3": b""}.items():
                archive.writestr(zipfile.ZipInfo(name), content, method)

    kinds = (zipfile.ZIP_STORED, 9), (zipfile.ZIP_DEFLATED, 9), (zipfile.ZIP_DEFLATED, 1_100_000)  # Read in stretches.
    return [_saved(lambda out, kind=kind: write(out, *kind)) for kind in kinds]


def _examples():
    data = _tfrecords()[0]
    sequence = b"\x12\x10\n\x0e\n\x01x\x12\t\n\x07\x1a\x05\n\x03\x01\x02\x03"
    return [data[12 : 12 + int.from_bytes(data[:8], "little")], sequence]


def _pickles():
    frame = pd.DataFrame({"a": [1.5, 2], "b": [1, 2], "c": pd.Categorical([1, 2]), "d": pd.array([1, 2], "Int64")})
    return [pickle.dumps(value, protocol) for value in (frame, frame["a"]) for protocol in (2, 5)]


def _arrays():
    named = np.zeros(2, [("a", "<f4"), ("b", ">i2", 2)])
    return [
        _saved(lambda out, save=save, a=a: save(out, a)) for save in (np.save, np.savez) for a in (np.eye(2), named)
    ]


SEEDS = {
    "base64": lambda: [
        b"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8-_+/9AA==",
        b'[{"b64": "AA=="}, {"b64":"' + b"Az" * 70 + b'" }]',
    ],
    "example": _examples,
    "tfrecord": _tfrecords,
    "tar": _tars,
    "jpeg": _jpegs,
    "wav": _wavs,
    "flac": lambda: _sounds("FLAC", ["PCM_S8", "PCM_16", "PCM_24"]),
    "notation": lambda: [b"a: int64[?, 3] = []; 'b c': text = 'x'\nw: float32[?] @ 16000; r: ragged bool[?, ?]"],
    "layout": lambda: [
        b"m: bytes[2] == b'ab'; w: uint8; _: uint8[1]; x: >int16[w * 2 - 1, 1]; r: text[*]\0ab\x01\0\0\x07hi",
        b"n: uint8; g: {k: uint8; v: float16[k]}[n]\0\x02\x01ab\x01cd",
    ],
    "csv": lambda: [
        b'sep=;\nTitle\npath;n;x\r\na.wav;01;1,5\n"b\n""c";2;\n',
        b"a.wav|it's \"so|1\nb.wav|x|2.5\n",
        b'x   y  t\n1 2.5  "a b"\n',
        b'id, t\n1 234, "a, b"\nTotal, 7.0\n',
    ],
    "jsonl": lambda: [
        b'{"path": "a", "n": 1, "s": {"x": [1.5, 2]}}\n{"path": "\\u00e9", "n": null, "b": true}\n',
        b'[{"n": "1"},\n {"n": "2.5"}]',
    ],
    "request": lambda: [b'{"instances": [{"x": {"b64": "AACAPw=="}}, {"x": [1, NaN]}]}', b'{"inputs": {"x": [["a"]]}}'],
    "pickle": _pickles,
    "tensor": lambda: [
        tensor_proto.serialize(np.eye(2), "float64"),
        *(tensor_proto.serialize_listed(np.array([-1, 300]).astype(d), d) for d in ("int16", "float16", "complex64")),
        tensor_proto.serialize(np.array([b"a"], object), "bytes"),
    ],
    "npy": _arrays,
    "audio": lambda: _wavs() + _sounds("OGG", ["VORBIS"]) + _sounds("CAF", ["PCM_16"]) + _sounds("NIST", ["PCM_16"]),
    "features": _examples,
    "tfrecord_file": _tfrecords,
    "tar_file": _tars,
    "zip_file": _zips,
}
