"""Files of int32 w, int32 h, float32[h, w, 2], to batches."""

import numpy as np

from benchmarks.contestants import (
    CORES,
    Loader,
    contestant,
    feedline_contestants,
    files,
    groups,
    in_threads,
    tf_contestant,
    torch_batches,
    total,
)

BATCH = {"flow_small": 64, "flow_large": 8}


@feedline_contestants(*BATCH)
def _(folder):
    import feedline as fl

    layout = fl.Layout("w: int32; h: int32; flow: float32[h, w, 2]")
    dataset = fl.from_files(folder / "*.bin").map(layout, "path").select("flow").batch(BATCH[folder.name])
    return dataset, lambda batch: len(batch["flow"]), total


def read_flow(path):
    with open(path, "rb") as file:
        data = file.read()
    w, h = np.frombuffer(data, "<i4", 2)
    return np.frombuffer(data, "<f4", offset=8).reshape(h, w, 2)


def tf_flow(folder, load):
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices(files(folder)).map(load, tf.data.AUTOTUNE)
    return dataset.batch(BATCH[folder.name]), len


@tf_contestant("tf.data", *BATCH)
def _(folder):
    import tensorflow as tf

    def load(path):
        words = tf.io.decode_raw(tf.io.read_file(path), tf.float32)
        size = tf.bitcast(words[:2], tf.int32)
        return tf.reshape(words[2:], [size[1], size[0], 2])

    return tf_flow(folder, load)


@tf_contestant("tf.data + numpy_function", *BATCH)
def _(folder):
    import tensorflow as tf

    return tf_flow(folder, lambda path: tf.numpy_function(read_flow, [path], tf.float32))


@contestant("threads + NumPy", *BATCH)
def _(folder):
    return Loader(
        in_threads(lambda paths: np.stack([read_flow(p) for p in paths]), groups(files(folder), BATCH[folder.name]))
    )


@contestant("torch DataLoader", *BATCH)
def _(folder):
    return Loader(torch_batches(lambda path: read_flow(path).copy(), files(folder), BATCH[folder.name]))


@contestant("Grain", *BATCH)
def _(folder):
    import grain

    options = grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=2 * CORES)
    dataset = grain.MapDataset.source(files(folder)).map(read_flow).batch(BATCH[folder.name]).to_iter_dataset(options)
    return Loader(dataset.__iter__)
