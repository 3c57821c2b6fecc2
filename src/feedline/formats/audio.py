"""Audio files to float32 samples: PCM and float WAV natively, the rest through libsndfile, or else through PyAV."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Jagged, Strings
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, brief, how_to_add, require, warn
from feedline.core.limits import DECODED_VALUES
from feedline.formats.containers import CUT_SHORT, Stream, container_of, damaged, files_in, mp3_streams

# FFmpeg is told which to use. Left to choose, it would also take playlists and scripts, and open what they name.
_DEMUXERS = {
    "AAC": "aac",
    "AC-3": "ac3",
    "AMR": "amr",
    "CAF": "caf",
    "FLAC": "flac",
    "MP3": "mp3",
    "MP4": "mov",
    "NIST": "nistsphere",
    "OGG": "ogg",
    "WavPack": "wv",
    "WebM": "matroska",
    "WMA": "asf",
}

# As in native/wav.h.
_DECODED, _OTHER_FORMAT, _INCONSISTENT, _CUT_IN_HEADER, _CUT_IN_DATA, _UNFINISHED, _JOINED, _SURPLUS = range(8)

_FRAMES_AT_ONCE = 1 << 20
_UNKNOWN_LENGTH = 2**62
_PIPED_AIFF_SIZES = range(0x7EFF0000, 0x7F010000)  # SoX states about this much when it cannot go back to the header.

_Piece = tuple[Array, int]  # Samples by channels, and their rate.


def _decode_frames(content: bytes, container: str) -> Iterator[tuple[Array, int]]:
    """Each frame's `float32[samples, channels]`, with its rate."""
    av: Any = None
    with contextlib.suppress(ModuleNotFoundError):
        av = require("av", "av")
    if av is None:  # A bad record, not a fault of the machine: the file may only be damaged.
        fact = f"soundfile cannot read all of this {container} file, and PyAV (the extra av) is not installed"
        raise DataError(fact, remedy=how_to_add("av"))
    try:
        no_other_files = {"protocol_whitelist": "none"}
        with av.open(
            io.BytesIO(content), "r", _DEMUXERS[container], container_options=no_other_files, metadata_errors="replace"
        ) as file:
            yield from _frames(file, container)
    except (av.FFmpegError, OverflowError, ValueError) as error:  # The last two are from a seek to nowhere.
        reason = getattr(error, "strerror", None) or error
        raise damaged(container, str(reason)) from None


def _frames(file: Any, container: str) -> Iterator[tuple[Array, int]]:
    if not file.streams.audio:
        raise DataError(f"the {container} file has no audio track")
    if len(file.streams.audio) > 1:
        warn("A file has several audio tracks, and only the first is read. Save any other as a file of its own.")
    track, total = file.streams.audio[0], 0
    if track.codec_context is None:
        raise DataError(f"PyAV has no decoder for the audio in this {container} file")
    if container != "MP3":  # Its encoders often get the checksum wrong, and a stream may begin with any frame.
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    for packet in file.demux(track):
        if packet.is_corrupt and container != "CAF":  # Without a length, its last packet is always short.
            raise damaged(container)
        for frame in packet.decode():
            if container == "FLAC" and frame.pts != total:  # Its frames are numbered, and a bad one is passed over.
                raise damaged(container)
            total += frame.samples
            yield _samples(frame), frame.sample_rate
    if not total or total < _least_samples(track, container):
        raise damaged(container)


def _least_samples(track: Any, container: str) -> float:
    """The other containers state a guess, or their framing has been checked."""
    stated = float((track.duration or 0) * track.time_base * track.rate)
    if container == "WMA":  # Its length is rough.
        return 0.9 * stated - float(track.rate)
    return stated if container in ("FLAC", "NIST", "WavPack") else 0


