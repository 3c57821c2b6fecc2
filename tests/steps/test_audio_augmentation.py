import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline import augment
from tests.steps.test_audio import noise


def results(step, value, count=300, seed=0):
    return [row["x"] for row in fl.from_arrays({"x": [value] * count}).map(step, "x", seed=seed)]


def decibels(one, other):
    return 10 * np.log10(np.mean(np.float64(one) ** 2) / np.mean(np.float64(other) ** 2))


def noise_files(*sizes):
    for number, size in enumerate(sizes):
        soundfile.write(f"noise{number}.wav", noise(size + number)[number:], 8000)
    return fl.from_files("noise*.wav").map(fl.Audio(8000), "path", into="wave")


def test_a_clip_may_start_anywhere():
    clips = results(augment.RandomClip(3), np.arange(14).reshape(7, 2), 1000)
    assert all(clip.ravel().tolist() == list(range(clip[0, 0], clip[0, 0] + 6)) for clip in clips)
    starts = Counter(int(clip[0, 0]) // 2 for clip in clips)
    assert sorted(starts) == [0, 1, 2, 3, 4] and min(starts.values()) > 160


def test_clips_of_several_columns_match_and_eval_centres_them():
    table = fl.from_arrays({"a": [np.arange(9), np.arange(2)], "b": [list("abcdefghi"), list("ab")]})
    clips = table.map(augment.RandomClip(4), "a", "b", seed=0)
    for epoch in range(5):
        first = rows(clips, epoch)[0]
        assert first["b"] == ["abcdefghi"[n] for n in first["a"]]
    assert rows(clips.eval()) == [{"a": [2, 3, 4, 5], "b": list("cdef")}, {"a": [0, 1, 0, 0], "b": ["a", "b", "", ""]}]
    uneven = fl.from_arrays({"a": [np.arange(9)], "b": [np.arange(8)]}).map(augment.RandomClip(4), "a", "b", seed=0)
    assert "length, 9, found 8" in until_error(uneven)[1].fact


def test_gains_are_uniform_in_decibels():
    gains = np.array(
        [decibels(wave, noise(9)) for wave in results(augment.RandomGain((-9, 3), p=0.75), noise(9), 2000)]
    )
    assert 0.21 < np.mean(gains == 0) < 0.29
    np.testing.assert_allclose(np.quantile(gains[gains != 0], [0, 0.25, 0.5, 1]), [-9, -6, -3, 3], atol=0.4)


@pytest.mark.parametrize("shape", [(990,), (990, 2)])
def test_speeds_are_scipys_resampling(shape):
    expected = {1100: (10, 9), 990: (1, 1), 900: (10, 11)}
    played = results(augment.RandomSpeed([0.9, 1, 1.1]), noise(*shape))
    assert min(Counter(map(len, played)).values()) > 75 and set(map(len, played)) == set(expected)
    for wave in played[:12]:
        np.testing.assert_allclose(wave, scipy.signal.resample_poly(noise(*shape), *expected[len(wave)]), atol=1e-6)


@pytest.mark.parametrize("sizes", [(), (30, 5000)], ids=["white", "files"])
def test_noise_has_the_drawn_ratio(sizes):
    noises, wave = noise_files(*sizes) if sizes else None, np.sin(np.arange(400, dtype="f4"))
    mixed = results(augment.AddNoise(noises, snr=(5, 20), p=0.5), wave, 600)
    ratios = [decibels(wave, each - wave) for each in mixed if (each != wave).any()]
    assert 260 < len(ratios) < 340
    np.testing.assert_allclose(np.quantile(ratios, [0, 0.5, 1]), [5, 12.5, 20], atol=1)
    for each in results(augment.AddNoise(noises, snr=7), wave, 9):
        assert decibels(wave, each - wave) == pytest.approx(7, abs=1e-3)


def test_noise_is_a_stretch_of_one_record_or_a_loop_of_it():
    noises = fl.from_arrays({"n": [np.arange(1.0, 4), np.arange(11.0, 18)]})
    found = set()
    for each in results(augment.AddNoise(noises, snr=0), np.ones(5)):
        added = each - 1
        found.add(tuple(np.round(added / np.diff(np.unique(added)).min()).astype(int).tolist()))
    loops = {(1, 2, 3, 1, 2), (2, 3, 1, 2, 3), (3, 1, 2, 3, 1)}
    assert found == loops | {tuple(range(start, start + 5)) for start in (11, 12, 13)}


def test_noise_that_is_read_in_part_equals_noise_that_is_cached():
    noises = noise_files(30, 90_000)
    direct, cached = (results(augment.AddNoise(each), noise(400), 40) for each in (noises, noises.cache()))
    np.testing.assert_array_equal(direct, cached)


def test_silence_adds_nothing_and_gets_nothing():
    assert results(augment.AddNoise(fl.from_arrays({"n": [np.zeros(4)]})), np.ones(2), 1)[0].tolist() == [1, 1]
    assert results(augment.AddNoise(), np.zeros(2), 1)[0].tolist() == [0, 0]


@pytest.mark.parametrize("damage", [b"not audio", None, np.float32([np.nan])])
def test_a_bad_noise_is_named_and_costs_no_record_silently(damage):
    noises = noise_files(30)
    if isinstance(damage, bytes):
        Path("noise0.wav").write_bytes(damage)
    else:
        soundfile.write("noise0.wav", [] if damage is None else damage, 8000, "FLOAT")
    dataset = fl.from_arrays({"x": [noise(9)]}).map(augment.AddNoise(noises), "x", seed=0).skip_errors(report=id)
    assert "cannot use a noise" in (fact := until_error(dataset)[1].fact) and "noise0.wav" in fact


def test_noises_that_cannot_work_are_refused():
    noises = noise_files(30)
    for wrong, message in [
        ([noise(9)], "must be a dataset"),
        (noises.select("path"), "one column of mono audio"),
        (noises.repeat(), "needs an end"),
        (noises.batch(1), "before batch"),
        (noises.take(0), "is empty"),
        (noises.map(fl.Audio(), "path", into="wave"), "one sample rate"),
    ]:
        with pytest.raises(fl.PlanError, match=message):
            augment.AddNoise(wrong)
    with pytest.raises(fl.PlanError, match=r"8000 Hz.*16000 Hz"):
        noises.map(fl.Audio(16_000), "path").map(augment.AddNoise(noises), "path", seed=0)


def test_a_state_knows_its_noises():
    def dataset(*sizes):
        return fl.from_arrays({"x": [noise(9)] * 2}).map(augment.AddNoise(noise_files(*sizes)), "x", seed=0)

    state = dataset(30).iterate().state()
    assert len(list(dataset(30).iterate(state=state))) == 2
    with pytest.raises(fl.PlanError):
        dataset(30, 40).iterate(state=state)


def test_masks_fall_on_the_sound_and_keep_to_their_widths():
    features = np.pad(noise(200, 40) + 5, [(0, 2800), (0, 0)])
    step = augment.SpecAugment(time_masks=1, time_width=100, band_masks=1, band_width=9)
    times, bands = [], []
    for masked in results(step, features):
        changed = masked != features
        assert not changed[200:].any()
        np.testing.assert_allclose(masked[changed], features[:200].mean(), rtol=1e-6)
        frames, columns = changed[:200].all(axis=1), changed[:200].all(axis=0)
        np.testing.assert_array_equal(changed[:200], frames[:, None] | columns)
        assert np.abs(np.diff(np.pad(frames, 1))).sum() <= 2 and np.abs(np.diff(np.pad(columns, 1))).sum() <= 2
        times.append(frames.sum())
        bands.append(columns.sum())
    assert (min(times), max(times)) == (0, 40) and set(bands) == set(range(10))


def test_the_default_masks_leave_some_of_few_bands():
    assert max((masked == -9).all(axis=0).sum() for masked in results(augment.SpecAugment(fill=-9), noise(50, 13))) == 8


@pytest.mark.parametrize("step", [augment.RandomGain(), augment.RandomSpeed()])
def test_steps_for_samples_refuse_features(step):
    with pytest.raises(fl.PlanError, match="before steps like LogMel"):
        step.output_type(fl.ColumnType.parse("float32[?, 80]"))
    assert step.output_type(fl.ColumnType.parse("float32[?, 16] @ 8000")).sample_rate == 8000


def test_a_state_knows_the_code_behind_its_noises():
    def dataset(change):
        return fl.from_arrays({"x": [noise(9)]}).map(augment.AddNoise(noise_files(9).map(change, "wave")), "x", seed=0)

    with pytest.raises(fl.PlanError, match="other functions"):
        dataset(lambda wave: wave * 2).iterate(state=dataset(lambda wave: wave[::-1]).iterate().state())


def test_a_fill_and_features_the_wrong_way_round():
    masked = results(augment.SpecAugment(fill=-9), noise(50, 8), 9)
    assert set(np.array(masked)[masked != noise(50, 8)].tolist()) == {-9}
    for spec in ("float32[80, 3000]", "float32[80, ?]"):
        with pytest.raises(fl.PlanError, match="before Transpose"):
            augment.SpecAugment().output_type(fl.ColumnType.parse(spec))


@pytest.mark.parametrize(
    "make",
    [
        lambda: augment.RandomClip(1.5),
        lambda: augment.RandomGain((3, -3)),
        lambda: augment.RandomSpeed(1.1),
        lambda: augment.RandomSpeed([0]),
        lambda: augment.AddNoise(snr="loud"),
        lambda: augment.AddNoise(p=2),
        lambda: augment.SpecAugment(time_width=0.1),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(fl.PlanError):
        make()


MEL = fl.LogMel(8000, 200, 80, 20)


def recipe(waves, noises):
    for step in (augment.RandomSpeed(), augment.RandomGain(), augment.AddNoise(noises), augment.AddNoise(p=0.5)):
        waves = waves.map(step, "x", seed=1)
    return waves.map(augment.RandomClip(900), "x", seed=1).map(MEL, "x").map(augment.SpecAugment(), "x", seed=1)


@given(sizes=st.lists(st.integers(0, 1500), min_size=1, max_size=9), limit=st.integers(1, 4))
def test_draws_depend_on_the_record_and_the_epoch_alone(chunk_rows, sizes, limit):
    waves = [noise(size) for size in sizes]
    dataset = recipe(fl.from_arrays({"x": waves, "n": range(len(sizes))}, "x: float32[?]"), noise_files(99, 2000))
    chunk_rows(99)
    expected = rows(dataset.options(workers=0))
    chunk_rows(limit)
    assert sorted(rows(pickle.loads(pickle.dumps(dataset.shuffle(0)))), key=lambda row: row["n"]) == expected
    assert rows(dataset, 1) != expected or max(sizes) < 9
    centred = [fl.FixLength(900)(wave[max(len(wave) - 900, 0) // 2 :]) for wave in waves]
    assert column(dataset.eval(), "x") == [MEL(wave).tolist() for wave in centred]


def test_a_model_that_was_trained_on_augmented_segments_is_served_whole_files(tf):
    soundfile.write("long.wav", noise(8000), 8000)
    soundfile.write("clip.wav", fl.Audio()("long.wav", 0.25, 0.5), 8000, "FLOAT")
    table = fl.from_arrays({"path": ["long.wav"] * 2, "start": [0.25, 0.5], "end": [0.5, 1]})
    waves = table.map(fl.Audio(8000), "path", "start", "end", into="wave").map(
        augment.RandomGain(), "wave", into="x", seed=0
    )
    train = recipe(waves, noise_files(99)).map(fl.Standardize(0), "x").select("x").batch(2)
    model = tf.keras.Sequential([tf.keras.Input([9, 20]), tf.keras.layers.Flatten(), tf.keras.layers.Dense(2)])
    fl.export(model, "served", train, x="x", inputs={"audio_bytes": ("wave", fl.Audio(8000))})
    answer = fl.Predictor("served").predict(fl.encode_request({"audio_bytes": [Path("clip.wav").read_bytes()]}))
    np.testing.assert_allclose(answer["predictions"], model(train.eval()[0]["x"])[:1], atol=1e-3)


def test_the_draws_are_pinned():
    """They are a promise, like those in test_pinned_orders.py."""

    def drawn(step, value):
        return results(step, value, count=4, seed=3)

    def starts(step):
        return [round(float(wave[0]), 2) for wave in drawn(step, np.ones(10, "f4"))]

    ramps = fl.from_arrays({"wave": [np.linspace(-1, 1, 40, dtype="f4"), np.linspace(2, -1, 30, dtype="f4")]})
    mel = np.arange(200 * 80, dtype="f4").reshape(200, 80)
    found = {
        "clip": [int(clip[0]) for clip in drawn(augment.RandomClip(10), np.arange(1000))],
        "gain": starts(augment.RandomGain((-6, 6))),
        "speed": [len(wave) for wave in drawn(augment.RandomSpeed([0.9, 1, 1.1]), np.ones(990, "f4"))],
        "white noise": starts(augment.AddNoise(snr=(0, 10))),
        "noises": starts(augment.AddNoise(ramps, snr=(0, 10))),
        "masks": [int(np.flatnonzero(masked != mel).sum()) for masked in drawn(augment.SpecAugment(), mel)],
    }
    assert found == {
        "clip": [117, 914, 453, 231],
        "gain": [1.41, 1.19, 0.52, 0.55],
        "speed": [1100, 900, 990, 1100],
        "white noise": [1.81, 1.59, 0.81, 1.32],
        "noises": [1.17, 1.31, -0.46, 2.48],
        "masks": [71859217, 65450464, 58570714, 50842644],
    }
