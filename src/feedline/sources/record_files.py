"""The unparsed records of a set of files, such as TFRecords or tar shards, in order or by position."""

from __future__ import annotations

import contextlib
import copy
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from feedline.core import _native
from feedline.core.chunk import Chunk, Origins, attempt, empty_chunk
from feedline.core.columns import Column, Strings, locate
from feedline.core.display import progress
from feedline.core.dtypes import Array, object_array
from feedline.core.errors import DataError, RowError
from feedline.engine.sizing import NextSize
from feedline.engine.source import RECORD_BITS
from feedline.formats.blocks import BLOCK_BYTES, RECORD, Arena, Block, BlockReader
from feedline.formats.index import Damage, record_bounds
from feedline.sources.record_index import RecordIndex, Stretch
from feedline.storage.compression import Compression
from feedline.storage.files import File
from feedline.storage.store import for_each_path

_Files = TypeVar("_Files", bound="RecordFiles")

_MOST_REMEMBERED = 1 << 24  # Records, in an index that nobody asked for.
_FULL = 0.95  # Of a block, which leaves room to read a little more than is expected.

_indexing = threading.Lock()


class Group(NamedTuple):
    """Blocks with the numbers of their files; the failure after them; and the next file, if it is compressed."""

    blocks: list[tuple[int, Block]]
    rows: int
    error: DataError | None
    reader: BlockReader | None = None
    following: BlockReader | None = None

    def work_ahead(self) -> None:
        """One file can only be inflated on one thread, so the others would idle. They start on the next."""
        if self.reader and self.following:
            self.following.work_ahead(self.reader)


