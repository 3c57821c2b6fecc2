"""A short, seeded run of what `make fuzz` does at length."""

import contextlib
import random

import pytest

import feedline as fl
from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TARGETS)
def test_damage_gives_one_of_our_errors_or_none(name):
    rng, seeds, accepted = random.Random(0), SEEDS[name](), 0
    for seed in seeds:
        TARGETS[name](seed)
    for _ in range(200):
        data = bytearray(rng.choice(seeds))
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(3)] = rng.choice([b"", rng.randbytes(1), data[at // 2 : at]])
        with contextlib.suppress(fl.DataError, fl.PlanError):
            TARGETS[name](bytes(data))
            accepted += 1
    assert accepted
