"""Notices a function that draws from a generator of its own in a worker process, where each has the same copy."""

from __future__ import annotations

import itertools
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline.core.errors import warn
from feedline.plan.base import Node
from feedline.plan.call import Call
from feedline.plan.fingerprint import reachable

_LARGEST_TYPED_SEED = 2**40  # torch's default is 64 bits from the system.


def global_generators() -> list[tuple[Any, bytes]]:
    """Each with its state."""
    return [(generator, _state(generator)) for generator in (np.random, random)]


def seeded_since(before: list[tuple[Any, bytes]]) -> list[Any]:
    """The global generators that an import has seeded meanwhile."""
    torch = sys.modules.get("torch")
    seeded = [generator for generator, state in before if _state(generator) != state]
    return seeded + ([torch.default_generator] if torch and torch.initial_seed() < _LARGEST_TYPED_SEED else [])


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    state = (getattr(generator, "get_state", None) or generator.getstate)()
    return bytes(state.numpy()) if hasattr(state, "numpy") else pickle.dumps(state)


def _own_generators(function: Any) -> list[Any]:
    torch = sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, random.Random, *([torch.Generator] if torch else []))
    # `from random import choice` holds the global one, which each process seeds anew.
    shared = [getattr(function, "__self__", None) for function in (random.random, np.random.rand)]
    found = reachable(function, kinds)
    return [one for one in found if not isinstance(one, random.SystemRandom) and all(one is not s for s in shared)]


class CopiedGenerators:
    """Holding a generator does no harm, so this looks at whether one is used."""

    def __init__(self, calls: Iterable[Call], seeded: Iterable[Any] = ()) -> None:
        self._watched = [
            (call.name, generator, _state(generator))
            for call in calls
            for generator in (*_own_generators(call.function), *seeded)
        ]

    def warnings(self) -> list[str]:
        """They are given once."""
        names = dict.fromkeys(name for name, generator, state in self._watched if _state(generator) != state)
        self._watched = [] if names else self._watched
        return [
            f"{name} draws from a generator that each worker process starts alike, so the same numbers come again "
            "in each worker and each epoch. Pass seed= to map, and use the generator that the function then gets."
            for name in names
        ]


def warning_of_copied_generators(node: Node, rows: Iterator[Any]) -> Iterator[Any]:
    """For a whole plan that runs in one of several processes. It looks after the first row and after the last."""
    generators = CopiedGenerators(below.call for below in node.chain() if hasattr(below, "call"))
    for part in (itertools.islice(rows, 1), rows):
        yield from part
        for message in generators.warnings():
            warn(message)
