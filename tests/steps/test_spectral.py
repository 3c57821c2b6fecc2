import librosa
import numpy as np
import pytest
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore:n_fft=", "ignore:Empty filters", "ignore:.*mel bands fall")


@st.composite
def cases(draw):
    window = draw(st.integers(2, 520) | st.sampled_from([400, 512, 1024]))
    framing = {"window": window, "hop": draw(st.integers(window // 4 + 1, 2 * window))}
    framing["fft"] = draw(st.none() | st.integers(window, 2 * window))
    rate = draw(st.sampled_from([8000, 16000, 22050]))
    bands = {"sample_rate": rate, "bands": draw(st.integers(1, 80)), "fmin": draw(st.sampled_from([0, 20, 1200]))}
    bands["fmax"] = draw(st.sampled_from([3800, rate / 2]))
    wave = np.random.default_rng(window).uniform(-1, 1, draw(st.integers(window, 6000))).astype(np.float32)
    return wave, framing, bands


def assert_close(found, expected, tolerance=2e-5):
    """Relative to the largest value, as the error of an FFT is."""
    assert (found.shape, found.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0) + 1e-9)


@given(cases())
def test_equal_to_tf_signal(tf, case):
    wave, framing, bands = case
    magnitude = tf.abs(tf.signal.stft(wave.astype(np.float64), framing["window"], framing["hop"], framing["fft"]))
    assert_close(fl.Spectrogram(**framing, power=1)(wave), magnitude.numpy())
    assert_close(fl.Spectrogram(**framing)(wave), magnitude.numpy() ** 2)
    weights = tf.signal.linear_to_mel_weight_matrix(
        bands["bands"], magnitude.shape[1], bands["sample_rate"], bands["fmin"], bands["fmax"], tf.float64
    )
    log_mel = fl.LogMel(**framing, **bands)(wave)
    assert_close(np.exp(log_mel), (magnitude**2 @ weights + 1e-6).numpy())
    assert_close(fl.MFCC(**framing, **bands)(wave), tf.signal.mfccs_from_log_mel_spectrograms(log_mel).numpy())


@given(cases())
def test_equal_to_librosa(case):
    wave, framing, bands = case
    sizes = {
        "n_fft": framing["fft"] or framing["window"],
        "win_length": framing["window"],
        "hop_length": framing["hop"],
    }
    mel = {"sr": bands["sample_rate"], "n_mels": bands["bands"], "fmin": bands["fmin"], "fmax": bands["fmax"]}
    assert_close(fl.Spectrogram(**framing, power=1, convention="librosa")(wave), abs(librosa.stft(wave, **sizes)).T)
    log_mel = fl.LogMel(**framing, **bands, convention="librosa")(wave)
    assert_close(np.exp(log_mel), librosa.feature.melspectrogram(y=wave, **sizes, **mel).T + 1e-6)
    cepstra = fl.MFCC(**framing, **bands, convention="librosa")(wave)
    assert_close(cepstra, librosa.feature.mfcc(y=wave, **sizes, **mel).T, 1e-3)


def test_empty_bands_warn():
    with pytest.warns(fl.FeedlineWarning, match="35 of the 64 mel bands"):
        fl.LogMel(16000, 25, 10, 64)(np.ones(99))


def test_the_conventions_differ_in_their_frames():
    wave = np.ones(1024, np.float32)
    assert fl.Spectrogram(1024, 256)(wave).shape == (1, 513)
    assert fl.Spectrogram(1024, 256, convention="librosa")(wave).shape == (5, 513)
    assert fl.LogMel(16000, 400, 160, 64)(wave[:399]).shape == fl.MFCC(16000, 400, 160, 64)(wave[:0]).shape == (0, 64)


@pytest.mark.parametrize("convention", ["tensorflow", "librosa"])
@pytest.mark.parametrize("kind", [fl.LogMel, fl.MFCC])
def test_a_clip_gives_the_same_bits_alone_and_among_others(kind, convention):
    rng = np.random.default_rng(0)
    waves = [(rng.normal(size=size) * 10.0 ** -(size % 7)).astype("f4") for size in [0, *rng.integers(1, 3000, 40)]]
    step = kind(16000, 400, 160, 40, convention=convention)
    together = fl.from_arrays({"x": waves}).map(step, "x").batch(len(waves), ragged=True)[0]["x"]
    for wave, found in zip(waves, together, strict=True):
        np.testing.assert_array_equal(found, step(wave))


def test_every_instruction_set_gives_the_same_bits():
    code = """
        import hashlib, io, numpy as np, soundfile, feedline as fl
        from feedline.core import _native
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"):
            soundfile.write(wav := io.BytesIO(), rng.uniform(-1, 1, (5001, 2)), 8000, subtype, format="WAV")
            for fft in (400, 441, 512):
                digest.update(fl.LogMel(8000, 400, 160, 40, fft=fft)(fl.Audio()(wav.getvalue())))
        fl.write_tfrecord("a.tfrecord", [{"b": rng.bytes(size)} for size in range(99)])
        digest.update(open("a.tfrecord", "rb").read())
        print(_native.SIMD, len(list(fl.from_tfrecord("a.tfrecord"))), digest.hexdigest())
    """
    results = [run_python(code, FEEDLINE_SIMD=level).stdout.split() for level in ("portable", "avx2", "avx512")]
    assert results[0][:2] == ["portable", "99"]
    assert results[0][1:] == results[1][1:] == results[2][1:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.LogMel(8000, 400, 160, 64, fmax=8000), "half the rate"),
        (lambda: fl.LogMel(8000, 0.025, 0.01, 64), "in samples"),
        (lambda: fl.Spectrogram(400, 160, fft=256), "at least 400"),
        (lambda: fl.Spectrogram(400, 160, convention="torch"), "'tensorflow' or 'librosa'"),
        (lambda: fl.MFCC(8000, 400, 160, 20, 21), "at most 20"),
        (lambda: fl.Spectrogram(4, 2)(np.zeros(9, np.int16)), "float audio"),
        (lambda: fl.Spectrogram(4, 2)(np.zeros((9, 2))), "one channel"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(fl.PlanError, match=message):
        make()
