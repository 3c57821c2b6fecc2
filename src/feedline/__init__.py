"""feedline turns the files you already have into tensors, for training and for serving."""

from feedline.api.dataset import Dataset
from feedline.api.sources import from_arrays, from_csv, from_tfrecord
from feedline.api.writing import TFRecordWriter, write_tfrecord
from feedline.core.errors import DataError, FeedlineWarning, PlanError
from feedline.core.ragged import Ragged
from feedline.core.schema import ColumnType, Schema
from feedline.steps.audio import Audio
from feedline.steps.base import Step
from feedline.steps.example import Example
from feedline.steps.fix_length import FixLength
from feedline.steps.resample import Resample
from feedline.steps.spectral import MFCC, LogMel, Spectrogram

__version__ = "0.1.0"

__all__ = [
    "MFCC",
    "Audio",
    "ColumnType",
    "DataError",
    "Dataset",
    "Example",
    "FeedlineWarning",
    "FixLength",
    "LogMel",
    "PlanError",
    "Ragged",
    "Resample",
    "Schema",
    "Spectrogram",
    "Step",
    "TFRecordWriter",
    "from_arrays",
    "from_csv",
    "from_tfrecord",
    "write_tfrecord",
]