class RecordFiles(ABC):
    """
    Attributes:
        index_magic: Names the format of its index, and whatever else decides where records start.
        framing: How many bytes lie before each record's payload, and how many after it.
    """

    index_magic: bytes
    framing = 0, 0

    def __init__(self, paths: Sequence[str]) -> None:
        self.files = for_each_path(File.at, paths)
        self.compressions = for_each_path(self.compression_in, self.files)
        self._are_local_and_bare = not any(self.compressions) and not any(file.remote for file in self.files)
        self._built: RecordIndex | None = None
        self.is_salvaging = False

    @abstractmethod
    def compression_in(self, file: File) -> Compression | None: ...

    @abstractmethod
    def reader(self, number: int) -> BlockReader: ...

    @abstractmethod
    def place(self, record_id: int, offset: int) -> str: ...

    def salvaging(self: _Files) -> _Files:
        other = copy.copy(self)
        other.is_salvaging = True
        return other

    @property
    def index(self) -> RecordIndex:
        if self._built is None:
            with _indexing:
                self._built = self._built or self._indexed()
        return self._built

    def _indexed(self) -> RecordIndex:
        numbers = {file: number for number, file in enumerate(self.files)}
        with progress("Indexing", sum(file.size for file in self.files)) as advance:
            return RecordIndex(
                self.files, for_each_path(lambda file: self.bounds(numbers[file], advance), self.files, 4)
            )

    def bounds(self, number: int, advance: Callable[[int], None] = lambda _: None) -> tuple[Array, Damage]:
        return record_bounds(self.files[number], self.index_magic, lambda: self.reader(number), advance)

    def read(self, rows: Array, epochs: Array) -> Chunk:
        index = self.index
        numbers, within = locate(index.firsts, rows)
        offsets = index.bounds.take(at := rows + numbers)
        sizes = index.bounds[1:].take(at) - offsets

        def load(chunk: Chunk) -> dict[str, Column]:
            framed = index.reader.read(numbers[: len(chunk)], offsets[: len(chunk)], sizes[: len(chunk)])
            return {RECORD: Strings(framed.data, framed.starts + self.framing[0], framed.ends - self.framing[1])}

        ids = (numbers << RECORD_BITS) + within
        chunk = Chunk({}, Origins.of(self.place, ids, offsets, epochs))
        for row in range(len(rows) if index.is_damaged else 0):
            if fault := index.damage[numbers[row]].get(offsets[row]):
                return attempt(chunk.slice(0, row).with_error(fault), load)
        return attempt(chunk, load)

    def chunk_of(self, blocks: Sequence[tuple[int, Block]], epoch: int) -> Chunk:
        """Of blocks that lie in one memory, each with the number of its file."""
        own = [block for _, block in blocks]
        payloads, starts = own[0].payloads, [block.payloads.starts for block in own]
        if len(own) > 1:
            ends, places = [block.payloads.ends for block in own], [block.at for block in own]
            spans = _native.join_shifted(starts, places), _native.join_shifted(ends, places)
            payloads = Strings(cast(Array, own[0].memory), *spans)
        offsets = _native.join_shifted(starts, [block.shift for block in own])
        origins = self._origins([(number, block.first_record, len(block)) for number, block in blocks], offsets, epoch)
        origins = replace(origins, faults=object_array([own[0].fault])) if own[0].fault else origins
        return Chunk({RECORD: payloads}, origins, peak=sum(block.nbytes for block in own))

    def _origins(self, runs: Sequence[tuple[int, int, int]], offsets: Array, epoch: int) -> Origins:
        """Each run is a file's number, that of a record in it, and how many follow from there."""
        ids = _native.runs(*np.array([((number << RECORD_BITS) + first, count) for number, first, count in runs]).T)
        return Origins.of(self.place, ids, offsets, _native.same_epoch(epoch, len(ids)))

    @property
    def can_skip_the_scan(self) -> bool:
        """A scan is serial. With an index at hand, each worker can read its own records."""
        return self._built is not None and self._are_plain

    @property
    def _are_plain(self) -> bool:
        """Shuffled parts ask once for each file, so this must not look at them all."""
        return self._are_local_and_bare and not self.is_salvaging

    def read_stretches(self, stretches: Sequence[Stretch], epoch: int) -> Chunk:
        """As a scan would give them, also if a file has changed."""
        try:
            payloads = self.index.read(stretches, self.framing)
        except RowError as fault:
            before = self.read_stretches(stretches[: fault.row], epoch) if fault.row else empty_chunk()
            return before.with_error(before.error or self._why_unreadable(stretches[fault.row], fault))
        offsets = _native.join_shifted([each.bounds[:-1] for each in stretches], [0] * len(stretches))
        origins = self._origins([(each.number, each.first_record, each.rows) for each in stretches], offsets, epoch)
        return Chunk({RECORD: payloads}, origins, peak=len(payloads.data))

    def _why_unreadable(self, stretch: Stretch, fault: RowError) -> DataError:
        """If the file is gone or has changed, that is said of the file, and not of a record."""
        record_id = (stretch.number << RECORD_BITS) + stretch.first_record
        try:
            with self.files[stretch.number].reading():
                return fault.at(self.place(record_id, int(stretch.bounds[0])))
        except DataError as error:
            return error

    def chunks_of(self, group: Group, epoch: int) -> list[Chunk]:
        """Just one, unless there is damage or the records were larger than expected."""
        runs = itertools.groupby(group.blocks, lambda pair: id(pair[1] if pair[1].fault else pair[1].memory))
        chunks = [self.chunk_of(list(run), epoch) for _, run in runs]
        return [*chunks, empty_chunk(group.error)] if group.error else chunks

    def scan(self, numbers: Sequence[int], next_size: NextSize, multiple: int) -> Generator[Group, None, None]:
        """Groups of records, as `ColumnSource.scan` describes them. A scan of all files leaves an index in memory."""
        is_whole = self._are_plain and len(numbers) == len(self.files) == len(set(numbers))
        offsets, room = [list[Array]() for _ in self.files] if is_whole else [], _MOST_REMEMBERED
        with contextlib.closing(self._groups(numbers, next_size, multiple)) as groups:
            for group in groups:
                room -= group.rows
                offsets = [] if group.error or room < 0 else offsets
                for number, block in group.blocks if offsets else ():
                    offsets[number].append(block.offsets)
                yield group
        if offsets:
            found = [(np.concatenate([*offsets.pop(), [file.size]]), Damage()) for file in reversed(self.files)]
            self._built = self._built or RecordIndex(self.files, found[::-1])

    def _groups(self, numbers: Sequence[int], next_size: NextSize, multiple: int) -> Generator[Group, None, None]:
        blocks, error, arena = list[tuple[int, Block]](), None, Arena()
        is_compressed = any(self.compressions[number] for number in numbers)
        later = sum(self.files[number].size for number in numbers)  # The bytes in files that are not yet open.

        def begin(bytes_left: int) -> int:
            fitting = max(int(_FULL * BLOCK_BYTES / arena.typical) // multiple, 1) * multiple
            count = min(next_size(None if is_compressed else int(bytes_left / arena.typical)), fitting)
            arena.renew(int(min(count * arena.typical, BLOCK_BYTES) * 1.125) + 8192)
            return count

        needed, rows, size = begin(later), 0, 0
        try:
            with contextlib.closing(self._readers(numbers)) as readers:
                for number, reader, following in readers:
                    reader.arena, later = arena, later - self.files[number].size
                    while block := reader.read(needed):
                        blocks.append((number, block))
                        needed, rows, size = needed - len(block), rows + len(block), size + block.nbytes
                        if size >= _FULL * BLOCK_BYTES:
                            needed %= multiple  # The records are larger than expected.
                        if needed == 0:
                            yield Group(blocks, rows, None, reader, following)
                            arena.typical = max(size / rows, 1)
                            blocks, needed, rows, size = [], begin(later + reader.bytes_left), 0, 0
        except DataError as fault:
            error = fault
        if blocks or error:
            yield Group(blocks, rows, error)

    def _readers(self, numbers: Sequence[int]) -> Generator[tuple[int, BlockReader, BlockReader | None], None, None]:
        """Each file's, and the next one's too if that is worth starting early."""
        following: BlockReader | None = None
        try:
            for number, after in itertools.zip_longest(numbers, numbers[1:]):
                reader, following = following or self.reader(number), None
                with reader:
                    if after is not None and self.compressions[after]:
                        with contextlib.suppress(DataError):  # Opening it in its turn will say so.
                            following = self.reader(after)
                    yield number, reader, following
        finally:
            if following:
                following.close()
