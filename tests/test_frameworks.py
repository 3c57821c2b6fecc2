"""The bridges other than plain to_tf."""

import numpy as np
import pytest
from helpers import column, numbers, plain, run_python

import feedline as fl

pytestmark = pytest.mark.framework


def sequences():
    return fl.from_arrays({"x": [[1, 2], [3], [4, 5, 6]], "name": ["a", "b", "c"], "n": np.int32([0, 1, 2])})


def test_torch_gets_the_batches_own_memory(torch, monkeypatch):
    arrays, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda array: arrays.append(array) or from_numpy(array))
    (tensor,) = fl.from_arrays({"x": np.ones((4, 9), "f4")}).batch(4).to_torch("x")
    assert tensor.data_ptr() == arrays[0].ctypes.data and not arrays[0].flags.owndata


def test_torch_takes_ragged_columns_and_text(torch):
    (batch,) = sequences().batch(3, ragged=True).to_torch()
    assert [row.tolist() for row in batch["x"].unbind()] == [[1, 2], [3], [4, 5, 6]]
    assert (batch["name"], batch["n"].dtype) == (["a", "b", "c"], torch.int32)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_a_dataloaders_workers_give_each_record_once_and_count_epochs(method, persistent):
    done = run_python(f"""
        import torch, feedline as fl
        data = fl.from_arrays({{"n": range(9)}}).map(lambda n: n, "n").shuffle(0).batch(2)
        loader = torch.utils.data.DataLoader(
            data.to_torch("n", step=1), batch_size=None, num_workers=2,
            multiprocessing_context={method!r}, persistent_workers={persistent},
        )
        print([[batch.tolist() for batch in loader] for _ in range(3)])
    """)
    expected = [column(numbers(9).shuffle(0).batch(2), epoch=epoch) for epoch in range(3)]
    assert done.stdout == f"{[expected[0][1:], *expected[1:]]}\n", done.stderr


@pytest.mark.parametrize("bridge", ["to_torch", "to_jax"])
def test_a_loader_resumes_from_its_own_state(bridge):
    data = numbers(9).shuffle(0).batch(2)
    loader = getattr(data, bridge)("n", epoch=3)
    assert [batch.tolist() for batch in loader] == column(data, epoch=3) and len(loader) == 5
    assert (loader.state()["epoch"], loader.state()["step"]) == (4, 0)
    next(iter(loader))
    resumed = getattr(data, bridge)("n", state=loader.state())
    assert [batch.tolist() for _ in range(2) for batch in resumed] == column(data, epoch=4)[1:] + column(data, epoch=5)
    assert resumed.stats().stages[-1].rows == 5


def test_fillers_weigh_nothing():
    data = fl.from_arrays({"n": [1, 2, 3], "w": [0.5, 2.0, 4.0]}).shard(1, 2).batch(2)
    assert [weight.tolist() for _, _, weight in data.to_torch("n", "n")] == [[1, 0]]
    assert [weight.tolist() for _, _, weight in data.to_torch("n", "n", "w")] == [[2, 0]]


def test_jax_never_narrows_silently():
    with pytest.raises(fl.PlanError, match="round 'x' from float64"):
        fl.from_arrays({"x": np.ones(2)}).to_jax()
    with pytest.raises(fl.DataError, match="'n': expected int32, found 4294967296"):
        list(fl.from_arrays({"n": [2**32]}).batch(1).to_jax())
    (batch,) = sequences().batch(3, ragged=True).to_jax()
    assert plain(np.asarray(batch["x"].offsets)) == [0, 2, 3, 6] and batch["name"].tolist() == ["a", "b", "c"]


