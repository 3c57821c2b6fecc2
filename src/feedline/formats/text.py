"""Text files, however they were saved."""

from __future__ import annotations

import codecs
import io

from feedline.core.errors import DataError, PlanError, warn
from feedline.storage.compression import compression_of, inflate
from feedline.storage.files import File

# UTF-32's marks begin like UTF-16's, so they come first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"\xd0\xcf\x11\xe0": "a spreadsheet", b"PAR1": "Parquet"}
LARGEST_INFLATED = 4 << 30


def read_text(file: File, encoding: str | None = None, *, quiet: bool = False) -> str:
    """The content, inflated if it is gzip, without a byte-order mark and with `\\n` ending each line."""
    content = file.read()
    if compression_of(content) == "gzip":
        content = _inflated(file, content)
    if content[:4] in _NOT_TEXT:
        raise DataError(f"expected text, found {_NOT_TEXT[content[:4]]}", place=file.name, remedy="Save it as text.")
    text = _decode(file, content, encoding or _evident_encoding(content), quiet).lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        raise DataError(
            "expected text, found a zero byte", place=f"{file.name}, line {line_at(text, text.index(chr(0)))}"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def line_at(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _inflated(file: File, content: bytes) -> bytes:
    out = io.BytesIO()
    try:
        for piece in inflate(io.BytesIO(content), "gzip"):
            if out.write(piece) and out.tell() > LARGEST_INFLATED:
                raise DataError("it inflates to more than 4 GiB")
    except DataError as error:
        raise DataError(error.fact, place=file.name) from None
    return out.getvalue()


def _evident_encoding(content: bytes) -> str | None:
    for mark, name in _MARKS.items():
        if content.startswith(mark):
            return name
    even, odd = content[0:400:2].count(0), content[1:400:2].count(0)
    if max(even, odd) > max(min(len(content), 400) // 8, 8 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decode(file: File, content: bytes, encoding: str | None, quiet: bool) -> str:
    try:
        return content.decode(encoding or "utf-8")
    except LookupError:
        raise PlanError(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        before = content[: error.start].decode(encoding or "utf-8", "replace")
    place = f"{file.name}, line {line_at(before, len(before))}"
    # A file with sound UTF-8 beyond ASCII is damaged or mixed; reading it as Windows-1252 would garble that part.
    if encoding or b"\0" in content or not content.decode("utf-8", "ignore").isascii():
        raise DataError(
            f"found bytes that are not {encoding or 'UTF-8'} text",
            place=place,
            remedy="Name the encoding with encoding=.",
        )
    text = _decode(file, content, "cp1252", quiet)
    if not quiet:
        warn(f"{place} is not UTF-8, so the file is read as Windows-1252. Pass encoding= to confirm or correct that.")
    return text
