"""The picture that `inspect --plot` draws."""

from __future__ import annotations

import functools
import io
import os
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.cli.data.survey import Sample, Survey
from feedline.core.errors import PlanError, printable
from feedline.core.optional import require
from feedline.steps.spectral import Spectrogram
from feedline.storage.atomic import write_file

_ACROSS, _MOST_BARS, _LONGEST_SECONDS = 4, 20, 30


def plot(result: Survey, path: str) -> None:
    """A row of lengths, one of classes and one of samples, as far as the data has them."""
    matplotlib, columns = require("matplotlib", "plot"), result.columns.items()
    lengths = [
        functools.partial(_histogram, f"{name}: length", column.lengths)
        for name, column in columns
        if len(column.lengths) > 1 < max(column.lengths)
        and not (column.kind.dtype == "path" or column.classes or column.kind.sample_rate)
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