def test_jax_spreads_a_batch_over_devices():
    done = run_python(
        """
        import jax, numpy as np, feedline as fl
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        sharding = NamedSharding(Mesh(np.array(jax.devices()), ["rows"]), PartitionSpec("rows"))
        data = fl.from_arrays({"n": range(7)}).batch(4)
        print(next(iter(data.to_jax("n", device=jax.devices()[1]))).device.id)
        for batch in data.to_jax("n", device=sharding):
            print([shard.data.tolist() for shard in batch.addressable_shards])
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )
    assert done.stdout == "1\n[[0, 1], [2, 3]]\n" and "drop_last=True" in done.stderr


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_keras_sees_each_epoch_once_on_any_backend(backend):
    done = run_python(
        """
        import keras, numpy as np, feedline as fl

        def fit(data, epochs, **start):
            # The loss is the label, so with batches of one the log shows what Keras was given.
            model, losses = keras.Sequential([keras.layers.Dense(1)]), []
            model.compile("sgd", lambda y, guess: (y + 0 * guess)[:, 0])
            log = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: losses.append(logs["loss"]))
            model.fit(data.to_keras("x", "y", **start), epochs=epochs, callbacks=[log], verbose=0, shuffle=False)
            first = start.get("step", 0)
            means = [np.mean([b["y"] for b in data.iterate(epoch=e)][first * (e == 0) :]) for e in range(epochs)]
            np.testing.assert_allclose(losses, means, rtol=1e-5)
            return model

        rows = fl.from_arrays({"x": np.ones((12, 2), "f4"), "y": np.float32(2) ** np.arange(12, dtype="f4")})
        sample = rows.shuffle(0).take(5)
        fit(sample.batch(1), 3, step=2)
        fit(rows.shuffle(0, window=6).take(5).batch(1), 3, step=2)
        model = fit(sample.filter(lambda y: y > 9, "y").batch(1), 4)
        print(model.predict(rows.batch(5).to_keras("x"), verbose=0).shape)
        print(model.evaluate(rows.take(3).shard(1, 2).batch(2).to_keras("x", "y"), verbose=0))
        with np.testing.assert_raises_regex(fl.PlanError, "would ignore class_weight"):
            model.fit(rows.batch(2).to_keras("x", "y"), class_weight={1: 2})
        if keras.backend.backend() != "tensorflow":
            with np.testing.assert_raises_regex(fl.PlanError, "KERAS_BACKEND"):
                fl.export(model, "served", rows.batch(2), "x", {"x": "x"})
        """,
        KERAS_BACKEND=backend,
    )
    assert done.stdout == "(12, 1)\n1.0\n", done.stderr


def test_to_tf_resumes_and_runs_under_a_distribution_strategy():
    done = run_python("""
        import numpy as np, tensorflow as tf, feedline as fl
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        data = fl.from_arrays({"n": range(10), "x": np.ones((10, 2), "f4")}).shuffle(0).batch(4)
        next(iterator := iter(data))
        spread = strategy.experimental_distribute_dataset(data.to_tf("n", state=iterator.state()))
        print([[tf.concat(batch.values, 0).numpy().tolist() for batch in spread] for _ in range(2)])
        with strategy.scope():
            model = tf.keras.Sequential([tf.keras.layers.Input([2]), tf.keras.layers.Dense(1)])
            model.compile("sgd", "mse")
        model.fit(data.to_tf("x", "n"), epochs=2, verbose=0)
        print(int(model.optimizer.iterations.numpy()))
    """)
    data = numbers(10).shuffle(0).batch(4)
    assert done.stdout == f"{[column(data)[1:], column(data, epoch=1)]}\n6\n", done.stderr


def test_keras_resumes_at_the_end_of_an_epoch():
    for data in (numbers(4).shuffle(0).batch(2), numbers(4).shuffle(0, window=4).batch(2)):
        list(iterator := data.iterate())
        assert [x.tolist() for (x,) in data.to_keras("n", state=iterator.state())] == column(data, epoch=1)


def test_a_torch_loader_resumes_from_its_state_dict():
    first, second = (numbers(9).shuffle(0).batch(2).to_torch("n") for _ in range(2))
    list(first), next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    rest = [batch.tolist() for batch in batches]
    assert len(rest) == 4 and [batch.tolist() for batch in second] == rest
