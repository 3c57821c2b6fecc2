import contextlib

import numpy as np
import pytest
from helpers import column, numbers, plain, rows, run_python, wait_until

import feedline as fl
from feedline.core.dtypes import NUMBERS

pytestmark = pytest.mark.framework


def mixed(count=50):
    rng = np.random.default_rng(0)
    return fl.from_arrays(
        {
            **{dtype: np.arange(count).astype(dtype) for dtype in NUMBERS},
            "twin": np.arange(count) * 2,
            "image": rng.random((count, 2, 3), np.float32),
            "tokens": [list(range(n % 5)) for n in range(count)],
            "frames": [rng.random((n % 3, 4), np.float32) for n in range(count)],
            "blob": [b"a\0" * (n % 3) for n in range(count)],
            "words": [[b"w"] * (n % 2) for n in range(count)],
        }
    )


def as_lists(element):
    return {name: v.to_list() if hasattr(v, "to_list") else plain(v.numpy()) for name, v in element.items()}


@pytest.mark.parametrize(
    "shape",
    [
        lambda ds: ds,
        lambda ds: ds.batch(4, pad=0, mask=True),
        lambda ds: ds.batch(4, ragged=True),
        lambda ds: ds.batch(4, ragged=True).shuffle(0).repeat(3),
        lambda ds: ds.batch(4, ragged=True, drop_last=True),
        lambda ds: ds.batch(4, pad=0, pad_to=6).map(lambda x: x[0], "image").map(len, "twin"),
        lambda ds: ds.shuffle(window=5).batch(7, pad=0),
        lambda ds: ds.take(0).batch(2, pad=0),
    ],
)
def test_tensorflow_gets_what_numpy_gets(shape):
    dataset = shape(mixed())
    assert [as_lists(element) for element in dataset.to_tf()] == rows(dataset)


def test_large_batches_and_text():
    dataset = fl.from_arrays({"x": np.arange(6 << 18).reshape(6, -1), "t": list("aébcde")}).batch(2)
    elements = list(dataset.to_tf(x=["x", "t"]).as_numpy_iterator())
    np.testing.assert_array_equal(np.concatenate([x for x, _ in elements]).ravel(), np.arange(6 << 18))
    assert elements[0][1].tolist() == [b"a", "é".encode()]


def test_static_shapes_and_length(tf):
    fed = mixed().batch(8, pad=0).to_tf(x={"a": "frames", "b": "frames_length"}, y=["image", "uint8"], weight="float32")
    assert fed.element_spec == (
        {"a": tf.TensorSpec([None, None, 4]), "b": tf.TensorSpec([None], tf.int64)},
        (tf.TensorSpec([None, 2, 3]), tf.TensorSpec([None], tf.uint8)),
        tf.TensorSpec([None]),
    )
    assert len(fed) == 7
    assert mixed().batch(8, pad=0, drop_last=True).to_tf("image").element_spec == tf.TensorSpec([8, 2, 3])
    assert mixed().batch(8, ragged=True).to_tf("frames").element_spec.shape.as_list() == [None, None, 4]
    assert numbers(3).repeat().to_tf().cardinality() == tf.data.INFINITE_CARDINALITY


def test_sparse(tf):
    batches = mixed().batch(8, ragged=True)
    tokens, words = next(iter(batches.to_tf(["tokens", "words"], sparse="tokens")))
    assert isinstance(tokens, tf.SparseTensor) and isinstance(words, tf.RaggedTensor)
    assert tf.RaggedTensor.from_sparse(tokens).to_list() == batches[0]["tokens"].to_list()
    assert batches.to_tf("frames", sparse=True).element_spec.shape.as_list() == [None, None, 4]
    with pytest.raises(fl.PlanError, match="ragged=True"):
        batches.to_tf("image", sparse=True)


def test_each_pass_is_the_next_epoch():
    batches = numbers(20).shuffle(0).batch(6)
    fed = batches.to_tf("n", epoch=3)
    for epoch in (3, 4, 5):
        assert plain(list(fed.as_numpy_iterator())) == column(batches, epoch=epoch)


