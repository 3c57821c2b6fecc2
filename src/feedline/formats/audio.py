"""Audio files to float32 samples: PCM and float WAV natively, everything else through soundfile."""

from __future__ import annotations

import io
import re
import zlib
from typing import Any, NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Jagged, Strings
from feedline.core.dtypes import Array
from feedline.core.errors import RowError, brief, warn
from feedline.core.limits import DECODED_VALUES

# As in native/wav.h.
_DECODED, _OTHER_FORMAT, _INCONSISTENT, _CUT_IN_HEADER, _CUT_IN_DATA, _UNFINISHED = range(6)

_CUT_SHORT = "Copy or record the file again."
_FRAMES_AT_ONCE = 1 << 20
_UNKNOWN_LENGTH = 2**62
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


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
            clips[row], rates[row] = _decode_other(bytes(files.view(row)), mono)
        except RowError as error:
            raise error.moved(row) from None
    return Clips(Jagged.of_arrays(clips, values.dtype, shapes.shape[1]), rates)


def _check_wav(status: int, present: int, declared: int) -> None:
    if status == _CUT_IN_HEADER:
        raise RowError(0, "the WAV file is cut short: it ends before its samples begin", remedy=_CUT_SHORT)
    if status == _CUT_IN_DATA:
        fact = f"the WAV file is cut short: expected {declared:,} bytes of samples, found {present:,}"
        raise RowError(0, fact, remedy=_CUT_SHORT)
    if status == _UNFINISHED:
        fact = "the WAV header says that there are no samples, yet bytes follow it"
        raise RowError(0, fact, remedy="Its writer was probably never closed. Repair or record it again.")
    if status == _INCONSISTENT:
        warn("A WAV header's frame size disagrees with its sample size. soundfile's reading is used, and may be noise.")


def _decode_other(content: bytes, mono: bool) -> tuple[Array, int]:
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            samples = _read_all(file)
            if _is_cut_short(file, content, len(samples)):
                raise RowError(0, f"the {file.format} file is cut short or damaged", remedy=_CUT_SHORT)
            return _mix_down(samples) if mono else samples, file.samplerate
    except soundfile.LibsndfileError as error:
        found = f"it starts with {brief(content[:12])}" if content else "it is empty"
        raise RowError(0, f"cannot decode it as audio ({error.error_string.rstrip('.')}); {found}") from None


def _read_all(file: Any) -> Array:
    """In parts, because a damaged header may claim any length."""
    parts: list[Array] = []
    at_once, total = _FRAMES_AT_ONCE * 16 // max(file.channels, 16), 0
    # MP3 is read whole: soundfile seeks between reads, which disturbs that decoder.
    at_once = min(file.frames + 1, DECODED_VALUES.value // file.channels + 1 if file.format == "MP3" else at_once)
    if file.seekable():
        file.seek(0)  # As soundfile.read does; the MP3 decoder's rounding depends on it.
    while not parts or len(parts[-1]) == at_once:
        parts.append(file.read(at_once, "float32", always_2d=True))
        total += parts[-1].size
        if max(total, file.frames * file.channels * (file.frames < _UNKNOWN_LENGTH)) > DECODED_VALUES.value:
            raise DECODED_VALUES.passed("the audio has")._in_row(0)
    return np.concatenate(parts)


def _is_cut_short(file: Any, content: bytes, frames: int) -> bool:
    """libsndfile reads what there is without complaint, so each container needs its own evidence."""
    if file.format == "OGG":
        return not _ogg_is_whole(content)
    if file.format == "MP3":  # Only a Xing or Info tag makes the stated length exact.
        return bool(
            frames < file.frames and re.search(rb"\xff[\xe0-\xff].{11,36}(Xing|Info)\0\0\0", content, re.DOTALL)
        )
    if file.format == "NIST":
        stated = re.search(rb"sample_count -i (\d{1,18})", content[:1024])
        return stated is not None and frames < int(stated[1])
    if file.format == "CAF":
        return not _caf_is_whole(content)
    corrected = re.findall(r"(?:SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", file.extra_info)
    return frames < file.frames < _UNKNOWN_LENGTH or any(int(stated) > int(found) for stated, found in corrected)


def _ogg_is_whole(content: bytes) -> bool:
    """The decoder skips a page whose checksum is wrong, and goes on as if nothing were missing."""
    at, ended = 0, False
    expected: dict[bytes, int] = {}  # The next page number of each stream.
    while content[at : at + 4] == b"OggS" and at + 27 <= len(content):
        segments = content[at + 26]
        page = content[at : at + 27 + segments + sum(content[at + 27 : at + 27 + segments])]
        stream, number = page[14:18], int.from_bytes(page[18:22], "little")
        if _ogg_checksum(page[:22] + bytes(4) + page[26:]) != page[22:26] or expected.get(stream, number) != number:
            return False
        at, ended, expected[stream] = at + len(page), bool(page[5] & 4), number + 1
    return ended


def _ogg_checksum(page: bytes) -> bytes:
    """zlib's CRC-32 with the bits in the other order, and without its inversions."""
    crc = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED)


def _caf_is_whole(content: bytes) -> bool:
    at = 8
    while at + 12 <= len(content):
        size = int.from_bytes(content[at + 4 : at + 12], "big", signed=True)
        at = len(content) if size < 0 else at + 12 + size  # A size of -1 runs to the end.
    return at <= len(content)


def _mix_down(samples: Array) -> Array:
    """Adds the channels in the native kernel's order, so that a WAV and a FLAC of one sound give the same bits."""
    total = samples[:, 0].copy()
    for channel in samples.T[1:]:
        total += channel
    total /= samples.shape[1]
    return total
