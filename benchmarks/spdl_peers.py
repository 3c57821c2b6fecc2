"""SPDL's threads, with its own decoders where it has some. Each job is a whole batch, which is its quickest way."""

from pathlib import Path

import numpy as np

from benchmarks import audio, flow, frames, photos, speech, video
from benchmarks.contestants import CORES, Loader, contestant, files, groups


def piped(work, items):
    from spdl.pipeline import PipelineBuilder

    def batches():
        stages = PipelineBuilder().add_source(items).pipe(work, concurrency=CORES).add_sink(2 * CORES)
        with (pipeline := stages.build(num_threads=CORES)).auto_stop():
            yield from pipeline

    return batches


def stacked(load, items, size):
    return piped(lambda some: np.stack(list(map(load, some))), groups(items, size))


def with_ffmpeg():
    import spdl.io
    import spdl.io.utils

    try:
        spdl.io.utils.get_ffmpeg_versions()
    except RuntimeError:
        raise ModuleNotFoundError(name="FFmpeg") from None
    return spdl.io


contestant("SPDL", *flow.BATCH)(lambda folder: Loader(stacked(flow.read_flow, files(folder), flow.BATCH[folder.name])))
contestant("SPDL", "frames")(lambda folder: Loader(stacked(frames.read_frame, files(folder, "*/*"), frames.BATCH)))


@contestant("SPDL", "audio")
def _(folder):
    import spdl.io

    def load(path):
        samples = spdl.io.to_numpy(spdl.io.load_wav(Path(path).read_bytes()))
        return audio.log_mel_of(samples[:, 0] * np.float32(2**-15))

    rows = groups(audio.manifest(folder), audio.BATCH)
    return Loader(piped(lambda some: audio.pad([load(path) for path, _ in some]), rows))


@contestant("SPDL", "audio_resampled")
def _(folder):
    io = with_ffmpeg()
    filters = io.get_audio_filter_desc(sample_rate=16_000, num_channels=1)

    def load(path):
        return audio.log_mel_of(io.to_numpy(io.load_audio(path, filter_desc=filters)).reshape(-1))

    rows = groups(audio.manifest(folder), audio.BATCH)
    return Loader(piped(lambda some: audio.pad([load(path) for path, _ in some]), rows), total=None)  # Another filter.


@contestant("SPDL + transformers", "speech")
def _(folder):
    from transformers import WhisperFeatureExtractor

    io, extract = with_ffmpeg(), WhisperFeatureExtractor()

    def load(row):
        return extract(io.to_numpy(io.load_audio(row[0])).reshape(-1), sampling_rate=16_000).input_features[0]

    return Loader(stacked(load, audio.manifest(folder), speech.BATCH))


@contestant("SPDL", "photos")
def _(folder):
    io, random = with_ffmpeg(), np.random.default_rng()

    def load(path):
        packets = io.demux_image(path)
        left, top, right, bottom = photos.random_box(packets.width, packets.height)
        crop, scale = f"crop={right - left}:{bottom - top}:{left}:{top}", f"scale={photos.SIDE}:{photos.SIDE}"
        filters = f"{crop},{scale}:flags=bilinear,{'hflip,' * random.integers(2)}format=rgb24"
        return io.decode_packets(packets, filter_desc=filters)

    def batch(paths):
        return io.to_numpy(io.convert_frames(list(map(load, paths))))

    return Loader(piped(batch, groups(files(folder, "*/*"), photos.BATCH)), len, None)


@contestant("SPDL", "video")
def _(folder):
    io, span = with_ffmpeg(), (video.FRAMES - 1) * video.STRIDE + 1

    def load(path):
        packets = io.demux_video(path)
        first = (len(packets) - span) // 2
        chosen = io.sample_decode_video(packets, list(range(first, first + span, video.STRIDE)))
        return io.to_numpy(io.convert_frames(chosen))

    return Loader(stacked(load, files(folder), video.BATCH), total=None)  # Its FFmpeg may round colours otherwise.


@contestant("SPDL", "tar_small")
def _(folder):
    import spdl.io

    def shard(path):
        members = {"npy": [], "cls": []}
        for name, content in spdl.io.iter_tarfile(Path(path).read_bytes()):
            members[name[-3:]].append(content)
        arrays, labels = list(map(spdl.io.load_npy, members["npy"])), np.array(list(map(int, members["cls"])))
        return [(np.stack(arrays[at : at + 256]), labels[at : at + 256]) for at in range(0, len(arrays), 256)]

    shards = piped(shard, files(folder))
    return Loader(lambda: (batch for batches in shards() for batch in batches), lambda batch: len(batch[1]))
