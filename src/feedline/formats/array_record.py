"""Knows ArrayRecord files, which their own library reads."""

from __future__ import annotations

from feedline.core.errors import DataError
from feedline.storage.files import File

SIGNATURE = bytes.fromhex("83af70d10d884a3f")  # Of Riegeli, the container that they are written in.


def refuse_array_record(file: File) -> None:
    with file.open() as opened:
        if opened.read(len(SIGNATURE)) != SIGNATURE:
            return
    recipe = 'from_sequence(ArrayRecordDataSource(paths), "record").map(Example(schema), "record")'
    remedy = f"Read it with the array-record package: {recipe}."
    raise DataError("expected TFRecords, found ArrayRecord or another Riegeli file", place=file.name, remedy=remedy)
