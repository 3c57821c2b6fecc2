"""Files of records that all have one length."""

from __future__ import annotations

from collections.abc import Iterable, Set

import numpy as np

from feedline.core.chunk import Chunk, Origins, attempt
from feedline.core.columns import Column, Strings, concatenate, offsets_of
from feedline.core.dtypes import Array
from feedline.core.errors import DataError, Report, plural, whole_number
from feedline.core.schema import Schema
from feedline.formats.tfrecord import RECORD
from feedline.sources.base import RECORD_BITS, Source
from feedline.storage.compression import SIGNATURE_SIZE, compression_of, decompressed
from feedline.storage.files import File, PathLike, describe_files
from feedline.storage.ranges import range_reader
from feedline.storage.shards import find_shards
from feedline.storage.store import for_each_path


class FixedRecordSource(Source):
    """Gives the column `record`. Compressed files are inflated into memory, so that they too can be read anywhere."""

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        size: int,
        header: int,
        footer: int,
        inflates: bool,
        report: Report | None,
    ) -> None:
        names = find_shards(paths)
        self.label, self.schema = f"from_records({describe_files(names)})", Schema({RECORD: "bytes"})
        self.files = for_each_path(File.at, names)
        self._size, self._header = whole_number(size, "The size of a record", 1), whole_number(header, "header_bytes")
        self._footer = whole_number(footer, "footer_bytes")
        contents = for_each_path(_inflated, self.files) if inflates else []
        self._inflated = {number: data for number, data in enumerate(contents) if data is not None}
        sizes = [len(self._inflated[n]) if n in self._inflated else file.size for n, file in enumerate(self.files)]
        self._firsts = offsets_of(
            np.array([self._count(*pair, report) for pair in zip(self.files, sizes, strict=True)])
        )
        self._reader = range_reader(self.files)

    def _count(self, file: File, size: int, report: Report | None) -> int:
        count, spare = divmod(size - self._header - self._footer, self._size)
        if count < 0 or spare:
            around = (
                f" besides a header of {self._header:,} and a footer of {self._footer:,}"
                if self._header or self._footer
                else ""
            )
            fact = f"expected a multiple of {plural(self._size, 'byte')}{around}, found {size:,} in all"
            remedy = "The file is cut short, or the layout, header_bytes= or footer_bytes= is wrong."
            if report is None:
                raise DataError(fact, place=file.name, remedy=remedy)
            report(DataError(fact, place=file.name, remedy=remedy))
        return max(count, 0)

    @property
    def has_compressed_files(self) -> bool:
        return bool(self._inflated)

    def counts(self) -> list[int]:
        return list(np.diff(self._firsts).tolist())

    def identity(self) -> tuple[int, int, int]:
        return self._size, self._header, self._footer

    def length(self) -> int:
        return int(self._firsts[-1])

    def place(self, record_id: int, offset: int) -> str:
        number, record = divmod(record_id, 1 << RECORD_BITS)
        return f"{self.files[number].name}, record {record} (byte {offset})"

    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        numbers = np.searchsorted(self._firsts, rows, "right") - 1
        records = rows - self._firsts[numbers]
        origins = Origins.of(
            self.place, (numbers << RECORD_BITS) + records, self._header + records * self._size, epochs
        )
        return attempt(
            Chunk({}, origins),
            lambda chunk: {RECORD: self._load(numbers[: len(chunk)], chunk.origins.offsets)} if wanted else {},
        )

    def _load(self, numbers: Array, offsets: Array) -> Column:
        in_memory = np.isin(numbers, list(self._inflated))
        sizes = np.where(in_memory, 0, self._size)
        parts, order = list[Column](), [np.flatnonzero(~in_memory)]
        on_disk = self._reader.read(numbers, offsets, sizes)
        if not in_memory.any():
            return on_disk
        parts.append(on_disk.take(order[0]))
        for number in np.unique(numbers[in_memory]).tolist():
            order.append(rows := np.flatnonzero(numbers == number))
            parts.append(Strings(self._inflated[number], offsets[rows], offsets[rows] + self._size))
        return concatenate(parts).take(np.argsort(np.concatenate(order)))


def _inflated(file: File) -> Array | None:
    with file.open() as opened:
        if compression_of(opened.read(SIGNATURE_SIZE)) is None:
            return None
    try:
        return np.frombuffer(decompressed(file.read()), np.uint8)
    except DataError as error:
        raise DataError(error.fact, place=file.name, remedy=error.remedy) from None
