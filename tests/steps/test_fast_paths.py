"""Short cuts give the values and the errors of the long way."""

import io
import wave
from pathlib import Path

import numpy as np
import pytest
from helpers import plain

import feedline as fl
from feedline.engine.optimize import optimize
from feedline.formats.layout import read
from feedline.steps.audio.decode import _Featured
from feedline.steps.binary.npy import Npy


def outcome(dataset):
    """The bits of each record, and then any error."""
    found = []
    try:
        for row in dataset.iterate(epoch=0):
            arrays = {name: np.asarray(value) for name, value in row.items()}
            found.append(
                {name: (a.dtype, a.shape, plain(a) if a.dtype.hasobject else a.tobytes()) for name, a in arrays.items()}
            )
    except fl.DataError as error:
        return found, str(error)
    return found, None


def contents(items):
    return fl.from_arrays({"x": items})


def wav(draw, frames, rate=16000, channels=1, width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes(draw.bytes(frames * channels * width))
    return file.getvalue()


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [fl.Spectrogram(400, 160)],
        lambda: [fl.LogMel(16000, 400, 160, 40)],
        lambda: [fl.LogMel(16000, 400, 160, 40), fl.Transpose((1, 0))],
        lambda: [fl.MFCC(16000, 400, 160, 40)],
        lambda: [fl.MFCC(16000, 400, 160, 40, convention="kaldi")],
        lambda: [fl.FixLength(2000), fl.LogMel(16000, 400, 160, 40, convention="whisper"), fl.Transpose((1, 0))],
    ],
)
def test_audio_fused_with_its_features(monkeypatch, steps):
    draw = np.random.default_rng(0)
    forms = [(900,), (0,), (3, 8000), (4000, 44100, 2), (1500, 16000, 3, 3), (700, 22050, 1, 1), (401,)]
    clips = [wav(draw, *form) for form in forms] * 2
    dataset = contents([*clips, clips[0][:30], clips[0]]).map(fl.Audio(sample_rate=16000), "x")
    for step in steps():
        dataset = dataset.map(step, "x")
    assert isinstance(optimize(dataset._node, ["x"]).call.function, _Featured)
    fused = outcome(dataset)
    monkeypatch.setattr(fl.Audio, "_fused", lambda *_: None)
    assert outcome(dataset) == fused and len(fused[0]) == len(clips) and fused[1]


@pytest.mark.parametrize("kind", ["one", "joined", "streamed"])
def test_only_rows_that_stay_in_their_cache_take_no_memory(tmp_path, kind):
    cached = fl.from_arrays({"x": np.zeros((4, 96, 96, 3), np.uint8)}).cache(tmp_path)
    dataset = {"one": cached.shuffle(), "joined": fl.concat([cached, cached]), "streamed": cached.shuffle(window=2)}[
        kind
    ]
    dataset = dataset.map(fl.CenterCrop(8), "x").map(fl.Normalize(0, 1), "x")
    assert optimize(dataset._node, ["x"])._reads_in_place == (kind == "one")


def npy(shape, descr="<f4", size=24, fortran=False):
    header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode() + b"\n"
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(range(size))


@pytest.mark.parametrize("schema", [None, "x: float32[?, 3]", "x: float64[2, 3]"])
@pytest.mark.parametrize(
    "other",
    [
        npy((2, 3)),
        npy((3, 2)),
        npy((2, 3), ">f4"),
        npy((2, 3), "<i4"),
        npy((2, 3), fortran=True),
        npy((2, 3), size=23),
        npy((-2, -3)),
        npy((True, 3), size=12),
        npy((0, 3), size=0),
        npy((2, 3))[:20],
    ],
    ids=range(10),
)
def test_npy_files_with_one_header(monkeypatch, other, schema):
    dataset = contents([npy((2, 3))] + [other] * 30).map(fl.Npy(), "x", schema=schema)
    datasets = dataset, dataset.skip(1).batch(8, pad=0)
    fast = list(map(outcome, datasets))
    monkeypatch.setattr(Npy, "_plain_form", lambda *_: (None, 0))
    assert list(map(outcome, datasets)) == fast


@pytest.mark.parametrize("count", ["uint8", "int8", ">uint16", "int32", "uint64", "int64"])
@pytest.mark.parametrize(
    "rest", ["a: int16[n, 2]; z: uint8", "a: bytes[n]", "a: uint8[n, 2, n]", "g: {m: uint8; a: uint8[m, n]}[2]"]
)
def test_layouts_with_plain_sizes(monkeypatch, count, rest):
    draw, layout = np.random.default_rng(0), fl.Layout(f"n: {count}; {rest}", allow_extra=True, compression="none")
    width = np.dtype(count.lstrip(">")).itemsize
    sizes = [n.to_bytes(width, "big" if ">" in count else "little") for n in (0, 1, 3, 100, 256**width - 1)]
    records = [size + draw.integers(0, 3, length, np.uint8).tobytes() for size in sizes for length in (0, 5, 40)]

    def outcomes():
        found = []
        for record in records:
            try:
                found.append(repr(plain(layout(record))))
            except fl.DataError as error:
                found.append(str(error))
        return found

    fast = outcomes()
    monkeypatch.setattr(read, "_measure_plain", lambda *_: None)
    assert outcomes() == fast


def test_a_layouts_cache_is_found_again_after_the_layout_has_been_used():
    fields = "w: int32; g: {a: int16}[w]; x: float32[w]"
    Path("0.bin").write_bytes(fl.Layout(fields).encode({"g.a": [1, 2], "x": [1.0, 2.0]}))

    def files_after_caching(dataset):
        assert len(list(dataset.cache("cache"))) == 1
        return {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*") if path.is_file()}

    used, fresh = (fl.from_files("*.bin").map(fl.Layout(fields), "path") for _ in range(2))
    first = files_after_caching(used)
    assert first and files_after_caching(used) == files_after_caching(fresh) == first
