"""feedline inspect"""

from __future__ import annotations

import functools
import io
import os
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer

from feedline.cli.data import options
from feedline.cli.data.printing import say, say_json, say_table
from feedline.cli.data.survey import Sample, Survey, survey
from feedline.core.errors import PlanError, plural, printable, require
from feedline.formats import saved_model
from feedline.steps.audio.spectral import Spectrogram
from feedline.storage.atomic import write_file

_MOST_CLASSES = 10
_ACROSS, _MOST_BARS, _LONGEST_SECONDS = 4, 20, 30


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
        if len(paths) == 1 and saved_model.versions(paths[0]):
            if plot:
                raise PlanError("There is nothing to plot for a model.")
            return (say_json if as_json else _say_model)(_model(paths[0]))
        result = survey(options.Request(paths, schema, layout, select, option), sample)
        (say_json if as_json else _say_data)(result.figures())
        if plot:
            _draw(result, plot)
        if result.bad:
            raise typer.Exit(1)
        return None


def _model(path: str) -> dict[str, Any]:
    return {
        "kind": "SavedModel",
        "versions": sorted(saved_model.versions(path)),
        "signatures": saved_model.read_signatures(saved_model.newest(path)[1]),
        "python": f"import feedline as fl\n\npredictor = fl.Predictor({path!r})",
    }


def _say_model(found: dict[str, Any]) -> None:
    say(f"SavedModel, version {found['versions'][-1]} of {found['versions']}")
    say()
    rows = [
        (name, part[:-1], key, spec)
        for name, parts in found["signatures"].items()
        for part, types in parts.items()
        for key, spec in types.items()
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


def _draw(result: Survey, path: str) -> None:
    """A row of lengths, one of classes and one of samples, as far as the data has them."""
    matplotlib, columns = require("matplotlib", "plot"), result.columns.items()
    lengths = [
        functools.partial(_histogram, f"{name}: length", column.lengths)
        for name, column in columns
        if len(column.lengths) > 1 < max(column.lengths)
        and not (column.spec.dtype == "path" or column.classes or column.spec.sample_rate)
    ]
    lengths[:0] = [functools.partial(_histogram, "seconds", Counter(result.seconds))] if result.seconds else []
    classes = [
        functools.partial(_bars, name, column.classes or {})
        for name, column in columns
        if len(column.classes or ()) > 1
    ]
    classes.sort(key=lambda draw: not any(word in draw.args[0].lower() for word in ("label", "class")))
    samples = [functools.partial(_sample, sample) for sample in result.samples]
    rows: list[Any] = [lengths + classes] if len(lengths + classes) <= _ACROSS else [lengths, classes]
    if not (rows := [row[:_ACROSS] for row in (*rows, samples) if row]):
        raise PlanError("There is nothing to plot: no lengths that vary, classes, audio or pictures.")
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of letters that the font lacks.
        write_file(path, _drawn(rows, os.path.splitext(path)[1][1:].lower()))


def _drawn(rows: list[list[Callable[[Any], None]]], file_format: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6, 3.4 * max(map(len, rows))), 3.2 * len(rows)), layout="constrained")
    for strip, row in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        for axes, draw in zip(strip.subplots(1, len(row), squeeze=False)[0], row, strict=True):
            draw(axes)
    figure.savefig(out := io.BytesIO(), format=file_format, dpi=110)
    return out.getvalue()


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 3]}...{text[-(most * 2 // 3) :]}"


def _histogram(title: str, counts: Counter[Any], axes: Any) -> None:
    low, high = min(counts), max(counts)
    bins = np.arange(low - 0.5, high + 1) if isinstance(low, int) and high - low < 40 else 40
    axes.hist(list(counts), bins, weights=list(counts.values()))
    axes.set(title=_short(title, 30), ylabel="records")
    axes.locator_params(axis="y", integer=True)


def _bars(title: str, counts: dict[str, int], axes: Any) -> None:
    shown = list(counts.items())[:_MOST_BARS]
    axes.barh(range(len(shown)), [count for _, count in shown], tick_label=[_short(name, 18) for name, _ in shown])
    axes.invert_yaxis()
    axes.locator_params(axis="x", integer=True)
    rest = f" ({len(shown)} of {len(counts)})" if len(counts) > len(shown) else ""
    axes.set(title=_short(title, 30) + rest, xlabel="records")


def _sample(sample: Sample, axes: Any) -> None:
    array = sample.array
    axes.set_title(_short(sample.title, 30))
    if sample.rate:
        wave, window = array[: _LONGEST_SECONDS * sample.rate], min(max(sample.rate // 40, 16), 4096)
        power = Spectrogram(window, window // 4)(np.pad(wave, (0, max(window - len(wave), 0))))
        levels, extent = 10 * np.log10(power.T + 1e-10), (0, max(len(wave), 1) / sample.rate, 0, sample.rate / 2000)
        axes.imshow(levels, origin="lower", aspect="auto", extent=extent, cmap="magma", vmin=levels.max() - 80)
        axes.set(xlabel="seconds", ylabel="kHz")
    elif array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8:
        axes.imshow(array)
    else:
        values = array if array.ndim == 2 else array[:, :, 0]
        axes.imshow(values.astype(float), aspect="equal" if max(values.shape) <= 3 * min(values.shape) else "auto")
