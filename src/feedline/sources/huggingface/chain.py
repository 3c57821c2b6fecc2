"""What an `IterableDataset` does, link by link. `datasets` has no public way to ask, so only this file looks inside."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

# Those that give the same records shard by shard as they do at once. Among others, take and skip do not.
_BY_SHARD = {"", "Arrow", "RebatchedArrow", "Formatted", "Mapped", "Filtered", "BufferShuffled", "InterleavedShards"}
_BY_SHARD |= {"SelectColumnsIterable", "VerticallyConcatenatedMultiSources"}


def gives_arrow(dataset: Any) -> bool:
    return bool(dataset._ex_iterable.iter_arrow)


def is_resuming(dataset: Any) -> bool:
    return bool(dataset._starting_state_dict)


def is_random(dataset: Any) -> bool:
    return any(hasattr(link, "generator") for link in _links(dataset._ex_iterable))


def can_be_divided(dataset: Any) -> bool:
    return dataset._distributed is None and all(
        type(link).__name__.removesuffix("ExamplesIterable") in _BY_SHARD
        and not (getattr(link, "with_indices", False) or getattr(link, "drop_last_batch", False))
        for link in _links(dataset._ex_iterable)
    )


def functions_in(dataset: Any) -> list[Any]:
    """Those of its maps and filters."""
    mapped = (link for link in _links(dataset._ex_iterable) if hasattr(link, "function"))
    return [getattr(link, "mask_function", link.function) for link in mapped]


def detached(dataset: Any, format_type: str | None) -> Any:
    """A copy with an epoch and a position of its own. The links hold the position, and `with_format` shares them."""
    own = object.__new__(type(dataset))  # Under copy.copy, the two would share their attributes.
    vars(own).update(vars(dataset), _ex_iterable=_copied(dataset._ex_iterable))
    return own.with_format(format_type)


def _copied(link: Any) -> Any:
    own = copy.copy(link)
    if hasattr(link, "ex_iterable"):
        own.ex_iterable = _copied(link.ex_iterable)
    if hasattr(link, "ex_iterables"):
        own.ex_iterables = list(map(_copied, link.ex_iterables))
    return own


def _links(link: Any) -> Iterator[Any]:
    yield link
    for earlier in [link.ex_iterable] if hasattr(link, "ex_iterable") else getattr(link, "ex_iterables", ()):
        yield from _links(earlier)
