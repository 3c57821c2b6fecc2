"""Tells what a file holds, from its first bytes; or if those say nothing, from its name."""

from __future__ import annotations

import contextlib
import re
from typing import Literal

import numpy as np

from feedline.core import _native
from feedline.core.errors import DataError
from feedline.storage.compression import compression_of, deflate_wrapper_of, inflate
from feedline.storage.files import File

Kind = Literal["tfrecord", "parquet", "audio", "images", "arrays", "frames", "jsonl", "csv", "binary"]

PACKED_ENDINGS = ("gz", "zz", "zlib", "bz2", "xz", "zst", "zip")
_HEAD = 4096
_BY_CONTENT: dict[Kind, bytes] = {
    "parquet": rb"PAR1",
    "audio": rb"(RIFF|RIFX|RF64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|NIST_1A|FORM....AIF|caff|\.snd|riff\x2e\x91"
    rb"|....ftypM4[AB] |#!AMR|wvpk",
    "images": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|P[1-6]\s+[\d#]",
    "arrays": rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}\.npy",
    "frames": rb"\x80[\x02-\x05].{0,12}pandas|ccopy_?reg\n|cpandas|ARROW1|FEA1",
}
_BY_NAME: dict[Kind, str] = {
    "tfrecord": r"tfrec(ords?)?(-\d+-of-\d+)?",
    "parquet": "parquet",
    "audio": "wav|flac|ogg|opus|mp3|aiff?|sph|m4[ab]|aac|webm|mka|oga|wma|amr|ac3|wv",
    "images": "jpe?g|png|webp|bmp|gif|tiff?",
    "arrays": "np[yz]",
    "frames": "pkl|pickle|feather",
    "jsonl": "jsonl|ndjson",
    "csv": "[ct]sv",
}


def kind_of(file: File) -> Kind:
    head = head_of(file)
    if len(_native.find_headers(np.frombuffer(head[:12], np.uint8))):
        return "tfrecord"
    is_table = _is_text(head) and kind_by_name(file.name) == "csv"  # Its header may begin with "caffeine".
    if not is_table and (kind := kind_by_content(head)):
        return kind
    if re.match(rb'\s*(\[\s*)?\{\s*["}]', head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")):
        return "jsonl"
    if named := kind_by_name(file.name):
        return named
    if len(_native.find_headers(np.frombuffer(head, np.uint8))):  # Its first length is damaged.
        return "tfrecord"
    return "csv" if _is_text(head) else "binary"


def kind_by_content(head: bytes) -> Kind | None:
    return next((kind for kind, pattern in _BY_CONTENT.items() if re.match(pattern, head, re.DOTALL)), None)


def kind_by_name(name: str) -> Kind | None:
    packed = "|".join(PACKED_ENDINGS)
    found = (kind for kind, ending in _BY_NAME.items() if re.search(rf"(?i)\.({ending})(\.({packed}))?$", name))
    return next(found, None)


def head_of(file: File) -> bytes:
    """After inflating, if that works."""
    with file.open() as opened:
        head = opened.read(_HEAD)
        if compression := compression_of(head) or deflate_wrapper_of(head):
            opened.seek(0)
            with contextlib.suppress(DataError):
                return next(inflate(opened, compression), b"")[:_HEAD]
    return head


def _is_text(head: bytes) -> bool:
    is_wide = head[:2] in (b"\xff\xfe", b"\xfe\xff") or re.fullmatch(rb"\0?([\t-~]\0){8,}.?", head[:64], re.DOTALL)
    return bool(head) and bool(is_wide or not re.search(rb"[\0-\x06]", head))
