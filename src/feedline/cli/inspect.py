"""feedline inspect"""

from typing import Annotated, Any

import typer

from feedline.cli.data import options
from feedline.cli.data.plot import plot as draw
from feedline.cli.data.printing import say, say_json, say_table
from feedline.cli.data.survey import survey
from feedline.core.errors import PlanError, plural
from feedline.core.optional import require
from feedline.formats import model_folder
from feedline.formats.signatures import read_signatures

_MOST_CLASSES = 10


def inspect(
    paths: options.Paths,
    schema: options.Schema = None,
    layout: options.Layout = None,
    select: options.Select = None,
    option: options.Options = None,
    sample: Annotated[int, typer.Option(min=0, help="How many of the files that records name to decode.")] = 1000,
    plot: Annotated[str | None, typer.Option(metavar="FILE.png", help="Draw lengths, classes and samples.")] = None,
    as_json: options.Json = False,
    storage_options: options.StorageOptions = None,
) -> None:
    """Tell what some data holds, and print the Python that reads it."""
    with options.storage(storage_options):
        if plot is not None:
            require("matplotlib", "plot")
            if not plot.lower().endswith((".png", ".svg", ".pdf")):
                raise PlanError(f"--plot takes a name that ends in .png, .svg or .pdf, not {plot!r}.")
        if len(paths) == 1 and model_folder.versions(paths[0]):
            if plot:
                raise PlanError("There is nothing to plot for a model.")
            return (say_json if as_json else _say_model)(_model(paths[0]))
        result = survey(options.Request(paths, schema, layout, select, option), sample)
        (say_json if as_json else _say_data)(result.figures())
        if plot:
            draw(result, plot)
        if result.bad:
            raise typer.Exit(1)
        return None


def _model(path: str) -> dict[str, Any]:
    return {
        "kind": "SavedModel",
        "versions": sorted(model_folder.versions(path)),
        "signatures": read_signatures(model_folder.newest(path)[1]),
        "python": f"import feedline as fl\n\npredictor = fl.Predictor({path!r})",
    }


def _say_model(found: dict[str, Any]) -> None:
    say(f"SavedModel, version {found['versions'][-1]} of {found['versions']}")
    say()
    rows = [
        (name, part[:-1], key, kind)
        for name, parts in found["signatures"].items()
        for part, types in parts.items()
        for key, kind in types.items()
    ]
    say_table(["signature", "role", "name", "type"], rows)
    _say_python(found)


def _say_data(found: dict[str, Any]) -> None:
    for number, (name, part) in enumerate(found.get("splits", {"": found}).items()):
        if number:
            say()
        _say_figures(part, name and f"{name}, ")
    _say_python(found)


def _say_figures(found: dict[str, Any], title: str) -> None:
    say(f"{title}{found['kind']}: {plural(found['records'], 'record')} in {plural(found['files'], 'file')}")
    if 0 < found["decoded_records"] < found["records"]:
        say(f"The figures of decoded files are from {found['decoded_records']:,} records. For more, pass --sample.")
    say()
    rows = [_row(name, column) for name, column in found["columns"].items()]
    say_table(["column", "type", "missing", "length", "values", "classes"], rows)
    if "frame_columns" in found:
        say()
        say_table(["column of the first frame", "dtype"], found["frame_columns"].items())
    if "seconds" in found:
        say()
        rates = (f"{int(rate):,} Hz ({plural(count, 'file')})" for rate, count in found["sample_rates"].items())
        say(f"Sample rates: {', '.join(rates)}. Seconds: {_range(found['seconds'])}.")
    if found["bad_records"]:
        say()
        say(f"{plural(found['bad_records'], 'record')} cannot be read; feedline verify lists all the faults.")
        for fault in found["faults"]:
            say(f"  {fault.splitlines()[0]}")
        for remedy in found["faults"][0].splitlines()[1:] if found["faults"] else ():
            say(remedy)


def _row(name: str, column: dict[str, Any]) -> list[str]:
    missing = [f"{column['missing']:,}"] if column["missing"] else []
    missing += [f"{column['not_finite']:,} not finite"] if column.get("not_finite") else []
    total, classes = sum(column.get("classes", {}).values()), list(column.get("classes", {}).items())
    shares = [f"{label} {count / total:.1%}".replace(".0%", "%") for label, count in classes[:_MOST_CLASSES]]
    shares += [f"{len(classes) - _MOST_CLASSES:,} more"] if len(classes) > _MOST_CLASSES else []
    length = _range(column.get("shape") or column.get("length"))
    return [name, column["type"], ", ".join(missing), length, _range(column.get("values")), ", ".join(shares)]


def _range(figures: dict[str, Any] | None) -> str:
    if figures is None:
        return ""
    low, high, *mean = map(_figure, figures.values())
    return low if low == high else f"{low} to {high}{f', mean {mean[0]}' if mean else ''}"


def _figure(value: Any) -> str:
    if isinstance(value, list | bool):
        return str(value)
    return f"{value:.4g}" if isinstance(value, float) and not 1e3 < abs(value) < 1e9 else f"{round(value):,}"


def _say_python(found: dict[str, Any]) -> None:
    for line in ["", *found["python"].split("\n")]:
        say(line)
