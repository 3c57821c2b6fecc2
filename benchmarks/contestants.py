"""The list of contestants, and the ways of driving a loader that several workloads share."""

import itertools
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
    """`batches` starts one pass. `total` sums a batch's values for the check; None leaves the loader unchecked.

    One with a `dataset` is feedline's, and can be run with other numbers of workers.
    """

    batches: Callable[[], Iterable[Any]]
    count: Callable[[Any], int] = len
    total: Callable[[Any], float] | None = total
    dataset: Any = None


def each_epoch(dataset):
    """So that each pass has its own order and draws."""
    epochs = itertools.count()
    return lambda: dataset.iterate(epoch=next(epochs))


def feedline_loader(dataset, count, total=total):
    return Loader(each_epoch(dataset), count, total, dataset)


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


def feedline_contestants(*workloads, graph=True):
    """Registers a builder of (dataset, count) alone and through TensorFlow; as a graph too, if it has that form."""

    def register(build):
        def through_tf(folder, **options):
            dataset, *measures = build(folder)
            return Loader(dataset.to_tf(**options).__iter__, *measures)

        contestant("feedline", *workloads)(lambda folder: feedline_loader(*build(folder)))
        contestant("feedline to_tf()", *workloads)(through_tf)
        if graph:
            contestant("feedline to_tf(graph=True)", *workloads)(lambda folder: through_tf(folder, graph=True))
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
