"""The bridges other than plain to_tf."""

import itertools

import numpy as np
import pytest
from helpers import column, numbers, plain, run_python, wait_until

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


def test_set_epoch_chooses_the_pass_and_keeps_a_resumed_position():
    data = numbers(9).shuffle(0).batch(2)
    loader = data.to_torch("n", epoch=3, step=4)
    iter(loader)
    for epoch, first in [(3, 4), (3, 0), (1, 0)]:
        loader.set_epoch(epoch)
        assert [batch.tolist() for batch in loader] == column(data, epoch=epoch)[first:]
    assert loader.state()["epoch"] == 2


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_persistent_workers_follow_set_epoch_and_a_loaded_state(torch):
    data = numbers(9).shuffle(0).batch(2)
    outer = torch.utils.data.DataLoader(inner := data.to_torch("n"), None, num_workers=2, persistent_workers=True)
    list(outer), inner.set_epoch(5)
    assert [batch.tolist() for batch in outer] == column(data, epoch=5)
    inner.load_state_dict(data.iterate(epoch=2, step=2).state())
    assert [batch.tolist() for batch in outer] == column(data, epoch=2)[2:]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create", "ignore:.*set_vital")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [2, 5, 6])
def test_a_stateful_dataloader_resumes(workers, steps):
    from torchdata.stateful_dataloader import StatefulDataLoader

    data = numbers(9).shuffle(0)
    first, second = (StatefulDataLoader(data.to_torch("n"), 2, num_workers=workers) for _ in range(2))
    list(first), list(itertools.islice(first, steps))
    second.load_state_dict(first.state_dict())
    rest = [column(data.batch(2), epoch=1)[steps:]] * (steps < 6) + [column(data.batch(2), epoch=2)]
    assert [[batch.tolist() for batch in second] for _ in rest] == rest


def test_a_loop_that_leaves_accelerates_loader_early_still_gets_new_epochs(torch):
    from accelerate import Accelerator

    data = numbers(9).shuffle(0)
    loader = Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(data.to_torch("n", epoch=4), 3))
    assert [next(iter(loader)).tolist() for _ in range(2)] == [column(data, epoch=epoch)[:3] for epoch in (4, 5)]


@pytest.mark.parametrize("size", [None, 2])
def test_a_dataloader_over_the_dataset_itself_is_told_that_epochs_repeat(torch, size):
    with pytest.warns(fl.FeedlineWarning, match=r"always epoch 0, so map\(.*Pass dataset.to_torch\(\)"):
        list(torch.utils.data.DataLoader(numbers(4).map(lambda n, rng: rng.random(), "n", seed=0), size))
    assert len(list(torch.utils.data.DataLoader(numbers(4), 2, shuffle=True))) == 2


def test_a_generator_that_a_dataloaders_workers_copy_is_told():
    done = run_python("""
        import numpy as np, torch, feedline as fl
        rng = np.random.default_rng(0)
        data = fl.from_arrays({"n": range(4)}).map(lambda n: rng.random(), "n")
        list(torch.utils.data.DataLoader(data.to_torch(), None, num_workers=2))
    """)
    assert "each worker process starts alike" in done.stderr


@pytest.mark.parametrize("bridge", ["to_torch", "to_jax", "to_tf", "to_keras", "input_fn"])
def test_fillers_that_nothing_marks_are_told(bridge):
    for data in (numbers(3).shard(1, 2), numbers(4).shard(1, 2, remainder="drop").filter(bool, "n")):
        with pytest.warns(fl.FeedlineWarning, match="add '_valid' to it"):
            getattr(data.batch(2), bridge)(x={"n": "n"})
        getattr(data.batch(2), bridge)(x=["n", "_valid"])
    getattr(numbers(4).shard(1, 2).batch(2), bridge)(x="n")


@pytest.mark.parametrize("bridge", ["to_torch", "to_jax", "to_tf", "to_keras"])
def test_each_bridge_has_the_figures_of_its_latest_pass(bridge):
    loader = getattr(numbers(9).batch(2), bridge)("n")
    with pytest.raises(fl.PlanError, match="no figures until"):
        loader.stats()
    assert len(list(loader)) == loader.stats().stages[-1].rows == 5


