"""Steps of the user's own, over arrays in memory: a trivial one, and a slow one that holds the GIL."""

import numpy as np

from benchmarks.contestants import Loader, contestant, tf_contestant

BATCH = 256


def count(batch):
    return len(batch["v"])


def values(size):
    return {"v": np.arange(size * 8, dtype="f4").reshape(size, 8) % 100}


@contestant("feedline, free-threaded", "trivial_step")
@contestant("feedline", "trivial_step")
def _(folder):
    import feedline as fl

    return Loader(fl.from_arrays(values(20_000)).map(lambda v: v + 1, "v").batch(BATCH).iterate, count)


@tf_contestant("tf.data + numpy_function", "trivial_step")
def _(folder):
    import tensorflow as tf

    def step(record):
        return {"v": tf.numpy_function(lambda v: v + 1, [record["v"]], tf.float32)}

    return tf.data.Dataset.from_tensor_slices(values(20_000)).map(step, tf.data.AUTOTUNE).batch(BATCH), count


def slow(v):
    return v + sum(n * n % 7 for n in range(40_000))


def slow_loader(workers, processes):
    import feedline as fl

    dataset = fl.from_arrays(values(2048)).map(slow, "v", processes=processes).batch(16)
    return Loader(dataset.options(workers=workers).iterate, count)


contestant("feedline", "slow_step")(lambda folder: slow_loader(2, True))
contestant("feedline, one thread, free-threaded", "slow_step")(lambda folder: slow_loader(1, False))
contestant("feedline, two threads, free-threaded", "slow_step")(lambda folder: slow_loader(2, False))
contestant("one thread", "slow_step")(lambda folder: slow_loader(1, False))
contestant("two threads", "slow_step")(lambda folder: slow_loader(2, False))
