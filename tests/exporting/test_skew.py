"""What an export says when the model would get other values than training gave it."""

from pathlib import Path

import numpy as np
import pytest
from serving_helpers import MEL, add_noise, clip

import feedline as fl
from feedline.exporting.plan import plan_serving
from feedline.exporting.skew import find_skew


def pixels(count=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 8, 3)).astype("f4")


def flip(image, rng):
    return image[:, ::-1] if rng.random() < 0.5 else image


def flip_and_scale(image, rng):
    return flip(image, rng) / 255


def cut(signal):
    return list(signal.reshape(-1, 4))


def crop(x, rng):
    return x[(start := rng.integers(3)) : start + 8]


def export(dataset, x="x", inputs=None, model=lambda x: x):
    return fl.Predictor(fl.export(model, "m", dataset, x, inputs or {x: x}))


def told(dataset, x="x", given="x"):
    """The warnings of an export, without the wait for TensorFlow."""
    return find_skew([plan_serving(dataset._node, [x], {given: given})]).warnings


def test_steps_before_the_input_are_named(tf):
    signals = fl.from_arrays({"s": np.full((2, 8), 100, "f4")})
    pieces = signals.map(fl.Normalize(100, 10), "s").flat_map(cut, "s", into="x").batch(2)
    assert next(iter(pieces))["x"].max() == 0
    with pytest.warns(fl.FeedlineWarning, match=r"'x' comes after map\(Normalize\(mean=100.*flat_map\(cut.*inputs="):
        assert export(pieces).predict({"instances": [[100] * 4]}) == {"predictions": [[100] * 4]}


def test_which_earlier_steps_are_worth_a_warning():
    data = fl.from_arrays({"s": pixels().reshape(8, -1), "label": list("abababab"), "text": ["A b"] * 8})

    def whole_record(record):
        return [{"x": piece} for piece in cut(record["s"])]

    labelled = data.map(fl.Lookup(["a", "b"]), "label")
    for dataset, step in [
        (data.map(fl.Normalize(0, 1.1), "s", into="x"), "Normalize"),
        (data.map(np.sqrt, "s", into="x"), "sqrt"),
        (labelled.map(np.sqrt, "s").cache().flat_map(whole_record), "sqrt"),
        (data.map(lambda s, rng: s / 255, "s", seed=0).flat_map(cut, "s", into="x"), "seed=0"),
        (data.flat_map(lambda s: cut(s / 255), "s", into="x"), "flat_map"),
        (data.map(str.lower, "text").flat_map(lambda text: text.split(), "text", into="x"), "lower"),
        (fl.zip(data.select("s").map(np.sqrt, "s"), data.select("label")).flat_map(cut, "s", into="x"), "sqrt"),
    ]:
        (message,) = told(dataset)
        assert step in message and "Lookup" not in message
    for dataset in [
        data.flat_map(cut, "s", into="x"),
        labelled.flat_map(whole_record),
        data.map(lambda s, rng: s + rng.standard_normal(len(s), "f4"), "s", seed=0).flat_map(cut, "s", into="x"),
        data.map(fl.LogMel(8000, 64, 32, 4), "s", into="x"),
        data.map(lambda text: [len(word) for word in text.split()], "text", into="x"),
    ]:
        assert not told(dataset)


def test_a_seeded_step_that_also_scales_shows_both_ranges(tf):
    images = fl.from_arrays({"x": pixels()})
    with pytest.warns(fl.FeedlineWarning, match=r"flip_and_scale.* from 0 to 1\..* from 0 to 255\..*serve="):
        export(images.map(flip_and_scale, "x", seed=0).shuffle(0).batch(4))
    predictor = export(images.map(flip_and_scale, "x", seed=0, serve=fl.Normalize(0, 255)).batch(4))
    assert np.max(predictor.predict({"instances": np.full((1, 8, 8, 3), 255)})["predictions"]) == 1


def noise(x, rng, share=0.02):
    return x + np.float32(share * (np.abs(x).max() or 0.1) * rng.standard_normal(x.shape))


