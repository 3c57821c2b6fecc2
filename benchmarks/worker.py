"""One contestant in a process of its own, since some cannot share one. It answers each command that it is sent."""

import ctypes
import importlib
import json
import mmap
import os
import re
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.contestants import CONTESTANTS, each_epoch

for module in (
    "audio",
    "flow",
    "frames",
    "huggingface",
    "photos",
    "python_steps",
    "records",
    "request",
    "sequences",
    "spdl_peers",
    "speech",
    "strings",
    "tar",
    "video",
    "writing",
):
    importlib.import_module(f"benchmarks.{module}")

LEAST_SECONDS = 0.4  # A pass that is shorter than the machine's hiccups is repeated.


def warm_up(loader):
    """Also counts the items and sums their values, for the check."""
    items = total = 0
    for batch in loader.batches():
        items += loader.count(batch)
        total += loader.total(batch) if loader.total else 0
    return [items, total] if loader.total else None


def timed_pass(loader):
    start = time.perf_counter()
    batches = loader.batches()  # Freed off the clock: deleting an autotuned tf.data iterator can take a second.
    return sum(map(loader.count, batches)), time.perf_counter() - start


def timed_passes(loader):
    items = seconds = 0
    while seconds < LEAST_SECONDS:
        more, longer = timed_pass(loader)
        items, seconds = items + more, seconds + longer
    return items, seconds


def items_a_second(loader):
    items, seconds = timed_passes(loader)
    return items / seconds


def with_workers(loader, count):
    return loader._replace(batches=each_epoch(loader.dataset.options(workers=count)))


def gil_share(loader):
    """Of whole passes on this thread alone, which only takes the batches. It needs gil_clock.c."""
    without_gil = ctypes.PyDLL(None).seconds_without_gil
    without_gil.restype = ctypes.c_double
    before, (_, seconds) = without_gil(), timed_passes(with_workers(loader, 0)._replace(count=len))
    assert without_gil() > before, "This Python is not linked to libpython. Pass GIL_CLOCK= to make."
    return 1 - (without_gil() - before) / seconds


def drop_from_page_cache(folder):
    """All that lies in the workload's folder, or beside it under its name, such as a cache. Mapped pages too."""
    paths = {
        path
        for top in folder.parent.glob(f"*{folder.name}*")
        if folder.name in re.split("[.-]", top.name)
        for path in (top, *top.rglob("*"))
    }
    for line in Path("/proc/self/maps").read_text().splitlines():
        if Path(line.split(maxsplit=5)[-1]) in paths:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
    for path in filter(Path.is_file, paths):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def first_pass(build, before=lambda: None):
    """Over a new dataset, which knows nothing of its files yet."""
    loader = build()
    before()
    items, seconds = timed_pass(loader)
    return items / seconds


def main(folder, workload, name):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the libraries print must not pass for a reply.

    def reply(value):
        print(json.dumps(value), file=replies, flush=True)

    build, drop = partial(CONTESTANTS[workload][name], Path(folder)), partial(drop_from_page_cache, Path(folder))
    try:
        loader = build()
        reply({"values": warm_up(loader), "has_dataset": loader.dataset is not None})
    except ModuleNotFoundError as error:
        return reply({"missing": error.name})
    commands = {
        "rate": lambda: items_a_second(loader),
        "gil share": lambda: gil_share(loader),
        "drop": drop,
        "first pass": lambda: first_pass(build),
        "cold rate": lambda: first_pass(build if loader.dataset is not None else lambda: loader, drop),
        "workers": lambda count: items_a_second(with_workers(loader, count)),
    }
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        reply(commands[command](*arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
