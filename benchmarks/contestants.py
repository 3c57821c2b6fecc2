"""The list of contestants, and the ways of driving a loader that several workloads share."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# Workload -> name -> a function from the workload's folder to a Loader.
CONTESTANTS = defaultdict(dict)


def total(value):
    """The sum of all numbers in a batch, whichever library made it."""
    if isinstance(value, dict):
        return total(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(total, value))
    is_ragged = hasattr(value, "row_splits") or hasattr(value, "offsets")
    return np.asarray(value.values if is_ragged else value).sum(dtype=np.float64).item()


class Loader(NamedTuple):
    """`batches` starts one pass. `total` sums a batch's values for the check; None leaves the loader unchecked."""

    batches: Callable[[], Iterable[Any]]
    count: Callable[[Any], int] = len
    total: Callable[[Any], float] | None = total


def contestant(name, *workloads):
    def register(build):
        for workload in workloads:
            CONTESTANTS[workload][name] = build
        return build

    return register


def files(folder, pattern="*"):
    return sorted(str(path) for path in folder.glob(pattern))


def tf_loader(dataset, autotune, *measures):
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = autotune
    dataset = dataset.prefetch(tf.data.AUTOTUNE if autotune else 4).with_options(options)
    return Loader(lambda: iter(dataset), *measures)


def tf_contestant(name, *workloads):
    """Registers a builder of (dataset, count) twice: with the autotuner and without."""

    def register(build):
        def loader(folder, autotune):
            dataset, *measures = build(folder)
            return tf_loader(dataset, autotune, *measures)

        contestant(name, *workloads)(lambda folder: loader(folder, True))
        contestant(f"{name}, no autotune", *workloads)(lambda folder: loader(folder, False))

    return register


def feedline_contestants(*workloads):
    """Registers a builder of (dataset, count) in each way that users run a dataset."""

    def register(build):
        def loader(folder, start):
            dataset, *measures = build(folder)
            return Loader(start(dataset), *measures)

        ways = {
            "feedline": lambda dataset: dataset.iterate,
            "feedline, one worker": lambda dataset: dataset.options(workers=1).iterate,
            "feedline to_tf()": lambda dataset: dataset.to_tf().__iter__,
        }
        if "frames" not in workloads:  # Frame has no graph form.
            ways["feedline to_tf(graph=True)"] = lambda dataset: dataset.to_tf(graph=True).__iter__
        for name, start in ways.items():
            contestant(name, *workloads)(lambda folder, start=start: loader(folder, start))
        return build

    return register


def in_threads(work, items):
    def batches():
        with ThreadPoolExecutor(CORES) as pool:
            yield from pool.map(work, items)

    return batches


def groups(items, size):
    return [items[i : i + size] for i in range(0, len(items), size)]


def torch_batches(load, items, size, collate=None):
    import torch

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return len(items)

        def __getitem__(self, i):
            return load(items[i])

    options = {"num_workers": CORES, "persistent_workers": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(Items(), size, collate_fn=collate, **options).__iter__
