"""The parsers that are written in Python. Whatever the bytes, each may only succeed or raise one of our errors."""

import contextlib
import os
import warnings
import zlib
from pathlib import Path

import feedline as fl
from feedline.core.columns import Strings
from feedline.core.errors import RowError
from feedline.formats import tensor_proto
from feedline.formats.example.features import infer_schema
from feedline.storage.listing import files_at


def _file(data):
    Path("input").write_bytes(data)
    return "input"


def _read(dataset):
    return list(dataset.skip_errors(report=str).options(workers=0))


def notation(data):
    schema = fl.Schema(data.decode(errors="replace"))
    if fl.Schema(str(schema)) != schema:
        raise AssertionError(f"{schema} does not come back")


def layout(data):
    fields, _, content = data.partition(b"\0")
    step = fl.Layout(fields.decode(errors="replace"))
    step.encode(step(content))


def request(data):
    with contextlib.suppress(fl.DataError):
        fl.decode_request(data, "x: float32[?]")
    fl.decode_request(data)


def tensor(data):
    with contextlib.suppress(RowError):
        tensor_proto.parse(data)


def features(data):
    for schema in ("m: float64[?, ?]; n: uint8", "x: int64[?, 3]; s: text[?, ?]"):
        with contextlib.suppress(fl.DataError):
            fl.Example(schema)(data)
    with contextlib.suppress(RowError):
        fl.Example(infer_schema(Strings.of([data])))(data)


def csv(data):
    with contextlib.suppress(fl.DataError):
        _read(fl.from_csv(_file(data)))
    _read(fl.from_csv(_file(data), report=str))


def zip_file(data):
    os.replace(_file(data), "input.zip")
    os.utime("input.zip", (0, zlib.crc32(data)))  # Inputs come faster than the clock ticks, and a directory is kept.
    _read(fl.from_files("input.zip/**").map(fl.Raw("uint8[?]"), "path"))
    for file in files_at("input.zip/**"):
        with file.reading() as opened:
            opened.seek(file.size // 2)
            opened.read(9)


TARGETS = {
    **{target.__name__: target for target in (notation, layout, request, tensor, features, csv, zip_file)},
    "jsonl": lambda data: _read(fl.from_jsonl(_file(data), report=str)),
    "tfrecord_file": lambda data: _read(fl.from_tfrecord(_file(data))),
    "tar_file": lambda data: _read(fl.from_tar(_file(data))),
    "pickle": lambda data: fl.Frame()(data),
    "npy": lambda data: fl.Npy()(data),
    "audio": lambda data: fl.Audio()(data),
}


def run(name, data):
    with warnings.catch_warnings(), contextlib.suppress(fl.DataError, fl.PlanError):
        warnings.simplefilter("ignore")
        TARGETS[name](data)
