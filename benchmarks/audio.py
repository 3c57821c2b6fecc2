"""A manifest, WAV files, log-mel features (window 400, hop 160, FFT 512, 64 bands from 20 Hz), padded batches."""

import csv
import functools

import numpy as np

from benchmarks.contestants import (
    CORES,
    Loader,
    contestant,
    feedline_contestants,
    groups,
    in_threads,
    tf_contestant,
    torch_batches,
    total,
)

BATCH = 32


def mel_matrix(fft):
    def mel(hz):
        return 1127 * np.log1p(hz / 700)

    edges, bins = np.linspace(mel(20), mel(8000), 66), mel(np.linspace(0, 8000, fft // 2 + 1))[:, None]
    rise, fall = (bins - edges[:-2]) / np.diff(edges)[:-1], (edges[2:] - bins) / np.diff(edges)[1:]
    return np.maximum(0, np.minimum(rise, fall)).astype("f4")


MEL, MEL_400, HANN = mel_matrix(512), mel_matrix(400), np.hanning(401)[:-1].astype("f4")


@feedline_contestants("audio", "audio_44k", "audio_fft400", "audio_resampled")
def _(folder):
    import feedline as fl

    fft = 400 if folder.name == "audio_fft400" else 512
    dataset = (
        fl.from_csv(folder / "manifest.csv")
        .map(fl.Audio(sample_rate=16_000), "path", into="wave")
        .map(fl.LogMel(sample_rate=16_000, window=400, hop=160, bands=64, fmin=20, fft=fft), "wave", into="mel")
        .select("mel", "label")
        .batch(BATCH, pad=0)
    )
    return dataset, lambda batch: len(batch["label"]), lambda batch: total(batch["mel"])


def manifest(folder):
    with open(folder / "manifest.csv") as file:
        return [(str(folder / row["path"]), int(row["label"])) for row in csv.DictReader(file)]


@functools.cache
def low_pass():
    import scipy.signal

    return scipy.signal.firwin(20 * 441 + 1, 1 / 441, window=("kaiser", 5.0)).astype("f4")


def log_mel(path):
    import scipy.signal
    import soundfile

    wave, rate = soundfile.read(path, dtype="float32")
    if rate != 16000:  # TensorFlow has no op for this.
        wave = scipy.signal.resample_poly((wave[:, 0] + wave[:, 1]) / 2, 160, 441, window=low_pass())
    return log_mel_of(wave)


def log_mel_of(wave):
    import scipy.fft

    spectrum = scipy.fft.rfft(np.lib.stride_tricks.sliding_window_view(wave, 400)[::160] * HANN, 512)
    return np.log((spectrum.real**2 + spectrum.imag**2) @ MEL + np.float32(1e-6))


def pad(arrays):
    out = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), "f4")
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)] = array
    return out


def tf_audio(folder, load):
    import tensorflow as tf

    rows = tf.data.experimental.CsvDataset(str(folder / "manifest.csv"), [tf.string, tf.int32], header=True)
    clips = rows.map(lambda path, label: (load(f"{folder}/" + path), label), tf.data.AUTOTUNE)
    return clips.padded_batch(BATCH, ([None, 64], [])), lambda batch: len(batch[1]), lambda batch: total(batch[0])


@tf_contestant("tf.data", "audio", "audio_fft400")
def _(folder):
    import tensorflow as tf

    fft, mel = (400, MEL_400) if folder.name == "audio_fft400" else (512, MEL)

    def load(path):
        spectrum = tf.signal.stft(tf.audio.decode_wav(tf.io.read_file(path), 1).audio[:, 0], 400, 160, fft)
        return tf.math.log((tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2) @ mel + 1e-6)

    return tf_audio(folder, load)


@tf_contestant("tf.data + numpy_function", "audio", "audio_44k")
def _(folder):
    import tensorflow as tf

    return tf_audio(folder, lambda path: tf.numpy_function(lambda p: log_mel(p.decode()), [path], tf.float32))


@contestant("threads + NumPy", "audio")
def _(folder):
    return Loader(in_threads(lambda rows: pad([log_mel(path) for path, _ in rows]), groups(manifest(folder), BATCH)))


@contestant("threads + soxr + NumPy", "audio_resampled")
def _(folder):
    import soundfile
    import soxr

    def load(path):
        left, right = soundfile.read(path, dtype="int16")[0].T
        return log_mel_of(soxr.resample(np.add(left, right, dtype="f4") / 65536, 44_100, 16_000))

    batches = in_threads(lambda rows: pad([load(path) for path, _ in rows]), groups(manifest(folder), BATCH))
    return Loader(batches, total=None)  # Unchecked: its filter is another.


@contestant("torch DataLoader", "audio")
def _(folder):
    import soundfile
    import torch

    mel, hann = torch.from_numpy(MEL), torch.from_numpy(HANN)

    def load(row):
        wave = torch.from_numpy(soundfile.read(row[0], dtype="float32")[0])
        spectrum = torch.fft.rfft(wave.unfold(0, 400, 160) * hann, 512)
        return torch.log((spectrum.real**2 + spectrum.imag**2) @ mel + 1e-6)

    return Loader(
        torch_batches(load, manifest(folder), BATCH, lambda mels: torch.nn.utils.rnn.pad_sequence(mels, True))
    )


@contestant("DALI (CPU)", "audio", "audio_resampled")
def _(folder):
    from nvidia.dali import fn, pipeline_def, types

    paths, labels = map(list, zip(*manifest(folder), strict=True))

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def pipeline():
        data, label = fn.readers.file(files=paths, labels=labels)
        rate = {"sample_rate": 16_000} if folder.name == "audio_resampled" else {}
        wave, _ = fn.decoders.audio(data, dtype=types.FLOAT, downmix=True, **rate)
        power = fn.spectrogram(wave, nfft=512, window_length=400, window_step=160, center_windows=False, layout="tf")
        mel = fn.mel_filter_bank(power, sample_rate=16000, nfilter=64, freq_low=20, mel_formula="htk", normalize=False)
        return fn.pad(fn.to_decibels(mel, reference=1.0), axes=[0]), label

    built = pipeline()
    # Unchecked: it gives decibels, and its passes do not end with the data.
    return Loader(lambda: (built.run()[1] for _ in range(len(paths) // BATCH)), total=None)
