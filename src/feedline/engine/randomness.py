"""Random numbers that depend on the record, never on the worker."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from feedline.core import _native
from feedline.core.chunk import Origins
from feedline.core.dtypes import Array


def generators(seed: int, stream: int, origins: Origins) -> Iterator[np.random.Generator]:
    """One for each record. It is the same object, moved on: making a new one would cost 40 µs."""
    bits = np.random.Philox(key=seed << 64 | stream)
    generator, state = np.random.Generator(bits), bits.state
    counter = state["state"]["counter"]
    for record, epoch in zip(origins.keys.astype(np.uint64).tolist(), origins.epochs.tolist(), strict=True):
        counter[2], counter[3] = record, epoch  # Drawing counts up in the lower words.
        bits.state = state
        yield generator


def permutation(size: int, seed: int, epoch: int) -> Array:
    return _native.permute(np.arange(size), np.full(size, epoch, np.uint64), size, seed)
