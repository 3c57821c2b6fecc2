"""feedline convert"""

import functools
import operator
from typing import Annotated, Literal

import typer

from feedline.api.dataset import Dataset
from feedline.api.sources import from_tfrecord
from feedline.api.writing import write_and_count
from feedline.cli.data import options
from feedline.cli.data.opening import Opened, open_data, widened
from feedline.cli.data.printing import say, say_error, say_json
from feedline.core.errors import DataError, PlanError, plural
from feedline.formats.kinds import kind_by_name
from feedline.formats.tables.parquet_writer import write_parquet
from feedline.sources.tfrecord import TFRecordSource
from feedline.steps.content import Content
from feedline.storage.files import describe_files
from feedline.storage.listing import exists
from feedline.storage.shards import other_shards, shard_paths

Files = Literal["embed", "decode", "name"]


def convert(
    paths: options.Paths,
    output: Annotated[str, typer.Argument(help="A name that ends in .parquet; or any other, for TFRecords.")],
    shards: Annotated[int, typer.Option(min=1, help="How many TFRecord files.")] = 1,
    compression: Annotated[str | None, typer.Option(help="gzip, zlib or none. By default, as the name says.")] = None,
    files: Annotated[Files | None, typer.Option(help="What to store of the files that records name.")] = None,
    skip_errors: Annotated[bool, typer.Option("--skip-errors", help="Leave out bad records, and list them.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")] = False,
    schema: options.Schema = None,
    layout: options.Layout = None,
    option: options.Options = None,
    as_json: options.Json = False,
) -> None:
    """Write data as TFRecord shards or as Parquet."""
    is_parquet = _check_output(output, shards, compression, overwrite)
    opened, skipped = open_data(paths, schema, layout, option), list[str]()
    source = opened.sources[0]
    form = source.form if isinstance(source, TFRecordSource) and not source.is_declared else "ours"
    # Others' records are copied as they are. Ours are written anew, so that each shard gets the schema.
    is_raw = form != "ours" and not is_parquet
    dataset = from_tfrecord(opened.found.names, raw=True) if is_raw else _stored(widened(opened), files)

    def report(fault: DataError) -> None:
        skipped.append(str(fault).splitlines()[0])
        say_error(skipped[-1], "Skipped ")

    dataset = dataset.skip_errors(report=report) if skip_errors else dataset
    if is_parquet:
        with dataset._pass(dataset.schema).shown("Writing") as chunks:
            written, count = [output], write_parquet(output, chunks, dataset.schema)
    else:
        written, count = write_and_count(output, dataset, None, shards, compression, is_raw)
    if as_json:
        return say_json({"records": count, "files": written, "skipped": skipped})
    losses = f" Skipped {len(skipped):,}." if skipped else ""
    return say(f"Wrote {plural(count, 'record')} to {describe_files(written)}.{losses}")


def _check_output(output: str, shards: int, compression: str | None, overwrite: bool) -> bool:
    """Whether it is Parquet."""
    kind = kind_by_name(output)
    if kind not in (None, "tfrecord", "parquet"):
        raise PlanError(
            f"The last path is the output, which is TFRecord or Parquet, but {output!r} is named like {kind}."
        )
    if kind == "parquet" and (shards > 1 or compression):
        raise PlanError("--shards and --compression are for TFRecords.")
    names = shard_paths(output, shards)
    if (taken := next(filter(exists, names), None)) and not overwrite:
        raise PlanError(f"{taken} exists. To replace it, pass --overwrite.")
    if others := other_shards(output, names):
        raise PlanError(
            f"{others[0]} is of another set of shards, and would be read with the new ones. Remove that set."
        )
    return kind == "parquet"


def _stored(opened: Opened, files: Files | None) -> Dataset:
    files = files or ("decode" if opened.layout else "embed")
    dataset = opened.decoded().records if files == "decode" else opened.records
    for column in opened.path_columns if files == "embed" else ():
        if f"{column}_bytes" in dataset.schema:
            raise PlanError(
                f"The files would go into {column + '_bytes'!r}, but that column exists. Pass --files name."
            )
        dataset = dataset.map(Content(), column, into=f"{column}_bytes")
    if classes := dataset.classes:
        dataset = dataset.map(functools.partial(operator.getitem, classes), "label", into="class", schema="text")
    return dataset
