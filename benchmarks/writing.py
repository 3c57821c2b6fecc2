"""100,000 Examples of 11 integers, written from dicts and from arrays."""

import tempfile

import numpy as np

from benchmarks.contestants import Loader, contestant

COUNT = 100_000
ARRAYS = {"label": np.arange(5 * COUNT).reshape(-1, 5) % 2, "feature": np.arange(6 * COUNT).reshape(-1, 6) % 1000}


def dicts():
    return [{name: values[row].tolist() for name, values in ARRAYS.items()} for row in range(COUNT)]


def writer(write):
    def batches():
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/out")
            yield range(COUNT)

    return Loader(batches, total=None)


def ours(data):
    import feedline as fl

    return writer(lambda path: fl.write_tfrecord(path, data))


contestant("feedline", "write_dicts")(lambda folder: ours(dicts()))
contestant("feedline", "write_arrays")(lambda folder: ours(ARRAYS))


@contestant("tf.io.TFRecordWriter", "write_dicts", "write_arrays")
def _(folder):
    import tensorflow as tf

    records = dicts()

    def write(path):
        with tf.io.TFRecordWriter(path) as out:
            for record in records:
                example = tf.train.Example()
                for name, values in record.items():
                    example.features.feature[name].int64_list.value.extend(values)
                out.write(example.SerializeToString())

    return writer(write)
