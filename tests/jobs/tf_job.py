"""MultiWorkerMirroredStrategy, with a loop of one's own and with the Keras that TF_USE_LEGACY_KERAS chooses."""

import json
import os

import numpy as np
import tensorflow as tf
from common import drawn, report

strategy = tf.distribute.MultiWorkerMirroredStrategy()
keras = tf.keras


class Model(keras.Sequential):
    """Keras 3 fails under this strategy, with any data, where it builds a model and where it averages the logs."""

    def _maybe_symbolic_build(self, **_):
        pass

    def train_step(self, data):
        return {"loss": super().train_step(data)["loss"][None]}


def pairs(data):
    return data.map(lambda n, draw: np.float32([n, draw]), "n", "draw", into="x")


def fit(batches, **options):
    """The model notes its input."""
    epochs = []

    class Note(keras.layers.Layer):
        def call(self, x):
            with tf.control_dependencies(
                [tf.numpy_function(lambda x: epochs and epochs[-1].append(x.tolist()), [x], [])]
            ):
                return tf.identity(x) * 0

    with strategy.scope():
        model = Model([keras.Input([2]), Note(), keras.layers.Dense(1)])
        model.compile("sgd", "mse", jit_compile=False)
    begin = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    model.fit(batches, epochs=3, callbacks=[begin], verbose=0, shuffle=False, **options)
    return epochs


def loop(spread):
    return [[strategy.experimental_local_results(x)[0].numpy().tolist() for x in spread] for _ in range(3)]


whole, own = pairs(drawn(48)).batch(8), pairs(drawn(48)).shard().batch(4)
wirings = {
    "loop": lambda: loop(strategy.experimental_distribute_dataset(whole.to_tf("x"))),
    "loop, shard": lambda: loop(strategy.experimental_distribute_dataset(own.to_tf("x"))),
    "loop, shard from a function": lambda: loop(strategy.distribute_datasets_from_function(lambda _: own.to_tf("x"))),
    "fit": lambda: fit(whole.to_tf("x", "n")),
    "fit, shard": lambda: fit(own.to_tf("x", "n")),
    "fit, shard, full batches": lambda: fit(pairs(drawn(48)).shard().batch(4, drop_last=True).to_tf("x", "n")),
}
if not os.environ.get("TF_USE_LEGACY_KERAS"):
    wirings["to_keras"] = lambda: fit(whole.to_keras("x", "n"))
    wirings["to_keras, shard"] = lambda: fit(own.to_keras("x", "n"))
report(json.loads(os.environ["TF_CONFIG"])["task"]["index"], wirings)
