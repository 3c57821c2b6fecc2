"""A clip is all of its file, or an error."""

import io
import itertools
import pickle
import struct
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from helpers import rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.steps.test_audio import encoded, noise

ID3 = b"ID3\4\0\0\0\0\1\0" + (b"\xff\xfb\x90\0" * 32)  # Its 128 bytes look like frames.
ID3V1 = b"TAG" + bytes(125)
TONE = (0.5 * np.sin(np.arange(32_000) * 0.1)).astype("f4")
LOUD_THEN_SILENT = np.concatenate([noise(16_000), np.zeros(64_000, "f4")])


class Pipe(io.RawIOBase):
    content = b""

    def write(self, data):
        self.content += bytes(data)
        return len(data)

    def writable(self):
        return True


def by_ffmpeg(samples, format, codec, rate=16_000, piped=False, tracks=1, **options):
    out = Pipe() if piped else io.BytesIO()
    with av.open(out, "w", format, options=options) as file:
        layout = "mono" if samples.ndim == 1 else "stereo"
        sample_format = {"format": "s16p"} if codec == "wavpack" else {}  # It would choose 8 bits.
        for track in [
            file.add_stream(codec, rate, layout=layout, bit_rate=64_000, **sample_format) for _ in range(tracks)
        ]:
            whole = np.round(samples * 32768).astype("i2").reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(whole, "s16", layout)
            frame.sample_rate, frame.pts = rate, 0
            file.mux([*track.encode(frame), *track.encode(None)])
    return out.content if piped else out.getvalue()


def untagged(mp3):
    """Without its first frame, which holds the Xing tag."""
    with av.open(io.BytesIO(mp3)) as file:
        return b"".join(map(bytes, file.demux()))


def without_length(flac):
    return flac[:21] + bytes([flac[21] & 0xF0, 0, 0, 0, 0]) + flac[26:]


def assert_is_within(found, expected, most_extra=2400, atol=1e-4):
    """An encoder's delay comes before it, and its padding after."""
    assert 0 <= len(found) - len(expected) <= most_extra
    head = slice(2000, 4000)
    delay = min(range(len(found) - len(expected) + 1), key=lambda n: np.abs(found[n:][head] - expected[head]).max())
    np.testing.assert_allclose(found[delay:][: len(expected)], expected, atol=atol)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize("dress", [lambda mp3: mp3, lambda mp3: ID3 + bytes(99) + mp3 + ID3V1], ids=["bare", "tags"])
def test_a_variable_rate_mp3_without_a_length_is_read_to_its_end(rate, dress):
    tagged = encoded(LOUD_THEN_SILENT, rate, "MP3")
    assert soundfile.info(io.BytesIO(untagged(tagged))).frames < 60_000
    assert_is_within(fl.Audio()(dress(untagged(tagged))), fl.Audio()(tagged))


def test_an_mp3_inside_a_wav_is_read_to_its_end():
    mp3 = untagged(encoded(LOUD_THEN_SILENT, 16_000, "MP3"))
    body = b"WAVEfmt " + struct.pack("<IHHIIHHHHIHHH", 30, 0x55, 1, 16_000, 3000, 576, 0, 12, 1, 2, 1152, 1, 1393)
    body += b"data" + struct.pack("<I", len(mp3)) + mp3
    np.testing.assert_array_equal(fl.Audio()(b"RIFF" + struct.pack("<I", len(body)) + body), fl.Audio()(mp3))


def test_an_mp3_without_a_length_keeps_soundfiles_values_and_shows_its_damage(monkeypatch):
    mp3 = by_ffmpeg(TONE, "mp3", "libmp3lame", write_xing="0")
    monkeypatch.setitem(sys.modules, "av", None)
    np.testing.assert_array_equal(fl.Audio()(mp3), soundfile.read(io.BytesIO(mp3), dtype="float32")[0])
    for cut in (mp3[:-100], mp3[:8000] + bytes(8000)):
        with pytest.warns(fl.FeedlineWarning, match="may be cut short"):
            assert len(fl.Audio()(cut)) < len(fl.Audio()(mp3))
    with pytest.raises(fl.DataError, match="damaged"):
        fl.Audio()(mp3[:5000] + mp3[7000:])


