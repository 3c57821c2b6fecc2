"""The graph forms of the steps on images, and models that are exported with them."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import feedline as fl
from feedline import augment

SCHEMA = "x: uint8[?, ?, 3]; f: float32[?, ?, 2] @ flow; m: int32[?, ?] @ mask"
SCHEMA += "; b: float32[?, 4] @ boxes; p: float32[?, 3] @ points"


def scenes():
    rng, sizes = np.random.default_rng(0), [(31, 45), (64, 20), (17, 17)]
    columns = {
        "x": [rng.integers(0, 256, (*size, 3), "u1") for size in sizes],
        "f": [rng.normal(size=(*size, 2)).astype("f4") for size in sizes],
        "m": [rng.integers(0, 999, size, "i4") for size in sizes],
        "b": [np.sort(rng.uniform(0, 20, (count, 4))).astype("f4") for count in (5, 0, 2)],
        "p": [rng.uniform(0, 20, (2, 3)).astype("f4") for _ in sizes],
    }
    return fl.from_arrays(columns, schema=SCHEMA)


@pytest.mark.parametrize(
    "use",
    [
        lambda data: data.map(fl.Resize(24), *"xfmbp"),
        lambda data: data.map(fl.Resize((10, 40), "bicubic"), *"xfmbp"),
        lambda data: data.map(fl.Resize(9, "nearest"), *"xfmbp"),
        lambda data: data.map(fl.CenterCrop((6, 8)), *"xfmbp").map(fl.DropEmptyBoxes(), "b"),
        lambda data: data.map(fl.Transpose(2, 0, 1), "x").map(fl.Normalize([1, 2, 3], [4, 5, 6], axis=0), "x"),
        lambda data: data.map(fl.Cast("int64[?, ?, 1]"), "m").map(fl.Cast("float64"), "x").map(fl.Cast("int16"), "x"),
    ],
)
def test_the_graph_gives_what_the_engine_does(tf, use):
    data = use(scenes())
    for found, expected in zip(data.to_tf(graph=True).as_numpy_iterator(), data, strict=True):
        for name, value in expected.items():
            assert found[name].dtype == value.dtype
            np.testing.assert_allclose(np.float64(found[name]), value, atol=1e-4)


def test_the_graph_refuses_what_the_engine_does(tf):
    for data, words in [
        (scenes().map(fl.CenterCrop(18), *"xfmbp"), "at least 18 x 18"),
        (scenes().map(fl.Cast("uint8"), "m"), "cannot hold"),
        (scenes().map(fl.Resize(8), *"xfbp").map(fl.CenterCrop(4), *"xfmbp"), "one size"),
    ]:
        with (
            pytest.raises(tf.errors.InvalidArgumentError, match=words),
            pytest.warns() if "size" in words else np.errstate(),
        ):
            list(data.to_tf(graph=True))


def photos():
    rng = np.random.default_rng(0)
    for number in range(24):
        Path(f"photos/{number % 3}").mkdir(parents=True, exist_ok=True)
        image = PIL.Image.fromarray(rng.integers(0, 256, (6, 6, 3), "u1")).resize(rng.integers(40, 90, 2).tolist())
        image.save(f"photos/{number % 3}/{number}.jpg")
        image.convert("L").save(f"{number}.png")
    return fl.from_folders("photos")


def served(path, files):
    request = fl.encode_request({"image_bytes": [Path(name).read_bytes() for name in files]})
    return np.array(fl.Predictor(path).predict(request)["predictions"])


def test_a_keras_model_trains_on_augmented_images_and_serves_eval(tf):
    import keras

    files = photos()
    train = files.map(fl.Image(), "path", into="image").map(augment.RandomResizedCrop(32), "image", seed=0)
    train = train.map(augment.RandomFlip(), "image", seed=0).map(augment.ColorJitter(0.2), "image", seed=0)
    train = train.map(fl.Normalize([124, 116, 104], [58, 57, 57]), "image").shuffle(0).batch(8)
    train = train.map(augment.CutMix(3), "image", "label", seed=0)
    model = keras.Sequential([keras.layers.Conv2D(4, 3), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)])
    model.compile("sgd", "mse")
    model.fit(train.to_keras("image", "label"), verbose=0)
    path = fl.export(model, "served", train, x="image", inputs={"image_bytes": "path"})
    expected = model.predict(train.eval().to_keras("image"), verbose=0)
    np.testing.assert_allclose(served(path, [row["path"] for row in files]), expected, atol=1e-5)


def test_a_request_needs_no_mask_and_x_may_be_nested(tf):
    photos()
    files = fl.from_files({"path": "photos/*/{id}.jpg", "mask": "{id}.png"})
    train = files.map(fl.Image(), "path", into="image").map(fl.Image(mask=True), "mask")
    train = train.map(fl.Resize(40), "mask", "image").map(augment.RandomCrop(32), "mask", "image", seed=0)
    train = train.map(fl.Cast("float32"), "image").batch(8)
    x = {"views": {"front": "image", "both": ["image", "image"]}}

    def model(given):
        return tf.reduce_mean(given["views"]["front"] + given["views"]["both"][1], axis=[1, 2])

    path = fl.export(model, "served", train, x=x, inputs={"image_bytes": "path"})
    expected = np.concatenate([model(given) for given, _ in train.eval().to_tf(x, {"out": {"mask": "mask"}})])
    np.testing.assert_allclose(served(path, [row["path"] for row in files]), expected, atol=1e-3)


def test_nested_names_in_the_other_frameworks(torch):
    data, x = fl.from_arrays({"a": [1, 2], "b": [3, 4]}).batch(2), {"p": {"q": "a"}, "r": ["b", {"s": "a"}]}
    for loader in (data.to_torch(x, {"t": {"u": "b"}}), data.to_jax(x, {"t": {"u": "b"}})):
        ((given, wanted),) = loader
        assert [each.tolist() for each in (given["p"]["q"], given["r"][1]["s"], wanted["t"]["u"])] == [
            [1, 2],
            [1, 2],
            [3, 4],
        ]
