"""xz pickles to float32 matrices with one more column, col1 * col2, to batches."""

import lzma
import os
from pathlib import Path

import numpy as np

from benchmarks.contestants import (
    Loader,
    contestant,
    feedline_contestants,
    feedline_loader,
    files,
    groups,
    in_threads,
    tf_contestant,
    torch_batches,
)

BATCH = 16


def with_product(frame):
    values = frame.to_numpy("f4")
    return np.column_stack([values, values[:, 0] * values[:, 1]])


def decoded(folder):
    import feedline as fl

    return fl.from_folders(folder, "*.pkl.xz").map(fl.Frame(with_product), "path", into="x").select("x")


@feedline_contestants("frames", graph=False)
def _(folder):
    return decoded(folder).batch(BATCH), lambda batch: len(batch["x"])


@contestant("feedline, from its cache", "frames")
def _(folder):
    dataset = decoded(folder).cache(folder.parent / ".frames-cache").shuffle(seed=0).batch(BATCH)
    return feedline_loader(dataset, lambda batch: len(batch["x"]))


def read_frame(path):
    import pandas as pd

    return with_product(pd.read_pickle(os.fsdecode(path), compression="xz"))


@tf_contestant("tf.data + numpy_function", "frames")
def _(folder):
    import tensorflow as tf

    paths = tf.data.Dataset.from_tensor_slices(files(folder, "*/*"))
    return paths.map(lambda path: tf.numpy_function(read_frame, [path], tf.float32), tf.data.AUTOTUNE).batch(BATCH), len


@contestant("threads + NumPy", "frames")
def _(folder):
    return Loader(
        in_threads(lambda paths: np.stack([read_frame(p) for p in paths]), groups(files(folder, "*/*"), BATCH))
    )


@contestant("torch DataLoader", "frames")
def _(folder):
    return Loader(torch_batches(read_frame, files(folder, "*/*"), BATCH))


@contestant("floor: xz alone", "frames")
def _(folder):
    def inflate(paths):
        return [lzma.decompress(Path(path).read_bytes()) for path in paths]

    return Loader(in_threads(inflate, groups(files(folder, "*/*"), BATCH)), total=None)
