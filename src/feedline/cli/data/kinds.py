"""What kind of data a file holds, told by its first bytes or else by its name."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

import feedline
from feedline.core import _native
from feedline.core.errors import DataError
from feedline.core.public import FileKind, kinds_read_by
from feedline.formats import array_record
from feedline.storage.compression import compression_of, deflate_wrapper_of, inflate
from feedline.storage.files import File

Kind = str  # The name of a FileKind, or "binary".

PACKED_ENDINGS = ("gz", "zz", "zlib", "bz2", "xz", "zst", "zip")
_HEAD = 4096


@functools.cache
def readers() -> dict[Kind, tuple[FileKind, Callable[..., Any]]]:
    """The public sources and decoders that are `detected_as` a kind of file."""
    public = (getattr(feedline, name) for name in feedline.__all__)  # type: ignore[attr-defined]
    return {kind.name: (kind, each) for each in public for kind in kinds_read_by(each)}


# For each kind of file that is one record: its decoder, and a name for the result.
DECODERS = {name: (make, kind.column) for name, (kind, make) in readers().items() if kind.column}


def kind_of(file: File) -> Kind:
    head = head_of(file)
    if len(_native.find_headers(np.frombuffer(head[:12], np.uint8))):
        return "tfrecord"
    if head.startswith(array_record.SIGNATURE):
        return "tfrecord"  # from_tfrecord names it, and says what reads it.
    if len(head) >= 512 and not _native.find_tar_header(np.frombuffer(head[:512], np.uint8)):
        return "tar"  # It begins with a file's name, which may look like anything.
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


def kind_read_by(step: Any) -> Kind:
    return next((kind.name for kind in kinds_read_by(step)), "binary")


def kind_by_content(head: bytes) -> Kind | None:
    found = (name for name, (kind, _) in readers().items() if kind.content and re.match(kind.content, head, re.DOTALL))
    return next(found, None)


def kind_by_name(name: str) -> Kind | None:
    packed = "|".join(PACKED_ENDINGS)
    endings = {own: kind.endings for own, (kind, _) in readers().items() if kind.endings}
    return next((own for own in endings if re.search(rf"(?i)\.({endings[own]})(\.({packed}))?$", name)), None)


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