def _samples(frame: Any) -> Array:
    """Scaled as libsndfile does."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples: Array = values.astype(np.float32, order="C")
    if values.dtype.kind != "f":
        samples -= 128 * (values.dtype.kind == "u")
        samples /= 2 ** (8 * values.itemsize - 1)
    return samples


class Clips(NamedTuple):
    samples: Jagged  # [frames], or [frames, channels]
    rates: Array


def decode_audio(files: Strings, mono: bool) -> Clips:
    values, infos = _native.decode_wavs(*files.spans, mono)
    status, rates, channels, frames, declared = infos.reshape(-1, 5).T
    native = status == _DECODED
    shapes = np.column_stack([frames * native] if mono else [frames * native, channels])
    samples = Jagged(values, shapes)
    if native.all():
        return Clips(samples, rates)
    clips = samples.rows()
    for row in np.flatnonzero(~native).tolist():
        try:
            _check_wav(status[row], frames[row], declared[row])
            clips[row], rates[row] = _joined(_pieces(bytes(files.view(row)), status[row] == _JOINED), mono)
        except DataError as error:
            raise error._in_row(row) from None
    return Clips(Jagged.of_arrays(clips, values.dtype, shapes.shape[1]), rates)


def _check_wav(status: int, present: int, declared: int) -> None:
    if status == _CUT_IN_HEADER:
        raise DataError("the WAV file is cut short: it ends before its samples begin", remedy=CUT_SHORT)
    if status == _CUT_IN_DATA:
        fact = f"the WAV file is cut short: expected {declared:,} bytes of samples, found {present:,}"
        raise DataError(fact, remedy=CUT_SHORT)
    if status == _UNFINISHED:
        fact = "the WAV header says that there are no samples, yet bytes follow it"
        raise DataError(fact, remedy="Its writer was probably never closed. Repair or record it again.")
    if status == _INCONSISTENT:
        warn("A WAV header's frame size disagrees with its sample size. soundfile's reading is used, and may be noise.")
    if status == _SURPLUS:
        warn(
            "A WAV file goes on after the samples that its header states, and the rest is not read. "
            "If its writer was never closed, repair the header, as with sox --ignore-length."
        )


def _joined(pieces: Iterator[_Piece], mono: bool) -> _Piece:
    parts: list[Array] = []
    rates: list[int] = []
    total = 0
    for samples, rate in pieces:
        DECODED_VALUES.check(total := total + samples.size, "the audio has")
        parts.append(_mix_down(samples) if mono else samples)
        rates.append(rate)
        if rate != rates[0] or parts[-1].shape[1:] != parts[0].shape[1:]:
            change = f"from {rates[0]:,} to {rate:,} Hz" if rate != rates[0] else "its number of channels"
            remedy = "It is probably several files joined end to end. Keep them apart, or convert them first."
            raise DataError(f"the audio changes {change} on the way", remedy=remedy)
    return parts[0] if len(parts) == 1 else np.concatenate(parts), rates[0]


def _pieces(content: bytes, is_joined_wav: bool) -> Iterator[_Piece]:
    container = container_of(content)
    if container == "MP3" and (streams := mp3_streams(content)):
        yield from _mp3_pieces(content, streams)
        return
    for file in [content] if container == "WAV" and not is_joined_wav else files_in(content, container):
        if is_joined_wav:
            samples, rates = decode_audio(Strings.of([file]), False)
            yield samples.rows()[0], int(rates[0])
        else:
            yield from _file_pieces(file, container)


def _mp3_pieces(content: bytes, streams: list[Stream]) -> Iterator[_Piece]:
    """libsndfile's values are kept wherever it gets to the end. PyAV's differ in their last bits."""
    import soundfile

    for stream in streams:
        try:
            with soundfile.SoundFile(io.BytesIO(content[stream.start : stream.end])) as file:
                samples = _read_all(file) if stream.stated or file.frames >= stream.samples else None
                if samples is not None and len(samples) >= (file.frames if stream.stated else stream.samples):
                    yield samples, file.samplerate
                    continue
                if stream.stated:
                    raise damaged("MP3")
        except soundfile.LibsndfileError:
            pass
        yield from _decode_frames(content[stream.first_frame : stream.end], "MP3")


def _file_pieces(content: bytes, container: str | None) -> Iterator[_Piece]:
    import soundfile

    file = None
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            if file.format == "WAV" and file.subtype == "MPEG_LAYER_III" and (streams := mp3_streams(content)):
                yield from _mp3_pieces(content, streams)
                return
            if file.format != "FLAC" or file.frames < _UNKNOWN_LENGTH:
                samples = _read_all(file)
                if _is_cut_short(file, content, len(samples)):
                    raise damaged(file.format)
                yield samples, file.samplerate
                return
    except soundfile.LibsndfileError as error:
        if file is not None or container not in _DEMUXERS:
            found = f"it starts with {brief(content[:12])}" if content else "it is empty"
            raise DataError(f"cannot decode it as audio ({error.error_string.rstrip('.')}); {found}") from None
    yield from _decode_frames(content, container or "FLAC")


def _read_all(file: Any) -> Array:
    """In parts, because a damaged header may claim any length."""
    parts: list[Array] = []
    at_once, total = _FRAMES_AT_ONCE * 16 // max(file.channels, 16), 0
    # MP3 is read whole: soundfile seeks between reads, which disturbs that decoder.
    at_once = min(file.frames + 1, DECODED_VALUES.value // file.channels + 1 if file.format == "MP3" else at_once)
    if file.subtype.startswith("MPEG"):
        file.seek(0)  # As soundfile.read does; that decoder's rounding depends on it.
    while not parts or len(parts[-1]) == at_once:
        parts.append(file.read(at_once, "float32", always_2d=True))
        total += parts[-1].size
        DECODED_VALUES.check(max(total, file.frames * file.channels * (file.frames < _UNKNOWN_LENGTH)), "the audio has")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _is_cut_short(file: Any, content: bytes, frames: int) -> bool:
    """libsndfile reads what there is without complaint, so each container needs its own evidence."""
    if file.format in ("OGG", "CAF"):  # Their framing has been checked.
        return False
    if file.format == "MP3":  # Only a Xing or Info tag makes the stated length exact.
        tag = rb"\xff[\xe0-\xff].{11,36}(Xing|Info)\0\0\0"
        return bool(frames < file.frames and re.search(tag, content, re.DOTALL))
    if file.format == "NIST":
        stated = re.search(rb"sample_count -i (\d{1,18})", content[:1024])
        return stated is not None and frames < int(stated[1])
    if file.format == "FLAC":
        return bool(frames < file.frames)
    corrected = re.findall(r"(?:SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", file.extra_info)
    return frames < file.frames < _UNKNOWN_LENGTH or any(
        int(stated) > int(found) and int(stated) not in _PIPED_AIFF_SIZES for stated, found in corrected
    )


def _mix_down(samples: Array) -> Array:
    """Adds the channels in the native kernel's order, so that a WAV and a FLAC of one sound give the same bits."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    total = samples[:, 0].copy()
    for channel in samples.T[1:]:
        total += channel
    total /= samples.shape[1]
    return total
