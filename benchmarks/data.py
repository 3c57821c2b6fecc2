"""Writes the workloads' files: seeded, and with the reference tools, never with feedline."""

import base64
import io
import json
import tarfile

import numpy as np


def audio(out, rng, count=2000, rate=16000, channels=1):
    """2,000 mono 16-bit clips of 0.5 to 2 s at 16 kHz, and a `path,label` manifest."""
    import soundfile

    rows = ["path,label"]
    for i in range(count):
        t = np.arange(rng.integers(rate // 2, 2 * rate)) / rate
        wave = 0.4 * np.sin(2 * np.pi * rng.uniform(100, 4000) * t) + rng.normal(0, 0.05, t.size)
        soundfile.write(out / f"{i:05}.wav", np.column_stack([wave] * channels), rate, subtype="PCM_16")
        rows.append(f"{i:05}.wav,{i % 10}")
    (out / "manifest.csv").write_text("\n".join(rows) + "\n")


def _speech_like(rng, frames, channels=1):
    import scipy.signal

    return scipy.signal.lfilter([1], [1, -0.95], rng.normal(0, 0.005, (frames, channels)), 0)


def _clips(out, rng, count, seconds, rate, channels, suffix):
    import soundfile

    for i in range(count):
        wave = _speech_like(rng, int(rng.uniform(*seconds) * rate), channels)
        soundfile.write(out / f"{i:05}.{suffix}", wave, rate, subtype="PCM_16")
    (out / "manifest.csv").write_text("path,label\n" + "".join(f"{i:05}.{suffix},{i % 10}\n" for i in range(count)))


def speech(out, rng):
    """320 FLAC clips of 2 to 15 s at 16 kHz, like LibriSpeech's."""
    _clips(out, rng, 320, (2, 15), 16_000, 1, "flac")


def audio_resampled(out, rng):
    """640 stereo WAV clips of 1 to 4 s at 44.1 kHz, like UrbanSound8K's."""
    _clips(out, rng, 640, (1, 4), 44_100, 2, "wav")


def speech_augmented(out, rng):
    """320 segments of 2 to 15 s in eight FLAC recordings of ten minutes, and 16 WAV noises of 30 s."""
    import soundfile

    rows = ["path,start,end"]
    for i in range(8):
        soundfile.write(out / f"{i}.flac", _speech_like(rng, 600 * 16_000), 16_000)
        rows += [f"{i}.flac,{start},{start + rng.uniform(2, 15):.2f}" for start in range(0, 600, 15)]
    (out / "segments.csv").write_text("\n".join(rows) + "\n")
    for i in range(16):
        soundfile.write(out / f"noise{i:02}.wav", _speech_like(rng, 30 * 16_000), 16_000)


def _flow(out, rng, count, h, w):
    for i in range(count):
        body = rng.standard_normal((h, w, 2), np.float32)
        (out / f"{i:05}.bin").write_bytes(np.array([w, h], "<i4").tobytes() + body.tobytes())


def flow_small(out, rng):
    """10,000 files: int32 w, int32 h, float32[h, w, 2], 32 x 48."""
    _flow(out, rng, 10_000, 32, 48)


def flow_large(out, rng):
    """192 files of the same layout at 436 x 1024, the size of a Sintel frame."""
    _flow(out, rng, 192, 436, 1024)


def frames(out, rng):
    """400 xz-pickled 1400 x 16 DataFrames in two class folders."""
    import pandas as pd

    for i in range(400):
        folder = out / f"dir{i % 2 + 1}"
        folder.mkdir(exist_ok=True)
        values = rng.standard_normal((1400, 16)).cumsum(0).round(3)
        frame = pd.DataFrame(values, columns=[f"col{c + 1}" for c in range(16)])
        frame.to_pickle(folder / f"{i:04}.pkl.xz")


def request(out, rng):
    """One JSON predict request: 32 instances, each 1 s of float32 audio in base64."""
    clips = rng.uniform(-1, 1, (32, 16000)).astype("<f4")
    instances = [{"audio_bytes": {"b64": base64.b64encode(c.tobytes()).decode()}} for c in clips]
    (out / "request.json").write_text(json.dumps({"instances": instances}))


def _records(out, rows, count, compression=""):
    import tensorflow as tf

    def feature(values):
        if values.dtype.kind == "f":
            return tf.train.Feature(float_list=tf.train.FloatList(value=values))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    suffix = ".gz" if compression else ""
    for shard in range(4):
        with tf.io.TFRecordWriter(str(out / f"part-{shard}.tfrecord{suffix}"), compression) as writer:
            for _ in range(count // 4):
                features = tf.train.Features(feature={k: feature(v) for k, v in rows().items()})
                writer.write(tf.train.Example(features=features).SerializeToString())


def records_fixed(out, rng):
    """400,000 Examples: int64 label[5], int64 feature[6]."""
    _records(out, lambda: {"label": rng.integers(0, 2, 5), "feature": rng.integers(0, 1000, 6)}, 400_000)


def _tokens(rng):
    return {"tokens": rng.integers(0, 50_000, rng.integers(16, 512)), "label": rng.integers(0, 100, rng.integers(1, 6))}


def records_ragged(out, rng):
    """100,000 Examples: 16 to 511 token ids, 1 to 5 labels."""
    _records(out, lambda: _tokens(rng), 100_000)


def records_gzip(out, rng):
    """The ragged workload, gzip-compressed."""
    _records(out, lambda: _tokens(rng), 100_000, "GZIP")


def records_wide(out, rng):
    """100,000 click-log Examples: 13 float and 26 int64 scalars, and a label."""

    def row():
        dense, ids = rng.random((13, 1), np.float32), rng.integers(0, 1 << 24, (26, 1))
        columns = {f"dense_{i}": v for i, v in enumerate(dense)} | {f"id_{i}": v for i, v in enumerate(ids)}
        return columns | {"label": rng.integers(0, 2, 1)}

    _records(out, row, 100_000)


def _strings(out, rows, count):
    import tensorflow as tf

    for shard in range(4):
        with tf.io.TFRecordWriter(str(out / f"part-{shard}.tfrecord")) as writer:
            for _ in range(count // 4):
                feature = {name: {"bytes_list": {"value": values}} for name, values in rows().items()}
                writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())


def records_jpeg(out, rng):
    """1,000 Examples, each with a 500 x 375 JPEG of about 100 kB."""
    import PIL.Image

    def row():
        smooth = PIL.Image.fromarray(rng.integers(0, 200, (24, 32, 3), "u1")).resize((500, 375))
        PIL.Image.fromarray(smooth + rng.integers(0, 48, (375, 500, 3), "u1")).save(
            file := io.BytesIO(), "JPEG", quality=92
        )
        return {"image": [file.getvalue()]}

    _strings(out, row, 1000)


def records_text(out, rng):
    """100,000 Examples: a sentence of 5 to 60 words, and 1 to 5 tags."""
    words = [bytes(rng.integers(97, 123, rng.integers(2, 10), "u1")) for _ in range(5000)]

    def some(least, most):
        return [words[n] for n in rng.integers(0, 5000, rng.integers(least, most + 1))]

    _strings(out, lambda: {"text": [b" ".join(some(5, 60))], "tags": some(1, 5)}, 100_000)


def audio_44k(out, rng):
    """500 stereo clips of 0.5 to 2 s at 44.1 kHz."""
    audio(out, rng, 500, 44100, 2)


def audio_fft400(out, rng):
    audio(out, rng)


def _canvas(rng, side):
    """Noise whose spectrum falls as a photograph's does, with less detail in the colours."""
    import PIL.Image

    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)) + 1 / side
    planes = [np.fft.irfft2(np.fft.rfft2(rng.standard_normal((side, side))) / frequency**k) for k in (0.9, 1.3, 1.3)]
    levels = np.dstack(
        [128 + plane * (spread / plane.std()) for plane, spread in zip(planes, (50, 15, 15), strict=True)]
    )
    return PIL.Image.frombytes("YCbCr", (side, side), levels.clip(0, 255).astype("u1").tobytes()).convert("RGB")


def photos(out, rng):
    """1,280 JPEGs of ImageNet's usual sizes and 110 kB, in ten folders. Half have their colours at full size."""
    canvas = _canvas(rng, 1024)
    for i in range(1280):
        (width, height), (left, top) = [(500, 375), (500, 333), (375, 500)][i % 3], rng.integers(0, 524, 2)
        (folder := out / f"class{i % 10}").mkdir(exist_ok=True)
        photo = canvas.crop((left, top, left + width, top + height))
        photo.save(folder / f"{i:05}.jpg", quality=92, subsampling=i % 2 * 2)


def video(out, rng):
    """64 copies of ten seconds of H.264 at 340 x 256, like Kinetics', with the encoder's defaults."""
    import av

    canvas = np.asarray(_canvas(rng, 1024))
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        track = container.add_stream("libx264", 30, width=340, height=256)
        for i in range(300):
            pixels = canvas[i:, 2 * i :][:256, :340].copy()
            pixels[80:180, 100:220] = canvas[900 - 2 * i :, i:][:100, :120]
            container.mux(track.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(track.encode())
    for i in range(64):
        (out / f"{i:02}.mp4").write_bytes(file.getvalue())


def _documents(rng):
    import pyarrow as pa

    offsets = np.append(0, rng.lognormal(5.7, 0.8, 25_000).clip(8, 2048).astype("i4").cumsum()).astype("i4")
    return pa.table({"tokens": pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1], np.int32))})


