import contextlib
import io
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soundfile
from helpers import corpus_files, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.9, 0.9, shape).astype(np.float32)


def encoded(samples, rate=8000, format="WAV", subtype=None, **options):
    out = io.BytesIO()
    soundfile.write(out, samples, rate, subtype, format=format, **options)
    return out.getvalue()


def assert_equals_soundfile(content):
    expected, _ = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)
    np.testing.assert_array_equal(fl.Audio(mono=False)(content), expected, strict=True)
    mono = fl.Audio()(content)
    assert (mono.dtype, mono.shape) == (np.float32, expected.shape[:1])
    np.testing.assert_allclose(mono, expected.mean(axis=1), atol=2e-7)


@corpus_files("audio/*/*")
def test_real_files_equal_soundfile(path):
    is_inconsistent = path.name == "pcmwaveformat-24bit-4byte-48kHz-stereo.wav"
    with pytest.warns(fl.FeedlineWarning, match="frame size") if is_inconsistent else contextlib.nullcontext():
        assert_equals_soundfile(path.read_bytes())
        np.testing.assert_array_equal(fl.Audio()(path), fl.Audio()(path.read_bytes()))


@given(
    st.sampled_from(["WAV", "WAVEX", "RF64"]),
    st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"]),
    st.integers(0, 5000),
    st.integers(1, 9),
)
def test_every_kind_of_wav_equals_soundfile(format, subtype, frames, channels):
    assert_equals_soundfile(encoded(noise(frames, channels), format=format, subtype=subtype))


@pytest.mark.parametrize("padding", [b"\0", b""])
def test_an_odd_chunk_before_the_format(padding):
    wav = encoded(noise(50))
    body = b"WAVEodd " + struct.pack("<I", 3) + b"abc" + padding + wav[12:]
    np.testing.assert_array_equal(fl.Audio()(b"RIFF" + struct.pack("<I", len(body)) + body), fl.Audio()(wav))


def test_wav_written_to_a_pipe_is_read_to_its_end():
    wav = encoded(noise(50))
    np.testing.assert_array_equal(fl.Audio()(wav[:40] + b"\xff" * 4 + wav[44:]), fl.Audio()(wav))
    with pytest.raises(fl.DataError, match="never closed"):
        fl.Audio()(wav[:40] + bytes(4) + wav[44:])


@pytest.mark.parametrize("options", [{}, {"subtype": "ALAW"}, {"endian": "BIG"}, {"format": "RF64"}])
def test_every_truncation_of_a_wav_is_refused(options):
    wav = encoded(noise(20, 2), **options)
    for size in range(len(wav)):
        with pytest.raises(fl.DataError, match="cut short" if size >= 4 else "cannot decode"):
            fl.Audio()(wav[:size])


@pytest.mark.parametrize("format", ["FLAC", "OGG", "MP3", "AIFF", "AU", "W64", "CAF", "NIST"])
def test_other_formats_are_read_whole_or_refused(format):
    content = encoded(noise(20_000, 2), 16000, format)
    assert_equals_soundfile(content)
    for size in (len(content) - 1, len(content) * 3 // 4):
        with pytest.raises(fl.DataError):
            fl.Audio()(content[:size])


def test_a_manifest_of_mixed_formats_and_rates():
    Path("data").mkdir()
    files = {"a.wav": 16000, "b.flac": 44100, "c.wav": 8000}
    for name, rate in files.items():
        soundfile.write(f"data/{name}", noise(999, 2), rate)
    Path("data/m.csv").write_text("path\n" + "\n".join(files))
    batch = fl.from_csv("data/m.csv").map(fl.Audio(16000), "path", into="wave").batch(3, ragged=True)[0]
    for wave, (name, rate) in zip(batch["wave"], files.items(), strict=True):
        mono = soundfile.read(f"data/{name}", dtype="float32")[0].mean(axis=1)
        np.testing.assert_array_equal(wave, scipy.signal.resample_poly(mono, 16000, rate), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (encoded(noise(9))[:-3], "expected 18 bytes of samples, found 15"), (b"<html>", "<html>")],
)
def test_a_bad_file_names_manifest_row_field_and_file(content, message):
    Path("good.wav").write_bytes(encoded(noise(9)))
    if content:
        Path("bad.wav").write_bytes(content)
    Path("m.csv").write_text("path,label\n" + "good.wav,1\n" * 20 + "bad.wav,2\n")
    records, error = until_error(fl.from_csv("m.csv").map(fl.Audio(), "path", into="wave"))
    assert len(records) == 20
    assert str(error).startswith("m.csv, row 20 (line 22), 'path': ")
    assert "bad.wav" in str(error) and message in str(error)


def test_an_absurd_rate_is_refused():
    with pytest.raises(fl.DataError, match="past the limits"):
        fl.Audio(16000)(encoded(noise(9), rate=1))


@given(st.sampled_from([8000, 11025, 16000, 44100, 48000]), st.sampled_from([8000, 16000, 22050]), st.integers(1, 999))
def test_resample_equals_scipy(from_rate, to_rate, length):
    for wave in (noise(length), noise(length, 2)):
        expected = scipy.signal.resample_poly(wave, to_rate, from_rate)
        dataset = fl.from_arrays({"x": wave[None]}).map(fl.Resample(from_rate, to_rate), "x")
        np.testing.assert_array_equal(dataset[0]["x"], expected, strict=True)
        assert dataset.schema["x"].shape == expected.shape


def test_the_rate_travels_with_the_column():
    Path("a.wav").write_bytes(encoded(noise(999)))
    files, mel = fl.from_arrays({"path": ["a.wav"]}), fl.LogMel(16000, 400, 160, 64)
    at_8k = files.map(fl.Audio(8000), "path", into="wave")
    for dataset in (at_8k, at_8k.map(np.negative, "wave"), at_8k.map(lambda r: {"wave": r["wave"] / 2})):
        with pytest.raises(fl.PlanError, match="expects 16000 Hz, but the audio is at 8000"):
            dataset.map(fl.FixLength(900), "wave").map(mel, "wave")
    with pytest.raises(fl.PlanError, match="each file keeps its own"):
        files.map(fl.Audio(), "path").map(fl.Spectrogram(64, 32), "path")
    doubled = at_8k.map(lambda wave: wave.repeat(2), "wave", schema="float32[?] @ 16000")
    for dataset in (doubled, at_8k.map(fl.Resample(8000, 16000), "wave")):
        assert dataset.map(mel, "wave")[0]["wave"].shape == (10, 64)


def test_fix_length():
    assert fl.FixLength(3)([1, 2, 3, 4]).tolist() == [1, 2, 3]
    assert fl.FixLength(2, pad=-1)([[1, 2]]).tolist() == [[1, 2], [-1, -1]]
    assert fl.FixLength(2)(["a"]).tolist() == ["a", ""]
    uneven = fl.from_arrays({"x": [np.ones((1, 2)), np.ones((3, 1))] * 9}).map(fl.FixLength(2), "x")
    assert [record["x"].tolist() for record in uneven] == [[[1, 1], [0, 0]], [[1], [1]]] * 9


@pytest.mark.parametrize(("format", "subtype"), [("OGG", "VORBIS"), ("OGG", "OPUS"), ("FLAC", None)])
def test_a_flipped_bit_does_not_drop_audio(format, subtype):
    content = encoded(noise(80_000), 16000, format, subtype)
    for at in range(len(content) // 4, len(content), len(content) // 9):
        with pytest.raises(fl.DataError):
            fl.Audio()(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