def test_a_graph_has_no_figures():
    with pytest.raises(fl.PlanError, match="profiler"):
        numbers(9).batch(2).to_tf("n", graph=True).stats()


@pytest.mark.parametrize("options", [{}, {"device": "cpu"}])
def test_a_loader_that_failed_does_not_pass_for_finished(options):
    batches = iter(loader := numbers(4).map(lambda n: 1 // int(n - 2), "n").to_torch("n", **options))
    assert [int(next(batches)) for _ in range(2)] == [-1, -1]
    for _ in range(2):
        with pytest.raises(ValueError, match=r"row 2|stopped before its end"):
            next(batches)
    assert loader.state()["step"] == 2


def test_batches_are_copied_to_the_device_ahead_of_the_loop(torch, monkeypatch, new_threads):
    copies, to = [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor, "to", lambda tensor, *a, **k: copies.append(tensor.tolist()) or to(tensor, *a, **k)
    )
    batches = iter(loader := numbers(6).batch(2).to_torch("n", device="meta"))
    assert next(batches).device.type == "meta"
    wait_until(lambda: copies == [[0, 1], [2, 3]])
    assert loader.state()["step"] == 1
    del batches
    wait_until(lambda: not new_threads())


def test_a_device_changes_no_value(torch):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (batch,) = loader = sequences().batch(3, ragged=True).to_torch(device=device, pin_memory=device == "cuda")
    assert [row.tolist() for row in batch["x"].unbind()] == [[1, 2], [3], [4, 5, 6]]
    assert (batch["name"], batch["n"].device.type, loader.state()["epoch"]) == (["a", "b", "c"], device, 1)
    with pytest.raises(fl.PlanError, match="device='gpu' cannot be used"):
        numbers(1).to_torch(device="gpu")
    if device == "cpu":
        with pytest.warns(fl.FeedlineWarning, match="no CUDA device"):
            assert [int(n) for n in numbers(2).to_torch("n", pin_memory=True)] == [0, 1]


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_keras_counts_the_steps_of_a_stream_and_follows_initial_epoch(backend):
    done = run_python(
        """
        import keras, numpy as np, feedline as fl

        def fit(data, together, first=0, **start):
            model = keras.Sequential([keras.layers.Dense(1)])
            model.compile("sgd", lambda y, guess: (y + 0 * guess)[:, 0], steps_per_execution=together)
            history = model.fit(data.to_keras("x", "y", **start), epochs=4, initial_epoch=first, verbose=0)
            epochs = [[float(b["y"][0]) for b in data.iterate(epoch=e)] for e in range(first, 4)]
            del epochs[0][: start.get("step", 0)]
            np.testing.assert_allclose(history.history["loss"], list(map(np.mean, epochs)), rtol=1e-5)
            assert int(model.optimizer.iterations) == sum(map(len, epochs))
            return history.params["steps"]

        rows = fl.from_arrays({"x": np.ones((12, 2), "f4"), "y": np.float32(2) ** np.arange(12, dtype="f4")})
        sample = rows.shuffle(0, window=6).take(7)
        print(fit(sample.batch(1), 3), fit(sample.filter(lambda y: y > 9, "y").batch(1), 3))
        print(fit(rows.shuffle(0).take(7).batch(1), 3, step=5), fit(sample.batch(1), 1, first=2))
        """,
        KERAS_BACKEND=backend,
    )
    assert done.stdout == "7 None\n7 7\n", done.stderr


def test_to_tf_says_when_fit_would_resume_elsewhere(tf):
    data = fl.from_arrays({"x": np.ones((4, 1), "f4"), "n": range(4)}).shuffle(0).batch(2)
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    with pytest.warns(fl.FeedlineWarning, match=r"Pass to_tf\(..., epoch=1\)"):
        model.fit(data.to_tf("x", "n"), initial_epoch=1, epochs=2, verbose=0, shuffle=False)
    with pytest.warns(fl.FeedlineWarning, match="used up the rest of the resumed epoch"):
        model.fit(data.to_tf("x", "n", step=1), verbose=0, shuffle=False)
