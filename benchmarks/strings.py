"""TFRecords of JPEG images and of text."""

import numpy as np

from benchmarks.contestants import feedline_contestants, files, tf_contestant


def letters(batch):
    return sum(map(len, np.asarray(batch["text"]))) + sum(map(len, np.asarray(batch["tags"].values)))


IMAGES = lambda batch: len(batch["image"]), lambda batch: float(np.sum(batch["image"], dtype="i8"))
TEXT = lambda batch: len(batch["text"]), letters


@feedline_contestants("records_jpeg")
def _(folder):
    import feedline as fl

    return fl.from_tfrecord(folder / "*").map(fl.Image(), "image").batch(16), *IMAGES


@tf_contestant("tf.data", "records_jpeg")
def _(folder):
    import tensorflow as tf

    def load(record):
        content = tf.io.parse_single_example(record, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        return {"image": tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")}

    return tf.data.TFRecordDataset(files(folder), buffer_size=1 << 20).map(load, tf.data.AUTOTUNE).batch(16), *IMAGES


@feedline_contestants("records_text")
def _(folder):
    import feedline as fl

    return fl.from_tfrecord(folder / "*").batch(256, ragged=True), *TEXT


@tf_contestant("tf.data", "records_text")
def _(folder):
    import tensorflow as tf

    spec = {"text": tf.io.FixedLenFeature([], tf.string), "tags": tf.io.RaggedFeature(tf.string)}
    records = tf.data.TFRecordDataset(files(folder), buffer_size=1 << 20).batch(256)
    return records.map(lambda batch: tf.io.parse_example(batch, spec), tf.data.AUTOTUNE), *TEXT
