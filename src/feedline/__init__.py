"""feedline turns the files you already have into tensors, for training and for serving."""

from feedline.api.combining import concat, mix, zip
from feedline.api.dataset import Dataset
from feedline.api.exporting import export, to_graph
from feedline.api.requests import decode_request, encode_request
from feedline.api.sources import (
    from_arrays,
    from_csv,
    from_files,
    from_folders,
    from_generator,
    from_jsonl,
    from_parquet,
    from_records,
    from_tfrecord,
)
from feedline.api.writer import TFRecordWriter
from feedline.api.writing import write_tfrecord
from feedline.core.errors import DataError, FeedlineWarning, PlanError
from feedline.core.ragged import Ragged
from feedline.core.schema import ColumnType, Schema
from feedline.serving.predictor import Predictor
from feedline.steps.audio import Audio
from feedline.steps.base import Step
from feedline.steps.base64 import Base64
from feedline.steps.example import Example
from feedline.steps.fix_length import FixLength
from feedline.steps.frame import Frame
from feedline.steps.image import Image
from feedline.steps.layout import Layout, Raw
from feedline.steps.lookup import Lookup
from feedline.steps.normalize import Normalize
from feedline.steps.npy import Npy
from feedline.steps.one_hot import OneHot
from feedline.steps.resample import Resample
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

__version__ = "0.1.0"

__all__ = [
    "MFCC",
    "Audio",
    "Base64",
    "ColumnType",
    "DataError",
    "Dataset",
    "Example",
    "FeedlineWarning",
    "FixLength",
    "Frame",
    "Image",
    "Layout",
    "LogMel",
    "Lookup",
    "Normalize",
    "Npy",
    "OneHot",
    "PlanError",
    "Predictor",
    "Ragged",
    "Raw",
    "Resample",
    "Schema",
    "Spectrogram",
    "Step",
    "TFRecordWriter",
    "concat",
    "decode_request",
    "encode_request",
    "export",
    "from_arrays",
    "from_csv",
    "from_files",
    "from_folders",
    "from_generator",
    "from_jsonl",
    "from_parquet",
    "from_records",
    "from_tfrecord",
    "mix",
    "to_graph",
    "write_tfrecord",
    "zip",
]

# So that tracebacks and users' pickles hold the public name, which stays when a file is moved.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
