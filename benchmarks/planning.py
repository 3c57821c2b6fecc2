"""What it costs to plan the packing of many documents, from a cache on disk: python -m benchmarks.planning

The documents have the lengths of the workload `tokens`, but one byte for each token, so that ten million take 4 GB.
Memory is what Python and NumPy allocate at their peak, as tracemalloc counts it; time is from a run without that.
"""

import argparse
import tempfile
import time
import tracemalloc

import numpy as np

import feedline as fl


class Documents(fl.Source):
    schema = "tokens: uint8[?]"

    def __init__(self, count):
        self.lengths = np.random.default_rng(0).lognormal(5.7, 0.8, count).clip(8, 2048).astype("i4")

    def __len__(self):
        return len(self.lengths)

    def take(self, positions, columns):
        offsets = np.append(0, self.lengths[positions].cumsum())
        return {"tokens": fl.Ragged(np.ones(offsets[-1], np.uint8), offsets)}

    def fingerprint(self):
        return len(self)


def seconds_to_first_batch(documents, split, is_shuffled):
    """Of five epochs in turn. The first also reads the lengths, and plans the rows."""
    batches = (
        (documents.shuffle(seed=0) if is_shuffled else documents).pack("tokens", length=2048, split=split).batch(8)
    )
    for epoch in range(5):
        start = time.perf_counter()
        with batches.iterate(epoch=epoch, step=len(batches) // 2) as iterator:
            next(iterator)
        yield time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=10_000_000)
    count = parser.parse_args().documents
    with tempfile.TemporaryDirectory() as folder:
        documents = fl.from_source(Documents(count)).cache(folder)
        print(f"{len(documents):,} documents; seconds until a batch in mid-epoch")
        for split, is_shuffled in [(False, True), (True, True), (False, False)]:
            first, *later = seconds_to_first_batch(documents, split, is_shuffled)
            tracemalloc.start()
            list(seconds_to_first_batch(documents, split, is_shuffled))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            times = f"{first:.1f} in the first epoch, {np.median(later):.1f} in a later one"
            print(f"  split={split}, shuffled={is_shuffled}: {times}; {peak / count:.0f} bytes a document")


if __name__ == "__main__":
    main()
