"""One contestant in a process of its own, since some cannot share one. It makes a pass for each line it is sent."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

from benchmarks.contestants import CONTESTANTS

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
    "speech",
    "strings",
    "tar",
    "video",
    "writing",
):
    importlib.import_module(f"benchmarks.{module}")


def warm_up(loader):
    """Also counts the items and sums their values, for the check."""
    items = total = 0
    for batch in loader.batches():
        items += loader.count(batch)
        total += loader.total(batch) if loader.total else 0
    return [items, total] if loader.total else None


def items_a_second(loader):
    start = time.perf_counter()
    batches = loader.batches()  # Freed off the clock: deleting an autotuned tf.data iterator can take a second.
    return sum(map(loader.count, batches)) / (time.perf_counter() - start)


def main(folder, workload, name):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the libraries print must not pass for a reply.

    def reply(value):
        print(json.dumps(value), file=replies, flush=True)

    try:
        loader = CONTESTANTS[workload][name](Path(folder))
        reply({"values": warm_up(loader)})
    except ModuleNotFoundError as error:
        return reply({"missing": error.name})
    for _ in sys.stdin:
        reply(items_a_second(loader))


if __name__ == "__main__":
    main(*sys.argv[1:])
