"""feedline turns the files you already have into tensors, for training and for serving."""

import importlib as _importlib
import os as _os
import threading as _threading
import typing as _typing

__version__ = "0.1.0"

# Each name is imported when it is first used, so a program loads only the parts that it needs.
_NAMES_IN = {
    "api.combining": ["concat", "mix", "zip"],
    "api.dataset": ["Dataset"],
    "api.exporting": ["export", "to_graph"],
    "api.requests": ["decode_request", "encode_request"],
    "api.sources": [
        "from_arrays",
        "from_csv",
        "from_files",
        "from_folders",
        "from_generator",
        "from_jsonl",
        "from_parquet",
        "from_records",
        "from_tfrecord",
    ],
    "api.writer": ["TFRecordWriter"],
    "api.writing": ["write_tfrecord"],
    "core.errors": ["DataError", "FeedlineWarning", "PlanError"],
    "core.ragged": ["Ragged"],
    "core.schema": ["ColumnType", "Schema"],
    "serving.predictor": ["Predictor"],
    "steps.audio": ["Audio"],
    "steps.base": ["Step"],
    "steps.base64": ["Base64"],
    "steps.example": ["Example"],
    "steps.fix_length": ["FixLength"],
    "steps.frame": ["Frame"],
    "steps.image": ["Image"],
    "steps.layout": ["Layout", "Raw"],
    "steps.lookup": ["Lookup"],
    "steps.normalize": ["Normalize"],
    "steps.npy": ["Npy"],
    "steps.one_hot": ["OneHot"],
    "steps.resample": ["Resample"],
    "steps.spectral": ["MFCC", "LogMel", "Spectrogram"],
}

if _typing.TYPE_CHECKING:
    from feedline.api.combining import concat as concat
    from feedline.api.combining import mix as mix
    from feedline.api.combining import zip as zip
    from feedline.api.dataset import Dataset as Dataset
    from feedline.api.exporting import export as export
    from feedline.api.exporting import to_graph as to_graph
    from feedline.api.requests import decode_request as decode_request
    from feedline.api.requests import encode_request as encode_request
    from feedline.api.sources import from_arrays as from_arrays
    from feedline.api.sources import from_csv as from_csv
    from feedline.api.sources import from_files as from_files
    from feedline.api.sources import from_folders as from_folders
    from feedline.api.sources import from_generator as from_generator
    from feedline.api.sources import from_jsonl as from_jsonl
    from feedline.api.sources import from_parquet as from_parquet
    from feedline.api.sources import from_records as from_records
    from feedline.api.sources import from_tfrecord as from_tfrecord
    from feedline.api.writer import TFRecordWriter as TFRecordWriter
    from feedline.api.writing import write_tfrecord as write_tfrecord
    from feedline.core.errors import DataError as DataError
    from feedline.core.errors import FeedlineWarning as FeedlineWarning
    from feedline.core.errors import PlanError as PlanError
    from feedline.core.ragged import Ragged as Ragged
    from feedline.core.schema import ColumnType as ColumnType
    from feedline.core.schema import Schema as Schema
    from feedline.serving.predictor import Predictor as Predictor
    from feedline.steps.audio import Audio as Audio
    from feedline.steps.base import Step as Step
    from feedline.steps.base64 import Base64 as Base64
    from feedline.steps.example import Example as Example
    from feedline.steps.fix_length import FixLength as FixLength
    from feedline.steps.frame import Frame as Frame
    from feedline.steps.image import Image as Image
    from feedline.steps.layout import Layout as Layout
    from feedline.steps.layout import Raw as Raw
    from feedline.steps.lookup import Lookup as Lookup
    from feedline.steps.normalize import Normalize as Normalize
    from feedline.steps.npy import Npy as Npy
    from feedline.steps.one_hot import OneHot as OneHot
    from feedline.steps.resample import Resample as Resample
    from feedline.steps.spectral import MFCC as MFCC
    from feedline.steps.spectral import LogMel as LogMel
    from feedline.steps.spectral import Spectrogram as Spectrogram
else:
    _HOMES = {name: module for module, names in _NAMES_IN.items() for name in names}
    __all__ = sorted(_HOMES.keys() - {"zip"})  # `import *` must not hide Python's own.

    # A child that is forked during another thread's import would wait for that import for ever.
    _lock = _threading.RLock()
    _os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'feedline' has no attribute {name!r}")
        with _lock:
            value = globals()[name] = getattr(_importlib.import_module(f"feedline.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return list(_HOMES)
