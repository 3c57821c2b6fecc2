"""The functions that start a dataset. A path may be a URI, which fsspec opens with `storage_options`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from feedline.api.dataset import Dataset
from feedline.api.habits import with_remedies
from feedline.core.errors import PlanError, Report, check_report
from feedline.core.schema import Schema, SchemaLike
from feedline.formats.layout.fields import fixed_size
from feedline.formats.tables.options import CsvOptions
from feedline.formats.tfrecord import RECORD
from feedline.plan.nodes import Read
from feedline.sources.arrays import arrays_source
from feedline.sources.csv import csv_source
from feedline.sources.fixed_records import FixedRecordSource
from feedline.sources.folders import files_source, folders_source
from feedline.sources.generator import GeneratorSource
from feedline.sources.jsonl import jsonl_source
from feedline.sources.parquet import ParquetSource
from feedline.sources.paths import PathColumns
from feedline.sources.tfrecord import TFRecordSource
from feedline.steps.layout import Layout
from feedline.storage.files import PathLike
from feedline.storage.store import StorageOptions, Store


@with_remedies
def from_csv(
    path: PathLike,
    names: Sequence[str] | None = None,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    skip_footer: int | None = None,
    report: Report | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a delimited text file. Whatever is left at None is found from the file.

    Args:
        names: The columns' names. The first row is then data, unless `header` is True.
        schema: Types and defaults for some or all columns; the others are inferred.
        paths: The columns that name files. By default, those named like path, file or filename.
        root: Where relative paths start. By default, the manifest's folder.
        header: Whether the first row names the columns.
        delimiter: One character. A space also stands for runs of spaces.
        quotes: Whether double quotes enclose cells, or are ordinary text.
        decimal: The decimal mark, "." or ",".
        skip_lines: Lines to pass over at the top.
        skip_footer: Lines to pass over at the end, such as totals.
        report: Gets the error of each line that is no row, which is then left out. By default, it is raised.
    """
    check_report(report)
    with Store.of(storage_options).in_use():
        options = CsvOptions(
            names, Schema(schema or ""), header, delimiter, quotes, decimal, encoding, skip_lines, skip_footer
        )
        return Dataset(Read(csv_source(path, options, paths, root, report)))


@with_remedies
def from_arrays(
    data: Any,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a dict of arrays or lists, a DataFrame or an Arrow table. Arrays are not copied.

    `schema`, `paths` and `root` are as in `from_csv`; without `root`, paths are left as they are.
    """
    with Store.of(storage_options).in_use():
        return Dataset(Read(arrays_source(data, schema, paths, root)))


@with_remedies
def from_tfrecord(
    path: PathLike | Iterable[PathLike],
    schema: SchemaLike | None = None,
    *,
    raw: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The Examples or SequenceExamples in a file, folder or glob, or a list of those. Compression is found by content.

    Args:
        schema: The features to read. By default, what feedline wrote into the files, or what a sample shows.
        raw: Gives each payload unparsed, as the column `record`.
    """
    with Store.of(storage_options).in_use():
        return Dataset(Read(TFRecordSource(path, schema, raw)))


@with_remedies
def from_jsonl(
    path: PathLike,
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    encoding: str | None = None,
    report: Report | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The objects of a JSON Lines file, or of one JSON array. Nested keys become columns like `speaker.age`.

    The arguments are as in `from_csv`.
    """
    check_report(report)
    with Store.of(storage_options).in_use():
        return Dataset(Read(jsonl_source(path, schema, paths, root, encoding, report)))


@with_remedies
def from_parquet(
    path: PathLike | Iterable[PathLike],
    schema: SchemaLike | None = None,
    *,
    paths: PathColumns = None,
    root: PathLike | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The rows of a Parquet file, a folder, a glob, or a list of those. The options are as in `from_csv`."""
    with Store.of(storage_options).in_use():
        return Dataset(Read(ParquetSource(path, schema, paths, root)))


@with_remedies
def from_files(path: PathLike | Iterable[PathLike], *, storage_options: StorageOptions = None) -> Dataset:
    """The column `path`, with the files that match a glob, sorted. `**` matches folders at any depth."""
    with Store.of(storage_options).in_use():
        return Dataset(Read(files_source(path)))


@with_remedies
def from_folders(
    root: PathLike,
    pattern: str | Sequence[str] = "*",
    *,
    classes: Sequence[str] | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The columns `path` and `label`, from a folder that holds one folder for each class.

    Args:
        pattern: Which names of files to take, at any depth and in any letter case.
        classes: The folders' names, in the order of their numbers. By default, those found, sorted.
    """
    with Store.of(storage_options).in_use():
        return Dataset(Read(folders_source(root, pattern, classes)))


@with_remedies
def from_records(
    path: PathLike | Iterable[PathLike],
    layout: Layout | str | int,
    *,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    report: Report | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Records of one length, lying back to back in a file, a glob, or a list of either.

    Args:
        layout: The fields of one record; or its size, to get its bytes as the column `record`.
        header_bytes: How many to pass over at the start of each file.
        footer_bytes: Likewise at the end.
        report: Gets the error of each uncompressed file that is cut short, whose whole records are then read.
    """
    check_report(report)
    with Store.of(storage_options).in_use():
        if not isinstance(layout, Layout | str):
            return Dataset(Read(FixedRecordSource(path, layout, header_bytes, footer_bytes, True, report)))
        given = Layout(layout) if isinstance(layout, str) else layout
        step = replace(given, compression="none")  # It is the files that may be compressed, not their records.
        if (size := fixed_size(step._fields)) is None:
            raise PlanError(
                "from_records needs a layout of fixed size. Otherwise, map a Layout with a group over from_files."
            )
        records = Dataset(
            Read(FixedRecordSource(path, size, header_bytes, footer_bytes, given.compression == "auto", report))
        )
        return records.map(step, RECORD).select(*step.schema)


@with_remedies
def from_generator(
    function: Callable[..., Iterable[Mapping[str, Any]]],
    schema: SchemaLike | None = None,
    *,
    storage_options: StorageOptions = None,
) -> Dataset:
    """The dicts that `function()` yields, as a stream. It is called for each epoch, with `epoch=` if it takes that.

    Without a schema it is also called now, for the dtypes and ranks of its first record.
    """
    return Dataset(Read(GeneratorSource(function, schema), store=Store.of(storage_options)))