WRITERS = {
    **{
        f"{format} {subtype or ''}": lambda x, kind=(format, subtype): encoded(x, 16_000, *kind)
        for format, subtype in [
            *((name, None) for name in ["OGG", "MP3", "FLAC", "WAV", "RF64", "AIFF", "AU", "W64", "CAF", "NIST"]),
            ("OGG", "OPUS"),
            ("WAV", "ALAW"),
        ]
    },
    "tagged MP3": lambda x: ID3 + encoded(x, 16_000, "MP3") + ID3V1,
    "tagged FLAC": lambda x: ID3 + encoded(x, 16_000, "FLAC"),
    "piped WAV": lambda x: by_ffmpeg(x, "wav", "pcm_s16le", piped=True),
    "piped FLAC": lambda x: without_length(encoded(x, 16_000, "FLAC")),
    "M4A": lambda x: by_ffmpeg(x, "mp4", "aac"),
    "WebM": lambda x: by_ffmpeg(x, "webm", "libopus", piped=True),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_files_joined_end_to_end_give_all_their_samples(write):
    files = [write(noise(9000, 2)), write(noise(5001, 2)[::-1] / 2)]
    files.append(files[0])  # In Ogg it has the same serial number.
    for step in (fl.Audio(), fl.Audio(mono=False)):
        np.testing.assert_array_equal(step(b"".join(files)), np.concatenate(list(map(step, files))), strict=True)


def test_an_mp3_with_a_length_joined_to_one_without():
    tagged = encoded(LOUD_THEN_SILENT, 16_000, "MP3")
    for files in ([tagged, untagged(tagged)], [untagged(tagged), tagged]):
        np.testing.assert_array_equal(fl.Audio()(b"".join(files)), np.concatenate(list(map(fl.Audio(), files))))


@pytest.mark.parametrize("format", ["OGG", "MP3", "FLAC", "WAV"])
def test_joined_files_must_be_alike_and_whole(format):
    first, stereo = encoded(noise(20_000), 16_000, format), encoded(noise(20_000, 2), 16_000, format)
    with pytest.raises(fl.DataError, match="from 16,000 to 8,000 Hz"):
        fl.Audio()(first + encoded(noise(9000), 8000, format))
    with pytest.raises(fl.DataError, match="number of channels"):
        fl.Audio(mono=False)(first + stereo)
    assert len(fl.Audio()(first + stereo)) == 40_000
    half = first[: len(first) * 2 // 3]
    for content in [first + half, *([] if format == "WAV" else [half + first])]:
        with pytest.raises(fl.DataError):
            fl.Audio()(content)


MIXED = list(itertools.permutations(["OGG", "MP3", "FLAC", "AIFF", "WAV"], 2))


@pytest.mark.parametrize("formats", MIXED, ids="+".join)
def test_joined_files_of_different_formats_are_told(formats):
    content = b"".join(encoded(TONE, 16_000, format) for format in formats)
    if formats[0] == "WAV":
        told = pytest.warns(fl.FeedlineWarning, match="goes on after the samples")
    else:
        told = pytest.raises(fl.DataError, match=f"{' and '.join(formats)}, are joined")
    with told:
        fl.Audio()(content)


def test_a_flac_may_keep_the_header_of_its_wav():
    flac, block = encoded(TONE, 16_000, "FLAC"), b"riff" + encoded(TONE)[:12]
    np.testing.assert_array_equal(fl.Audio()(flac[:42] + b"\2\0\0\x10" + block + flac[42:]), fl.Audio()(flac))


@pytest.mark.parametrize("zeros", [4, 10])
def test_zeros_between_the_frames_of_an_mp3_lose_nothing(zeros):
    mp3 = by_ffmpeg(TONE, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    np.testing.assert_allclose(fl.Audio()(mp3 + bytes(zeros) + mp3)[:30_000], fl.Audio()(mp3)[:30_000], atol=1e-4)
    assert len(fl.Audio()(mp3 + bytes(zeros) + mp3)) == 2 * len(fl.Audio()(mp3))


def test_w64_from_a_pipe_gives_its_samples():
    samples = np.round(noise(9001) * 32768) / 32768
    np.testing.assert_array_equal(fl.Audio()(by_ffmpeg(samples, "w64", "pcm_s16le", piped=True)), samples)


def test_a_flac_whose_frames_were_copied_out_names_its_header():
    flac = by_ffmpeg(TONE, "flac", "flac")
    with av.open(io.BytesIO(flac)) as file:
        frames = list(map(bytes, file.demux()))
    with pytest.raises(fl.DataError, match="-c copy, its header states the length of the whole"):
        fl.Audio()(flac[: flac.index(frames[0])] + b"".join(frames[3:9]))


def test_a_wav_that_goes_on_past_its_header_warns():
    wav = encoded(noise(1000))
    with pytest.warns(fl.FeedlineWarning, match="goes on after the samples"):
        assert len(fl.Audio()(wav[:40] + struct.pack("<I", 600) + wav[44:])) == 300
    for harmless in (bytes(999), ID3 * 9, b"junk" + struct.pack("<I", len(wav)) + wav):
        np.testing.assert_array_equal(fl.Audio()(wav + harmless), fl.Audio()(wav))


def as_sox_pipes(content, frame_size):
    """It states 2 GiB, less a little, in whole frames."""
    if content.startswith(b"RIFF"):
        at, size = content.index(b"data") + 4, 0x7FFFF000 // frame_size * frame_size
        return b"RIFF" + struct.pack("<I", size + at - 4) + content[8:at] + struct.pack("<I", size) + content[at + 4 :]
    content, frames = bytearray(content), 0x7F000000 // frame_size
    struct.pack_into(">I", content, content.index(b"COMM") + 10, frames)
    struct.pack_into(">I", content, content.index(b"SSND") + 4, frames * frame_size + 8)
    struct.pack_into(">I", content, 4, frames * frame_size + content.index(b"SSND") + 8)
    return bytes(content)


@given(st.sampled_from(["WAV", "WAVEX", "AIFF"]), st.integers(2, 4), st.integers(1, 7), st.integers(1, 99))
def test_what_sox_writes_to_a_pipe_is_read_to_its_end(format, width, channels, frames):
    content = encoded(noise(frames, channels), format=format, subtype=f"PCM_{8 * width}")
    step = fl.Audio(mono=False)
    np.testing.assert_array_equal(step(as_sox_pipes(content, width * channels)), step(content), strict=True)


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_flac_that_states_no_length_gives_the_same_bits(subtype):
    flac = encoded(noise(20_000, 3), 16_000, "FLAC", subtype)
    for step in (fl.Audio(), fl.Audio(8000, mono=False)):
        np.testing.assert_array_equal(step(without_length(flac)), step(flac), strict=True)


@pytest.mark.parametrize(
    ("format", "codec", "piped"),
    [("mp4", "alac", False), ("ogg", "flac", False), ("wv", "wavpack", False), ("caf", "pcm_s16le", True)],
)
def test_lossless_formats_give_their_samples(format, codec, piped):
    samples = np.round(noise(9000, 2) * 32768) / 32768
    found = fl.Audio(mono=False)(by_ffmpeg(samples, format, codec, piped=piped))
    np.testing.assert_array_equal(found, samples, strict=True)


LOSSY = {
    "m4a": ("mp4", "aac", 16_000),
    "aac": ("adts", "aac", 16_000),
    "webm": ("webm", "libopus", 48_000),
    "mka": ("matroska", "aac", 16_000),
    "wma": ("asf", "wmav2", 16_000),
    "ac3": ("ac3", "ac3", 32_000),
}


@pytest.mark.parametrize("kind", LOSSY.values(), ids=LOSSY)
def test_lossy_formats_give_their_tone_at_its_rate(kind):
    found = fl.Audio(kind[2])(by_ffmpeg(TONE, *kind))
    assert abs(len(found) - len(TONE)) < 2100
    middle = found[8000:24_000]
    assert np.abs(np.fft.rfft(middle)).argmax() == round(0.1 / (2 * np.pi) * len(middle))
    assert middle.std() == pytest.approx(TONE.std(), rel=0.25)


@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp4", "aac", {}),
        ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "200000", "piped": True}),
        ("adts", "aac", {}),
        ("webm", "libopus", {}),
        ("webm", "libopus", {"piped": True}),
        ("flac", "flac", {}),
    ],
)
def test_damage_is_an_error_through_pyav_too(format, codec, options):
    content = by_ffmpeg(noise(48_000), format, codec, **options)
    content = without_length(content) if format == "flac" else content
    assert len(fl.Audio(16_000)(content)) >= 48_000
    half = len(content) // 2
    for damaged in (content[:half], content[:half] + content[half + 3001 :], content[:half] + bytes(half)):
        with pytest.raises(fl.DataError, match="cut short or damaged"):
            fl.Audio()(damaged)


