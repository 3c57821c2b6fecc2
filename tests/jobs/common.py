"""What the training jobs share. Each runs on two ranks, and leaves what each rank saw in `seen-<rank>.json`."""

import atexit
import json
import time
import warnings
from pathlib import Path

import numpy as np

import feedline as fl


def let_gloo_finish():
    """Gloo's threads need the GIL to free their last tensors, and abort the process if Python is shutting down by then.

    PyTorch has no way to join them: destroy_process_group leaves them running while a model holds the group.
    """
    atexit.register(time.sleep, 0.5)


def drawn(count):
    """Each record has its number, and a number that tells the epochs apart."""
    data = fl.from_arrays({"n": np.arange(count)}).shuffle(0)
    return data.map(lambda n, rng: int(rng.integers(10**6)), "n", into="draw", seed=0)


def outcome(run):
    """What a wiring gives, what it was told, and why it was refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = {"seen": run()}
        except fl.PlanError as error:
            result = {"refused": str(error)}
    return result | {"told": sorted({str(each.message) for each in caught if each.category is fl.FeedlineWarning})}


def report(rank, wirings):
    found = {name: outcome(run) for name, run in wirings.items()}
    Path(f"seen-{rank}.json").write_text(json.dumps(found))
