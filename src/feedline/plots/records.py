"""`dataset.show`: which panels a record gets, and what is written above them."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from feedline.core.dtypes import Array, write_times
from feedline.core.errors import PlanError
from feedline.core.schema import ColumnType
from feedline.engine.op import Op
from feedline.ops.batch import Rule
from feedline.plots import panels
from feedline.plots.overlays import draw_over
from feedline.plots.panels import Panel, channels_last, short
from feedline.steps.table.transpose import Transpose

Record = Mapping[str, Any]

_ACROSS, _MOST_PANELS, _MOST_FRAMES, _MOST_LINES, _LONGEST_IN_TEXT = 4, 8, 4, 4, 8


def records_of(plan: Op, rows: Iterable[Record]) -> Iterator[Record]:
    """A batch is taken apart. What has no row for each of its records is left out."""
    for row in rows:
        if not plan.batched:
            yield row
            continue
        names = plan.batch_columns + [name for name, spec in plan.schema.items() if spec.shape]
        size = len(row[names[0]]) if names else 0
        yield from (
            {name: row[name][n] for name in plan.schema if name in names and len(row[name]) == size}
            for n in range(size)
        )


class Sheet:
    """The panels of some records, in rows; and their sounds, each with its title and rate."""

    def __init__(self, plan: Op, records: Iterable[Record]) -> None:
        self._types = {name: _of_one_record(spec, plan.batched) for name, spec in plan.schema.items()}
        self._classes = plan.classes
        rules = [rule for op in plan.walk(through_caches=True) if op.batching for rule in op.batching.rules]
        records = (_unpadded(record, rules) for record in records)
        self._has_audio = any(spec.sample_rate for op in plan.walk(through_caches=True) for spec in op.schema.values())
        swaps = [op for op in plan.walk(through_caches=True) if op.call and _swaps_axes(op.call.function)]
        self._transposed = {name for op in swaps for name in op.writes}
        self.sounds: list[tuple[str, Array, int]] = []
        strips = [self._panels(number, record) for number, record in enumerate(records)]
        if not strips:
            raise PlanError("There is no record to show.")
        width = max(map(len, strips))
        count = min(max(_ACROSS // width, 1), len(strips))
        filled = [panel for strip in strips for panel in strip + [_blank] * (width - len(strip))]
        filled += [_blank] * (-len(filled) % (count * width))
        self.rows = [filled[start : start + count * width] for start in range(0, len(filled), count * width)]

    def _panels(self, number: int, record: Record) -> list[Panel]:
        arrays = {name: value for name, value in record.items() if self._is_drawn(name, value)}
        marks = {name: arrays.pop(name) for name in list(arrays) if self._types[name].meaning}
        found: list[tuple[str, Panel]] = []
        for name, value in arrays.items():
            if (image := channels_last(value)) is None or self._types[name].sample_rate:
                value = value.T if self._has_audio and value.ndim == 2 and name in self._transposed else value
                found += [(name, panel) for panel in self._signal(f"{number}: {name}", value, self._types[name])]
                continue
            over = {own: marks.pop(own) for own in list(marks) if _fits(marks[own], self._types[own], image)}
            frames = image.reshape(-1, *image.shape[-3:])
            for index in np.unique(np.linspace(0, len(frames) - 1, _MOST_FRAMES).astype(int)).tolist():
                title = ", ".join([name if image.ndim == 3 else f"{name}[{index}]", *over])
                found.append((title, functools.partial(self._image, frames[index], over, record)))
        for name, value in marks.items():  # They fit no image.
            blank = np.full((*_size_for(value, self._types[name]), 3), 224, np.uint8)
            found.append((name, functools.partial(self._image, blank, {name: value}, record)))
        facts = [self._fact(name, value) for name, value in record.items() if not self._is_drawn(name, value, 0)]
        facts.sort(key=lambda fact: fact.partition(":")[0] not in self._classes)
        caption = "\n".join(short(fact, 40) for fact in facts[: _MOST_LINES if found else 3 * _MOST_LINES])
        return [
            functools.partial(_titled, panel, short(name, 36), caption if place == 0 else "")
            for place, (name, panel) in enumerate(found[:_MOST_PANELS])
        ] or [functools.partial(_text, caption)]

    def _is_drawn(self, name: str, value: Any, least: int = 1) -> bool:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.size < least:
            return False
        is_label = name in self._classes and value.ndim == 1
        is_short = value.ndim < 2 and value.size <= _LONGEST_IN_TEXT
        return bool(self._types[name].meaning or not (is_label or is_short))

    def _signal(self, title: str, value: Array, spec: ColumnType) -> list[Panel]:
        if isinstance(rate := spec.sample_rate, int) and value.ndim <= 2:
            wave = value if value.ndim == 1 else value.mean(axis=int(np.argmin(value.shape)))
            self.sounds.append((title, wave[: panels.LONGEST_SECONDS * rate], rate))
            return [functools.partial(draw, wave, rate) for draw in (panels.waveform, panels.spectrogram)]
        if value.ndim == 1:
            return [lambda axes: axes.plot(value, linewidth=0.8)]
        matrix = value.reshape(-1, *value.shape[-2:])[0]
        return [functools.partial(_features if self._has_audio else panels.picture, matrix)]

    def _image(self, image: Array, over: Mapping[str, Array], record: Record, axes: Any) -> None:
        panels.picture(image, axes)
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        for name, value in over.items():
            lists = [own for own in record if np.shape(record[own]) == value.shape[:1] and value.ndim == 2]
            labels = [own for own in lists if own in self._classes] or [
                own for own in lists if record[own].dtype.kind in "iuO"
            ]
            names = [self._class_name(labels[0], each) for each in record[labels[0]]] if labels else []
            draw_over(axes, value, self._types[name].meaning or "", names)

    def _class_name(self, name: str, number: Any) -> str:
        classes = self._classes.get(name, ())
        is_known = np.asarray(number).dtype.kind in "iuf" and number in range(len(classes))
        return str(classes[int(number)] if is_known else number)

    def _fact(self, name: str, value: Any) -> str:
        if name in self._classes:
            return f"{name}: {self._label(name, np.asarray(value))}"
        if isinstance(value, bytes):
            return f"{name}: {len(value):,} bytes"
        if isinstance(value, str):
            return f"{name}: {os.path.basename(value) if self._types[name].dtype == 'path' else value}"
        if self._types[name].dtype == "datetime":
            return f"{name}: {', '.join(write_times(np.ravel(value)[:_LONGEST_IN_TEXT]))}"
        return f"{name}: {np.array2string(np.asarray(value), 200, 3, separator=', ', threshold=_LONGEST_IN_TEXT)}"

    def _label(self, name: str, value: Array) -> str:
        """A vector of scores shows its largest."""
        if value.dtype.kind != "f" or value.ndim != 1 or len(value) < len(self._classes[name]):
            return ", ".join(self._class_name(name, each) for each in value.reshape(-1)[:_LONGEST_IN_TEXT])
        best = itertools.takewhile(lambda number: value[number] >= 0.005, np.argsort(-value, kind="stable")[:2])
        return ", ".join(self._class_name(name, n) + (f" {value[n]:.0%}" if value[n] < 0.995 else "") for n in best)


def _swaps_axes(step: Any) -> bool:
    return isinstance(step, Transpose) and step.axes == (1, 0)


def _unpadded(record: Record, rules: list[Rule]) -> Record:
    """Without the columns that padding adds. Nor has a list its padding, which would pass for labels or points."""
    own = dict(record)
    for rule in (rule for rule in rules if rule.how == "pad" and rule.name in record):
        length, _ = own.pop(rule.sizes_name, None), own.pop(rule.mask_name, None) if rule.mask else None
        if rule.axes == (0,) and length is not None and (rule.spec.rank == 1 or rule.spec.meaning):
            own[rule.name] = own[rule.name][:length]
    return own


def _of_one_record(spec: ColumnType, is_batched: bool) -> ColumnType:
    is_cut = is_batched and spec.shape and not spec.meaning
    return replace(spec, shape=spec.shape[1:], ragged=False, default=None) if is_cut else spec


def _size_for(value: Array, spec: ColumnType) -> tuple[int, ...]:
    """Of the picture that it is for, or for boxes and points of one that holds them."""
    if spec.meaning in ("boxes", "points"):
        places = np.nan_to_num(
            value.reshape(-1, value.shape[-1])[:, -2:] if spec.meaning == "boxes" else value[..., :2]
        )
        return tuple(places.reshape(-1, 2).max(axis=0)[::-1].clip(1, 4000).astype(int) + 1)
    return (
        value.shape[-3:-1] if spec.meaning == "flow" or (value.ndim > 2 and value.shape[-1] == 1) else value.shape[-2:]
    )


def _fits(value: Array, spec: ColumnType, image: Array) -> bool:
    return spec.meaning in ("boxes", "points") or _size_for(value, spec) == image.shape[-3:-1]


def _features(matrix: Array, axes: Any) -> None:
    axes.imshow(matrix.T.astype(np.float64), origin="lower", aspect="auto", cmap="magma")
    axes.set_xlabel("frames")


def _titled(panel: Panel, name: str, caption: str, axes: Any) -> None:
    panel(axes)
    axes.set_title(f"{caption}\n{name}".strip(), loc="left", fontsize=9)


def _text(text: str, axes: Any) -> None:
    _blank(axes)
    axes.text(0, 1, text, va="top")


def _blank(axes: Any) -> None:
    axes.set_axis_off()