def test_amr_gives_20_ms_for_each_frame():
    assert len(fl.Audio(8000)(b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 5)) == 800


def test_tracks_other_than_one_are_told():
    with pytest.warns(fl.FeedlineWarning, match="several audio tracks"):
        assert len(fl.Audio()(by_ffmpeg(TONE, "mp4", "alac", tracks=2))) == len(TONE)
    with av.open("silent.mp4", "w") as file:
        video = file.add_stream("mpeg4", 1, width=16, height=16)
        file.mux([*video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"))), *video.encode(None)])
    with pytest.raises(fl.DataError, match="no audio track"):
        fl.Audio()("silent.mp4")


@pytest.mark.parametrize(
    "script", [b"ffconcat version 1.0\nfile a.aac\n", b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.aac\n"]
)
def test_a_playlist_opens_no_file(script):
    Path("a.aac").write_bytes(by_ffmpeg(TONE, "adts", "aac"))
    for start in (b"", ID3, b"\xff\xf1"):
        with pytest.raises(fl.DataError):
            fl.Audio()(start + script)


NEED_PYAV = {
    "mp3": lambda: untagged(encoded(LOUD_THEN_SILENT, 16_000, "MP3")),
    "flac": lambda: without_length(encoded(TONE, format="FLAC")),
    "m4a": lambda: by_ffmpeg(TONE, "mp4", "aac"),
}


@pytest.mark.parametrize("ending", NEED_PYAV)
def test_without_pyav_the_error_names_the_file_and_the_extra(monkeypatch, ending):
    Path(f"clip.{ending}").write_bytes(NEED_PYAV[ending]())
    monkeypatch.setitem(sys.modules, "av", None)
    records, error = until_error(fl.from_files("clip.*").map(fl.Audio(), "path"))
    assert not records and f"clip.{ending}" in str(error) and "[av]" in str(error)


@pytest.mark.parametrize("make", [*NEED_PYAV.values(), lambda: encoded(noise(9000), format="OGG") * 4])
def test_the_limit_on_values_holds_for_the_whole_clip(monkeypatch, make):
    monkeypatch.setenv("FEEDLINE_MAX_DECODED_VALUES", "30000")
    with pytest.raises(fl.DataError, match="more than 30,000 values"):
        fl.Audio()(make())


@pytest.fixture
def two_rates():
    soundfile.write("a.wav", noise(800), 8000)
    soundfile.write("b.flac", noise(4410), 44_100)
    return fl.from_files("*")


@pytest.mark.parametrize("chunk", [1, 64])
def test_a_mix_of_rates_warns_once(two_rates, chunk_rows, chunk):
    chunk_rows(chunk)
    batches = two_rates.map(fl.Audio(), "path", into="wave").batch(2, pad=0)
    with pytest.warns(fl.FeedlineWarning, match=r"8,000 and 44,100 Hz.*sample_rate=") as caught:
        assert [rows(batches)[0]["wave_length"] for _ in range(2)] == [[800, 4410]] * 2
    assert len(caught) == 1
    assert rows(two_rates.map(fl.Audio(8000), "path", into="wave").batch(2, pad=0))[0]["wave_length"] == [800, 800]


def test_a_mix_of_rates_warns_when_records_are_read_by_position(two_rates):
    clips = two_rates.map(fl.Audio(), "path")
    clips[0]
    with pytest.warns(fl.FeedlineWarning, match="8,000 and 44,100 Hz"):
        clips[1]


def test_a_mix_of_rates_warns_when_datasets_are_joined(two_rates):
    parts = [fl.from_files(name).map(fl.Audio(), "path", into="wave") for name in ("a.wav", "b.flac")]
    with pytest.warns(fl.FeedlineWarning, match="8,000 and 44,100 Hz"):
        rows(fl.concat(parts).batch(2, pad=0))


def test_the_rates_that_were_met_are_no_part_of_the_step(two_rates):
    step = fl.Audio()
    before = pickle.dumps(step)
    assert len(two_rates.map(step, "path")[0]["path"]) == 800
    assert [len(step(name)) for name in ("a.wav", "b.flac")] == [800, 4410]
    assert pickle.dumps(step) == before


def test_the_graph_reads_piped_wav_and_refuses_joined_ones(tf):
    step = fl.Audio(mono=False)
    graph = tf.function(fl.to_graph(step), input_signature=[tf.TensorSpec([], tf.string)])
    for frames, channels in [(7, 1), (8, 1), (7, 6)]:
        wav = encoded(noise(frames, channels), subtype="PCM_24")
        piped = as_sox_pipes(wav, 3 * channels)
        np.testing.assert_array_equal(graph(piped), step(wav))
        for joined in (wav + wav, piped + piped):
            with pytest.raises(tf.errors.InvalidArgumentError, match="joined end to end"):
                graph(joined)


def test_a_model_trained_at_one_rate_refuses_another(tf):
    soundfile.write("a.wav", noise(800), 8000)
    train = fl.from_files("a.wav").map(fl.Audio(), "path", into="wave").map(fl.FixLength(9), "wave").batch(1)
    folder = fl.export(lambda wave: wave + 0, "served", train, x="wave", inputs={"audio_bytes": "path"})
    model = tf.saved_model.load(folder)
    serve = model.signatures["serving_default"]
    np.testing.assert_array_equal(*serve(audio_bytes=tf.constant([encoded(noise(800))])).values(), train[0]["wave"])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"rate of training, 8000 Hz.*44100"):
        serve(audio_bytes=tf.constant([encoded(noise(800), 44_100)]))
