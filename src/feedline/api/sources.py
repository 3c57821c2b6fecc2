"""The functions that start a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from feedline.api.dataset import Dataset
from feedline.core.schema import SchemaLike
from feedline.plan.nodes import Read
from feedline.sources.arrays import arrays_source
from feedline.sources.csv import csv_source
from feedline.sources.paths import PathColumns
from feedline.sources.tfrecord import TFRecordSource
from feedline.storage.files import PathLike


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
) -> Dataset:
    """The rows of a delimited text file. Whatever is left at None is found from the file.

    Args:
        names: The columns' names. The first row is then data, unless `header` is True.
        schema: Types and defaults for some or all columns; the others are inferred.
        paths: The columns that name files. By default, those named like path, file or filename.
        root: Where relative paths start. By default, the manifest's folder.
        header: Whether the first row names the columns.
        delimiter: One character.
        quotes: Whether double quotes enclose cells, or are ordinary text.
        decimal: The decimal mark, "." or ",".
        skip_lines: Lines to pass over at the top.
    """
    source = csv_source(
        path,
        names,
        schema,
        paths=paths,
        root=root,
        header=header,
        delimiter=delimiter,
        quotes=quotes,
        decimal=decimal,
        encoding=encoding,
        skip_lines=skip_lines,
    )
    return Dataset(Read(source))


def from_arrays(
    data: Any, schema: SchemaLike | None = None, *, paths: PathColumns = None, root: PathLike | None = None
) -> Dataset:
    """The rows of a dict of arrays or lists, a DataFrame or an Arrow table. Arrays are not copied.

    `schema`, `paths` and `root` are as in `from_csv`; without `root`, paths are left as they are.
    """
    return Dataset(Read(arrays_source(data, schema, paths, root)))


def from_tfrecord(
    path: PathLike | Iterable[PathLike], schema: SchemaLike | None = None, *, raw: bool = False
) -> Dataset:
    """The Examples or SequenceExamples in a file, a glob, or a list of either. Compression is found by content.

    Args:
        schema: The features to read. By default, what feedline wrote into the files, or what a sample shows.
        raw: Gives each payload unparsed, as the column `record`.
    """
    return Dataset(Read(TFRecordSource(path, schema, raw)))
