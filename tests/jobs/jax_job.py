"""keras.distribution on JAX."""

import os

import jax
import numpy as np
from common import drawn, report

rank = int(os.environ["RANK"])
jax.distributed.initialize(os.environ["COORDINATOR"], 2, rank)

import keras  # noqa: E402 (It asks JAX for its devices.)


def batches(size, shard):
    data = drawn(16).map(lambda n, draw: np.float32([n, draw]), "n", "draw", into="x")
    return (data.shard() if shard else data).batch(size, drop_last=True)


def distribute():
    keras.distribution.set_distribution(keras.distribution.DataParallel())


def fit(make, distributes_first=True, **options):
    """Each process notes the rows that it gives its devices."""
    epochs = []

    class Model(keras.Sequential):
        def make_train_function(self, force=False):
            super().make_train_function(force)
            train = self.train_function

            def noted(iterator):
                for batch in iterator:
                    epochs[-1].append([row for part in batch[0].addressable_shards for row in part.data.tolist()])
                    yield batch

            self.train_function = lambda state, iterator: train(state, noted(iterator))

    keras.distribution.set_distribution(None)
    data = None if distributes_first else make()
    distribute()
    keras.utils.set_random_seed(0)
    model = Model([keras.Input([2]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    model.fit(make() if data is None else data, epochs=3, callbacks=[begin], verbose=0, shuffle=False, **options)
    return epochs


def loop(loader):
    return [[x.tolist() for x in loader] for _ in range(3)]


report(
    rank,
    {
        "to_jax": lambda: loop(batches(2, False).to_jax("x")),
        "to_jax, shard": lambda: loop(batches(2, True).to_jax("x")),
        "to_tf": lambda: fit(lambda: batches(4, False).to_tf("x", "n")),
        "to_tf, shard": lambda: fit(lambda: batches(2, True).to_tf("x", "n")),
        "to_tf, shard, prefetch": lambda: fit(lambda: batches(2, True).to_tf("x", "n").prefetch(2)),
        "to_tf, shard, too early": lambda: fit(lambda: batches(2, True).to_tf("x", "n"), distributes_first=False),
        "to_keras": lambda: fit(lambda: batches(4, False).to_keras("x", "n")),
        "to_keras, shard": lambda: fit(lambda: batches(2, True).to_keras("x", "n")),
        "to_keras, shard, resumed": lambda: fit(lambda: batches(2, True).to_keras("x", "n"), initial_epoch=1),
    },
)
