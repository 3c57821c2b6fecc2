"""feedline verify"""

import numpy as np
import typer

from feedline.cli.data import options
from feedline.cli.data.checks import with_checked_files, with_checked_members
from feedline.cli.data.kinds import kind_read_by
from feedline.cli.data.opening import Opened, open_data
from feedline.cli.data.printing import say, say_json
from feedline.cli.data.widening import widened
from feedline.core.chunk import holes_in
from feedline.core.errors import DataError, Report, plural
from feedline.dataset import Dataset
from feedline.engine.iterator import ChunkIterator
from feedline.engine.op import tolerant
from feedline.storage.shards import gaps_in_sets


def verify(
    paths: options.Paths,
    schema: options.Schema = None,
    layout: options.Layout = None,
    select: options.Select = None,
    option: options.Options = None,
    as_json: options.Json = False,
    storage_options: options.StorageOptions = None,
) -> None:
    """Check every record, and every file that one names, and list all the faults."""
    with options.storage(storage_options):
        faults, remedies, records = dict[str, DataError](), set[str](), 0

        def report(fault: DataError) -> None:
            if str(fault) not in faults and not as_json:
                say(str(fault).splitlines()[0])
                if fault.remedy and fault.remedy not in remedies:  # Once, under the first fault that it is for.
                    remedies.add(fault.remedy)
                    say(f"  {fault.remedy}")
            faults[str(fault)] = fault

        try:
            records = _check(widened(open_data(options.Request(paths, schema, layout, select, option, report))), report)
        except DataError as fault:
            report(fault)
        if as_json:
            parts = ("place", "field", "fact", "remedy")
            say_json(
                {"records": records, "faults": [{p: getattr(fault, p) for p in parts} for fault in faults.values()]}
            )
        else:
            say(f"{plural(records, 'record')}, {plural(len(faults), 'fault')}.")
        raise typer.Exit(1 if faults else 0)


def _check(opened: Opened, report: Report) -> int:
    dataset = opened.records
    names, patterns = opened.found.names, opened.found.patterns
    for pattern in ["*"] if len(names) > 1 and patterns == names else patterns:  # A shell has expanded it.
        for message in gaps_in_sets(pattern, names):
            report(DataError(message))
    if not opened.path_columns and not opened.is_table:
        return _run(with_checked_members(dataset, opened), report)
    decoders, count = dict(opened.decoders()), 0
    for name in dataset.schema:  # One at a time, so that a row's first fault does not hide its others.
        column = dataset.select(name)
        if kind_read_by(decoders.get(name)) == "arrays":  # Its files must also be like each other.
            column = column.map(decoders[name], name)
        elif name in opened.path_columns:
            column = with_checked_files(column, opened, name)
        count = _run(with_checked_members(column, opened), report)
    return count


def _run(dataset: Dataset, report: Report) -> int:
    count = 0
    with ChunkIterator(tolerant(dataset._node), dataset.schema, 0, None).shown("Verifying") as chunks:
        for chunk in chunks:
            count += len(chunk)
            for row in np.flatnonzero(holes_in(chunk)):
                report(chunk.origins.all_faults()[row])
    return count