def tokens(out, rng):
    """100,000 documents in four Parquet files, of log-normal lengths: 300 at the median, and 2,048 at most."""
    import pyarrow.parquet as pq

    for shard in range(4):
        pq.write_table(_documents(rng), out / f"part-{shard}.parquet", row_group_size=1000)


def huggingface(out, rng):
    """The documents of `tokens`, as `save_to_disk` writes them, in four files."""
    import datasets
    import pyarrow as pa

    table = pa.concat_tables(_documents(rng) for _ in range(4))
    datasets.Dataset(table, fingerprint="tokens").save_to_disk(out, num_shards=4)


def series(out, rng):
    """One Parquet table of 200,000 steps of 16 floats."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    steps = pa.FixedSizeListArray.from_arrays(rng.standard_normal(200_000 * 16, np.float32), 16)
    pq.write_table(pa.table({"x": steps}), out / "series.parquet")


def tar_small(out, rng):
    """40,000 samples in four tar shards: 512 float32 as `.npy`, and a `.cls` label."""
    for shard in range(4):
        with tarfile.open(out / f"part-{shard}.tar", "w") as archive:
            for i in range(shard, 40_000, 4):
                np.save(array := io.BytesIO(), rng.standard_normal(512, np.float32))
                for extension, content in {"npy": array.getvalue(), "cls": b"%d" % (i % 10)}.items():
                    member = tarfile.TarInfo(f"{i:06}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


WRITERS = {
    write.__name__: write
    for write in [
        audio,
        flow_small,
        flow_large,
        frames,
        request,
        records_fixed,
        records_ragged,
        records_gzip,
        records_wide,
        records_jpeg,
        records_text,
        audio_44k,
        audio_fft400,
        speech,
        audio_resampled,
        speech_augmented,
        photos,
        video,
        tokens,
        series,
        tar_small,
        huggingface,
    ]
}


def prepare(root, workload):
    done = root / f".{workload}.done"
    if workload in WRITERS and not done.exists():
        (root / workload).mkdir(parents=True, exist_ok=True)
        WRITERS[workload](root / workload, np.random.default_rng(0))
        done.touch()