def test_keras_sees_every_record_once_in_each_epoch(tf):
    seen = []

    def record(y_true, y_pred):
        tf.numpy_function(lambda y: seen.extend(y.ravel().tolist()), [y_true], [])
        return tf.reduce_mean(y_pred)

    batches = numbers(20).map(lambda n: [0.5], "n", into="x", schema="float32[1]").shuffle(0).batch(6)
    model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
    model.compile("sgd", record, jit_compile=False)
    model.fit(batches.to_tf(x="x", y="n"), epochs=3, verbose=0, shuffle=False)
    assert seen == [n for epoch in range(3) for batch in column(batches, epoch=epoch) for n in batch]


def test_errors_keep_their_message_and_never_end_quietly(tf):
    def my_step(n):
        return 1 // (5 - int(n))

    iterator = iter(numbers(9).map(my_step, "n").shuffle(window=1).to_tf())
    assert len([next(iterator) for _ in range(5)]) == 5
    for _ in range(2):
        with pytest.raises(tf.errors.InvalidArgumentError, match="row 5, 'n': my_step raised") as caught:
            next(iterator)
        assert "in my_step" in caught.value.message


def test_dropping_an_iterator_stops_its_threads(tf, new_threads):
    def have_stopped():
        tf.add(1, 1)  # What TensorFlow frees on its own threads, it gives back to Python with its next op.
        return not new_threads()

    for _ in numbers(1000).repeat().batch(2).to_tf().prefetch(2):
        assert new_threads()
        break
    wait_until(have_stopped)


def test_two_iterators_at_once_have_a_pass_each():
    dataset = numbers(40).shuffle(seed=0).batch(4)
    elements = dataset.to_tf()
    pairs = [(a["n"].numpy().tolist(), b["n"].numpy().tolist()) for a, b in zip(elements, elements, strict=True)]
    assert pairs == list(zip(column(dataset, epoch=0), column(dataset, epoch=1), strict=True))


def test_a_pass_that_failed_is_freed_with_its_iterator(tf):
    from feedline.frameworks.tensorflow.feed import _registry

    def is_freed():
        tf.add(1, 1)
        return _registry._feeds.keys() <= before

    before = set(_registry._feeds)
    iterator = iter(numbers(9).map(lambda n: 1 // (5 - int(n)), "n").to_tf())
    with contextlib.suppress(tf.errors.InvalidArgumentError):
        list(iterator)
    del iterator
    wait_until(is_freed, 10)


def test_a_clean_exit_with_unfinished_iterators():
    done = run_python("""
        import time, numpy as np, feedline as fl
        fast = fl.from_arrays({"n": np.arange(1000)}).repeat()
        slow = fast.map(lambda n: time.sleep(0.01) or n, "n")
        iterators = [iter(ds.batch(4).to_tf().prefetch(size)) for ds in (fast, slow) for size in (2, 100_000)]
        print([int(next(iterator)["n"][3]) for iterator in iterators])
    """)
    assert (done.returncode, done.stdout) == (0, "[3, 3, 3, 3]\n")
    assert "Error" not in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("drop_last", [False, True])
def test_groups_of_large_and_ragged_batches_arrive_whole(tf, drop_last):
    rng = np.random.default_rng(0)
    columns = {"x": [rng.integers(0, 99, n % 7 * 400) for n in range(203)], "y": rng.random((203, 1024), "f4")}
    batches = fl.from_arrays(columns | {"z": [["a"] * (n % 3) for n in range(203)]}).batch(
        8, ragged=True, drop_last=drop_last
    )
    fed = batches.to_tf()
    assert fed.element_spec["x"] == tf.RaggedTensorSpec([8 if drop_last else None, None], tf.int64, 1)
    for found, expected in zip(fed, batches, strict=True):
        assert found["x"].to_list() == expected["x"].to_list()
        assert found["z"].row_lengths().numpy().tolist() == expected["z"].lengths.tolist()
        np.testing.assert_array_equal(found["y"], expected["y"])
