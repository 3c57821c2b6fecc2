"""Tells a change in what the values mean, such as another scale, from the scatter that augmentation adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core.columns import Ragged
from feedline.core.dtypes import Array

_MOST_VALUES, _MOST_FEATURES = 8192, 256
_NEARLY_ALL = 0.95

Pairs = list[tuple[Array, Array]]  # The values of each draw, as served and as trained.


class Sample(NamedTuple):
    """One record's value in one column. Text counts as its characters.

    Attributes:
        values: Those that are finite, thinned out if there are many.
        moments: The least, the greatest, the mean and the root mean square of them all, which no order changes.
    """

    shape: tuple[int, ...]
    values: Array
    moments: Array
    is_text: bool

    @classmethod
    def of(cls, value: Any) -> Sample:
        is_string = isinstance(value, str | bytes)
        array = np.asarray(value.values if isinstance(value, Ragged) else value, object if is_string else None)
        if array.dtype.hasobject:
            text = "".join(item for item in array.flat if isinstance(item, str))
            values = np.fromiter(map(ord, text), float)
        else:
            values = (np.abs(array) if array.dtype.kind == "c" else array).astype(float).ravel()
            values = values[np.isfinite(values)]
        moments = [values.min(), values.max(), values.mean(), _rms(values)] if values.size else [np.nan] * 4
        if values.size > _MOST_VALUES:  # At random, since a stride could meet just one channel.
            values = values[np.sort(np.random.default_rng(0).integers(0, values.size, _MOST_VALUES))]
        return cls(array.shape, values, np.array(moments), array.dtype.hasobject)


class Draw(NamedTuple):
    """A record as it is served, and as training saw it once."""

    record: int
    served: Sample
    trained: Sample


def span(samples: Sequence[Sample]) -> str:
    moments = np.array([sample.moments for sample in samples if sample.values.size])
    if not moments.size:
        return "no finite values"
    return f"values from {moments[:, 0].min():.6g} to {moments[:, 1].max():.6g}"


def _contrast(trained: Sequence[Sample], served: Sequence[Sample]) -> tuple[str, str]:
    """With the means too where the ranges are nearly the same, as after 1 - x."""
    moments = [np.array([sample.moments for sample in side]) for side in (trained, served)]
    ours, theirs = (np.array([side[:, 0].min(), side[:, 1].max()]) for side in moments)
    are_close = np.abs(ours - theirs).max() <= 0.05 * np.ptp(ours)
    saw, gets = (f" with a mean of {side[:, 2].mean():.6g}" if are_close else "" for side in moments)
    return span(trained) + saw, span(served) + gets


def drift(draws: Sequence[Draw]) -> tuple[str, str] | None:
    """What training saw and what is served, in words, if the first is no mere variation of the second."""
    draws = [draw for draw in draws if draw.served.values.size and draw.trained.values.size]
    if not draws:
        return None
    if draws[0].served.is_text:
        return _unseen_characters(draws)
    if _is_changed_alike(draws) or is_rescaled(draws):
        return _contrast([draw.trained for draw in draws], [draw.served for draw in draws])
    return _rescaled_feature(draws)


def are_alike(draws: Sequence[Draw]) -> bool:
    """Whether mean and spread are nearly the same."""
    if not _pairs(draws) or draws[0].served.is_text:
        return False
    served, trained = _pooled(_pairs(draws))
    return bool(abs(trained.mean() - served.mean()) + abs(trained.std() - served.std()) <= 0.05 * served.std())


def _pairs(draws: Sequence[Draw]) -> Pairs:
    return _filled([(draw.served.values, draw.trained.values) for draw in draws])


def _filled(pairs: Pairs) -> Pairs:
    return [(served, trained) for served, trained in pairs if served.size and trained.size]


def _pooled(pairs: Pairs) -> tuple[Array, Array]:
    return np.concatenate([pair[0] for pair in pairs]), np.concatenate([pair[1] for pair in pairs])


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _unseen_characters(draws: Sequence[Draw]) -> tuple[str, str] | None:
    served, trained = _pooled(_pairs(draws))
    unseen = served[~np.isin(served, trained)]
    if unseen.size <= served.size / 100:
        return None
    characters = "".join(chr(int(code)) for code in np.unique(unseen)[:10])
    return f"text with none of the characters {characters!r}", "text that has them"


def _is_changed_alike(draws: Sequence[Draw]) -> bool:
    """Whether chance only orders the values, as in a flip. Then even a small change is no augmentation."""
    firsts: dict[int, Draw] = {}
    for draw in draws:
        moments = firsts.setdefault(draw.record, draw).trained.moments
        if np.abs(draw.trained.moments - moments).max() > 1e-6 * moments[3]:
            return False
    return len(draws) >= 4 * len(firsts) and any(
        served.shape == trained.shape
        and np.unique(served.values).size > 2  # Wherever a mask falls on equal values, it leaves the same ones.
        and np.abs(trained.moments - served.moments).max() > 0.01 * served.values.std()
        for _, served, trained in firsts.values()
    )


def is_rescaled(draws: Sequence[Draw]) -> bool:
    """A mask, or padding, moves mean and spread too. But it leaves most values alone, or writes just one."""
    pairs = _pairs(draws)
    kept = [(served == trained)[served != 0] for served, trained in pairs if served.size == trained.size]
    if not pairs or (kept and 2 * sum(map(np.sum, kept)) > sum(map(len, kept))):
        return False
    return _is_off(pairs) and not _is_due_to_noise(pairs) and not _is_due_to_fill(pairs)


def _is_due_to_noise(pairs: Pairs) -> bool:
    """Whether the served values are still there, at their own scale. In a quiet clip, light noise is the louder."""
    if any(served.size != trained.size for served, trained in pairs):
        return False
    served, trained = _pooled(pairs)
    added, centred = trained - served, served - served.mean()
    return bool(abs(added.mean()) < added.std() / 4 and abs(np.mean(added * centred)) < centred.var() / 5)


def _is_due_to_fill(pairs: Pairs) -> bool:
    """Whether all is well but for one value, which training has more often. Dropout also scales, to keep the mean."""
    served, trained = _pooled(pairs)
    values, numbers = np.unique(np.concatenate([served, trained]), return_inverse=True)
    before, after = (np.bincount(part, minlength=len(values)) / len(part) for part in np.split(numbers, [served.size]))
    fill, background = (after - before).argmax(), before.argmax()
    has_moved = 0.25 < before[background] < 1 and after[background] < before[background] / 10
    if after[fill] - before[fill] < 0.01 or has_moved:
        return False
    if values[fill] == 0 and abs(trained.mean() - served.mean()) < 0.05 * abs(served.mean()):
        return True
    rest = _filled([(served[served != values[fill]], trained[trained != values[fill]]) for served, trained in pairs])
    return bool(rest) and not _is_off(rest)


def _is_off(pairs: Pairs, most_growth: float = 1.5) -> bool:
    """Far off as a whole, and to the same side in nearly each draw. A random gain or shift comes near, or passes."""
    served, trained = _pooled(pairs)
    spread = served.std() if np.ptp(served) else _rms(served)
    shift, growth = abs(trained.mean() - served.mean()), trained.std() - served.std()
    if not spread or (shift <= max(spread, trained.std()) / 2 and -spread / 3 <= growth <= (most_growth - 1) * spread):
        return False
    sides = [_sides(ours, theirs, max(spread / 4, shift / 2)) for ours, theirs in pairs if ours.any() or theirs.any()]
    return bool((np.abs(np.mean(sides, axis=0)) >= _NEARLY_ALL).any())


def _sides(served: Array, trained: Array, least_shift: float) -> list[int]:
    """For the mean, the size and the spread: 1 if training's is clearly greater, and -1 if it is less."""

    def side(first: float, second: float) -> int:
        return int(second > 1.25 * first) - int(first > 1.25 * second)

    shift = trained.mean() - served.mean()
    # A crop has less spread, and any noise has more than none.
    spread = side(served.std(), trained.std()) if served.size == trained.size and np.ptp(served) else 0
    return [int(shift > least_shift) - int(shift < -least_shift), side(_rms(served), _rms(trained)), spread]


def _rescaled_feature(draws: Sequence[Draw]) -> tuple[str, str] | None:
    """In a row of a table, a large feature would hide a small one."""
    shape = draws[0].served.shape
    are_whole = all(each.shape == shape and each.values.size == np.prod(shape) for draw in draws for each in draw[1:])
    if not are_whole or not shape or not 1 < (last := shape[-1]) <= _MOST_FEATURES:
        return None
    served, trained = (side.reshape(len(draws), -1, last) for side in _pooled(_pairs(draws)))
    stays = np.sqrt(np.square(trained - served).mean(axis=(0, 1))) <= served.std(axis=(0, 1)) / 2
    if 2 * stays.sum() < last or 2 * _rms(np.sort(trained) - np.sort(served)) < _rms(trained - served):
        return None  # The step moves values about.
    for feature in np.flatnonzero(~stays):
        ours, theirs = served[..., feature], trained[..., feature]
        # Noise that is light for the row may be heavy for this feature, so more spread does not count.
        if np.mean(ours == theirs) < 0.5 and _is_off(list(zip(ours, theirs, strict=True)), np.inf):
            saw, gets = _contrast([Sample.of(theirs)], [Sample.of(ours)])
            return f"{saw} at index {feature} of the last axis", gets
    return None