def masked(x, rng, fill):
    x[(start := rng.integers(len(x) - len(x) // 4)) : start + len(x) // 4] = fill
    return x


DATA = {
    "pixels": pixels(),
    "sparse": pixels() * (pixels(seed=1) > 220),
    "binary": np.float32(pixels() > 128) * 255,
    "clips": np.stack([clip(400, seed) * (seed + 1) / 20 for seed in range(20)]),
    "offset": 290 + pixels().reshape(8, -1) / 50,
    "ramp": np.arange(64, dtype="f4").reshape(4, 16),
    "one": np.arange(1, 17, dtype="f4")[None],
    "constant": np.full((4, 16), 100, "f4"),
}
AUGMENTATIONS = {
    "flip": lambda x, rng: x[::-1] if rng.random() < 0.5 else x,
    "always flip": lambda x, rng: x[..., ::-1],
    "noise": lambda x, rng: x + np.float32(0.1 * (x.std() or 1) * rng.standard_normal(x.shape)),
    "roll": lambda x, rng: np.roll(x, rng.integers(x.size)),
    "quieter": lambda x, rng: x * np.float32(rng.uniform(0.25, 1)),
    "gain": lambda x, rng: x * np.float32(10 ** rng.uniform(-1, 1)),
    "brightness": lambda x, rng: x + np.float32(rng.uniform(-2, 2) * x.std()),
    "sign": lambda x, rng: x * np.float32(rng.choice([-1, 1])),
    "cutout": lambda x, rng: masked(x, rng, 0),
    "flip and mask": lambda x, rng: masked(x[::-1], rng, 9999),
    "dropout": lambda x, rng: x * (rng.random(x.shape) > 0.2) / np.float32(0.8),
    "crop": lambda x, rng: x[(start := rng.integers(len(x) // 2 + 1)) : start + len(x) // 2 + rng.integers(2)],
}
CHANGES = {
    "to 0..1": lambda x: x / 255,
    "to 16 bits": lambda x: x * 32768,
    "double": lambda x: x * 2,
    "centred": lambda x: x - 128,
    "to -1..1": lambda x: x / 127.5 - 1,
}


@pytest.mark.parametrize("data", DATA)
def test_ordinary_augmentation_is_no_cause_for_a_warning(data):
    records = fl.from_arrays({"x": DATA[data]})
    for seed in range(3):
        assert [name for name, step in AUGMENTATIONS.items() if told(records.map(step, "x", seed=seed))] == []


@pytest.mark.parametrize("data", DATA)
def test_another_scale_is_found_among_augmentation(data):
    records, missed = fl.from_arrays({"x": DATA[data]}), []
    for name in ("flip", "noise", "roll", "cutout"):
        for change in CHANGES:

            def step(x, rng, name=name, change=change):
                return CHANGES[change](AUGMENTATIONS[name](x, rng))

            missed += [] if told(records.map(step, "x", seed=0)) else [(name, change)]
    assert missed == []


def test_small_changes_single_features_and_text():
    ids = fl.from_arrays({"x": np.random.default_rng(0).integers(0, 50, (8, 20))})
    assert told(ids.map(lambda x, rng: rng.permutation(x) + 1, "x", seed=0))
    assert not told(
        ids.map(lambda x, rng: np.where(rng.random(20) < 0.15, rng.integers(9999, size=20), x), "x", seed=0)
    )
    rows = fl.from_arrays({"x": np.float32(np.random.default_rng(0).uniform(1, 2, (16, 3)) * [1e6, 50, 1])})
    (message,) = told(rows.map(lambda x, rng: np.float32(x / [1, 100, 1] + rng.normal(0, 0.01, 3)), "x", seed=0))
    assert "at index 1" in message
    assert not told(rows.map(lambda x, rng: np.float32(x + rng.normal(0, 1, 3)), "x", seed=0))
    scalars = fl.from_arrays({"x": np.float32(np.random.default_rng(0).normal(0, 50, 16))})
    assert told(scalars.map(lambda x, rng: np.float32(x / 50 + rng.normal(0, 0.01)), "x", seed=0))
    assert not told(scalars.map(lambda x, rng: np.float32(x + rng.normal()), "x", seed=0))
    words = fl.from_arrays({"x": ["Good Film", "Dull Plot here"]})
    assert "'DFGP'" in told(words.map(lambda x, rng: " ".join(rng.permutation(x.lower().split())), "x", seed=0))[0]
    assert not told(words.map(lambda x, rng: " ".join(rng.permutation(x.split())[1:]), "x", seed=0))


def test_ranges_that_read_alike_come_with_their_means():
    images = fl.from_arrays({"x": np.tile(np.float32([0, 0.25, 0, 1, 0]), (8, 1))})
    (message,) = told(images.map(lambda x, rng: 1 - rng.permutation(x), "x", seed=0))
    assert "from 0 to 1 with a mean of 0.75" in message and "from 0 to 1 with a mean of 0.25" in message


def test_a_seeded_step_is_judged_wherever_it_stands():
    images = fl.from_arrays({"x": pixels(), "label": np.arange(8)})
    scaled = images.map(flip_and_scale, "x", seed=0)
    for dataset in [
        images.batch(4).map(flip_and_scale, "x", seed=0),
        images.cache().map(flip, "x", seed=1).map(flip_and_scale, "x", seed=0).map(fl.Normalize(0.5, 2), "x"),
        fl.concat(images.map(flip, "x", seed=1), scaled).shuffle(0).batch(4),
        fl.mix([images, scaled]),
        fl.zip(images.select("label"), scaled.select("x")).batch(2),
        scaled.filter(lambda label: label > 3, "label").shard(1, 2).skip_errors().repeat().batch(2),
        scaled.bucket("label", 2).shard(1, 2),
        images.map(flip_and_scale, "x", seed=0, serve=lambda x: x),
    ]:
        (message,) = told(dataset)
        assert "map(flip_and_scale, 'x', seed=0) gave 'x' values from 0 to 1." in message


def test_what_does_not_reach_the_model_is_no_cause_for_a_warning():
    def standardize(x):
        return (x - x.mean()) / x.std()

    def mix_up(x, label, rng):
        share = np.float32(rng.beta(0.4, 0.4))
        return {"x": share * x + (1 - share) * x[rng.permutation(4)], "label": label * 1000}

    images = fl.from_arrays({"x": pixels(), "label": np.arange(8)})
    scaled = images.map(flip_and_scale, "x", seed=0)
    silence = fl.from_arrays({"x": [np.concatenate([clip(300), np.zeros(3000, "f4")])] * 2})
    for dataset in [
        scaled.map(standardize, "x", serve=standardize),
        scaled.map(lambda x, rng: x * 255, "x", seed=0),
        images.batch(4).map(mix_up, "x", "label", seed=0),
        images.map(lambda record, rng: record | {"label": record["label"] * 1000}, seed=0).map(fl.Normalize(1, 2), "x"),
        silence.map(noise, "x", seed=0).map(MEL, "x"),
        fl.from_arrays({"x": [clip(900) / 40, clip(500) / 40]}).map(add_noise, "x", seed=0),
        fl.from_arrays({"x": DATA["ramp"]}).map(crop, "x", seed=0, serve=lambda x: x[1:9]),
    ]:
        assert not told(dataset)


@pytest.mark.parametrize("schema", [None, "float32[8]"])
def test_a_crop_that_the_model_needs_is_named(tf, schema):
    model = tf.keras.Sequential([tf.keras.layers.Input([8]), tf.keras.layers.Dense(1)])
    for values in (np.ones((4, 10), "f4"), [np.ones(size, "f4") for size in (10, 11)]):
        data = fl.from_arrays({"x": values})
        with pytest.raises(fl.PlanError, match=r"map\(crop, 'x', seed=0\).*shape \[8\].*shape \[10\].*serve="):
            export(data.map(crop, "x", seed=0, schema=schema).batch(2), model=model)
    predictor = export(data.map(crop, "x", seed=0, schema=schema, serve=fl.FixLength(8)).batch(2), model=model)
    np.testing.assert_allclose(
        predictor.predict({"instances": [[1] * 10]})["predictions"], model(np.ones((1, 8))), 1e-5
    )


def test_a_crop_that_the_model_can_do_without(tf):
    cropped = fl.from_arrays({"x": np.ones((4, 10), "f4")}).map(crop, "x", seed=0)
    with pytest.warns(fl.FeedlineWarning, match=r"map\(crop.*shape \[8\].*shape \[10\].*serve="):
        predictor = export(cropped.batch(2), model=lambda x: tf.reduce_sum(x, 1))
    assert predictor.predict({"instances": [[1] * 10]}) == {"predictions": [10]}
    assert not told(cropped.map(fl.FixLength(8), "x"))
    with pytest.raises(fl.PlanError, match=r"map\(crop.*serve=.*pad_to"):
        export(cropped.batch(2, pad=0, pad_to=8))


def test_a_cache_that_holds_what_other_steps_gave(tf):
    def scaled(x):
        return x / float(Path("scale").read_text())

    def cached(scale, folder="cache"):
        Path("scale").write_text(str(scale))
        step = fl.from_arrays({"x": pixels()}).map(scaled, "x", serve=fl.Normalize(0, scale))
        return step.cache(folder).shuffle(0).batch(4)

    assert next(iter(cached(255)))["x"].max() == 1
    assert not told(cached(255))
    with pytest.warns(fl.FeedlineWarning, match=r"cache\('cache'\), with values from 0 to 1\..*from 0 to 2\..*key="):
        export(cached(127.5))
    assert not told(unfilled := cached(2, "other")) and not unfilled._node.child.child.source.is_filled


def test_joined_datasets_with_other_stand_ins():
    images = fl.from_arrays({"x": pixels()})
    scaled = images.map(flip_and_scale, "x", seed=0, serve=fl.Normalize(0, 255))
    assert not told(fl.concat(scaled, images.map(flip_and_scale, "x", seed=1, serve=fl.Normalize(0, 255))))
    for parts in [(images, scaled), (scaled, images), (images, images.flat_map(lambda x: [x / 255], "x"))]:
        assert "Not all datasets of concat have" in told(fl.concat(*parts))[0]


def test_a_zip_is_served_from_one_side_or_from_its_sources(tf):
    a, b = fl.from_arrays({"a": [1.0, 2.0]}), fl.from_arrays({"b": [3.0, 4.0]})
    scale = fl.Normalize(1, 2)
    assert export(fl.zip(b, a.map(scale, "a")), "a").predict({"instances": [5]}) == {"predictions": [2]}
    both = export(fl.zip(a, b).map(scale, "b"), ["a", "b"], {"a": "a", "b": "b"}, lambda x: x[0] + x[1])
    assert both.predict({"instances": [{"a": 1, "b": 5}]}) == {"predictions": [3]}
    with pytest.raises(fl.PlanError, match="Combine the sources first"):
        export(fl.zip(a, b.map(scale, "b")), ["a", "b"], {"a": "a", "b": "b"})
    with pytest.raises(fl.PlanError, match="needs 'b'"):
        export(fl.zip(a, b), ["a", "b"], {"a": "a"})
