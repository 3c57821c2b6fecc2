"""TFRecord files."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Set

from feedline.core.chunk import Chunk, attempt, join_chunks
from feedline.core.columns import Column, Strings, as_strings
from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError, warn
from feedline.core.schema import Schema, SchemaLike, with_default
from feedline.formats.example.decode import check_storable, decode_examples, only
from feedline.formats.example.features import Others, UnexpectedFeature, parse_features
from feedline.formats.example.infer import infer_schema
from feedline.formats.example.note import read_note
from feedline.formats.tfrecord import verify
from feedline.sources.base import Source, Task, Tasks
from feedline.sources.tfrecord_files import RECORD, RecordFiles
from feedline.sources.tfrecord_schema import covering, find_schema, reconcile
from feedline.storage.files import PathLike, find_files


class TFRecordSource(Source):
    scannable = True

    def __init__(self, paths: PathLike | Iterable[PathLike], schema: SchemaLike | None, raw: bool) -> None:
        if raw and schema is not None:
            raise PlanError(
                "raw=True gives the records unparsed, so it takes no schema. Parse them with map(Example(...))."
            )
        declared = None if schema is None else Schema(schema)
        names = find_files(paths)
        _warn_of_mixed_shards(names)
        self._files, self._raw, self._declared = RecordFiles(names), raw, declared is not None
        self.label = f"from_tfrecord({names[0]!r}{f' and {len(names) - 1:,} more' if len(names) > 1 else ''})"
        self.indexed = not any(self._files.compressions)
        if declared is not None:
            check_storable(declared)
            self.schema = reconcile(declared, self._files)
        else:
            self.schema = Schema({RECORD: "bytes"}) if raw else find_schema(self._files)

    def length(self) -> int:
        return self._files.length()

    def read(self, rows: Array, epochs: Array, wanted: Set[str]) -> Chunk:
        return self._decoded([self._files.read(rows, epochs)], only(self.schema, wanted))

    def scan(self, epoch: int, wanted: Set[str], next_size: Callable[[], int], multiple: int) -> Tasks:
        schema = only(self.schema, wanted)
        with contextlib.closing(self._files.scan(epoch, next_size, multiple)) as groups:
            for parts in groups:
                yield Task(sum(map(len, parts)), functools.partial(self._decoded, parts, schema))

    def _decoded(self, parts: list[Chunk], schema: Schema) -> Chunk:
        def decode(chunk: Chunk) -> dict[str, Column]:
            payloads = as_strings(chunk.columns[RECORD], False)
            verify(payloads)
            return chunk.columns if self._raw else self._parse(payloads, schema)

        return join_chunks([attempt(part, decode) for part in parts])

    def _parse(self, payloads: Strings, schema: Schema) -> dict[str, Column]:
        # A user who named no columns expects all of them, so one that the sample missed must not vanish.
        expects_all = not self._declared and len(schema) == len(self.schema)
        try:
            columns, notes = decode_examples(payloads, schema, Others.STOP if expects_all else Others.IGNORE)
        except RowError as error:
            if not self._declared:
                self._explain(error, payloads.slice(error.row, error.row + 1))
            raise
        for row, note in notes:
            try:
                self._check_note(read_note(note), schema)
            except RowError as error:
                raise error.moved(row) from None
        return columns

    def _explain(self, error: RowError, record: Strings) -> None:
        """Adds the schema that would have read this record too."""
        with contextlib.suppress(RowError):
            notes = parse_features(record, [], Others.IGNORE).notes
            found = (notes and read_note(notes[0][1])) or infer_schema(record)
            if isinstance(error, UnexpectedFeature):
                error.field = next((name for name in found if name not in self.schema), None)
            error.remedy = self._paste(found)

    def _paste(self, found: Schema) -> str:
        # A feature that the sample lacks needs a default, or it would be taken for a misspelling.
        types = covering(self.schema, found).items()
        wider = Schema({name: kind if name in self.schema else with_default(kind) for name, kind in types})
        return f"The schema comes from a sample of the records. To read this one too, pass schema={str(wider)!r}."

    def _check_note(self, embedded: Schema | None, schema: Schema) -> None:
        """A file outside the sample may give the same lists another shape, dtype or sample rate."""
        if embedded is None or self._declared:
            return
        shared = Schema({name: kind for name, kind in embedded.items() if name in schema})
        for name, kind in covering(schema, shared).items():
            if name in shared and kind != schema[name]:
                fact = f"expected {schema[name]}, as in the other files, found {shared[name]}"
                raise RowError(0, fact, field=name, remedy=self._paste(embedded))


def _warn_of_mixed_shards(names: list[str]) -> None:
    totals: dict[tuple[str, str], str] = {}
    for found in filter(None, (re.fullmatch(r"(.*)-\d+-of-(\d+)(.*)", name) for name in names)):
        if totals.setdefault((found[1], found[3]), found[2]) != found[2]:
            warn(f"{found[0]} is from another set of shards than the files before it, so records may come twice.")
            return
