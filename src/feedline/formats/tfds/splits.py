"""TFDS's spellings of splits, such as `train[:80%]+test`, as stretches of their shards."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from feedline.core.errors import PlanError, brief, plural, suggestion

_BOUND = r"(?:(-?[\d_.]+)(%|shard)?)?"
_TERM = re.compile(rf"([\w-]+)(?:\[{_BOUND}(?:(:){_BOUND})?\])?")


class Stretch(NamedTuple):
    """Some of the records of a split's shard."""

    split: str
    shard: int
    start: int
    stop: int


def stretches_of(spelling: str, splits: Mapping[str, Sequence[int]]) -> list[Stretch]:
    """`splits` has the lengths of each one's shards."""
    terms = [each for term in spelling.split("+") for each in (splits if term.strip() == "all" else [term.strip()])]
    return [stretch for term in terms for stretch in _stretches(term, splits)]


def _stretches(term: str, splits: Mapping[str, Sequence[int]]) -> Iterator[Stretch]:
    if (parts := _TERM.fullmatch(term)) is None:
        raise _unreadable(term)
    name, start, start_unit, colon, stop, stop_unit = parts.groups()
    if name not in splits:
        hint = " 'all' cannot be sliced." if name == "all" else suggestion(name, splits)
        raise PlanError(f"There is no split {name!r}.{hint} The splits are: {listed(splits)}.")
    lengths, unit = splits[name], start_unit or stop_unit
    if name != term and not (start or stop if colon else unit == "shard"):
        raise _unreadable(term)
    try:
        numbers = [None if text is None else float(text) if unit == "%" else int(text) for text in (start, stop)]
    except ValueError:
        raise _unreadable(term) from None
    if unit == "shard" and not colon:
        numbers[1] = (numbers[0] or 0) + 1
    first, end = _bounds(term, numbers[0], numbers[1], unit, lengths)
    for shard, length in enumerate(lengths):
        if max(first, 0) < min(end, length):
            yield Stretch(name, shard, max(first, 0), min(end, length))
        first, end = first - length, end - length


def _bounds(term: str, start: float | None, stop: float | None, unit: str | None, lengths: Sequence[int]) -> list[int]:
    total = sum(lengths)
    if unit == "shard" and stop is not None and stop <= 0:  # So to TFDS, a stop of 0 is the end.
        stop += len(lengths)

    def position(bound: float) -> int:
        if unit == "shard":
            return sum(lengths[: int(bound)])
        if abs(bound) > (100 if unit == "%" else total):
            raise PlanError(f"{term!r} reaches beyond the split, which has {plural(total, 'record')}.")
        number = round(bound * total / 100) if unit == "%" else int(bound)
        return number + total if number < 0 else number

    return [0 if start is None else position(start), total if stop is None else position(stop)]


def listed(splits: Mapping[str, Sequence[int]]) -> str:
    return ", ".join(map(repr, splits)) or "none"


def _unreadable(term: str) -> PlanError:
    examples = "'train', 'train[:80%]', 'train[10:20]', 'train[2shard]' or 'train+test'"
    return PlanError(f"Cannot read the split {brief(term)}: write it like {examples}.")
