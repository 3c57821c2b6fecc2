"""Rows a second from HDF5 and Zarr, in order and shuffled, beside a plain loop over h5py or zarr.

Each figure is the first pass over a newly opened file, so nothing is decoded beforehand. The libraries read in order by
slices of whole chunks. Shuffled, they get the better of two ways: a read for each row, or one for each sorted batch.
That pace is steady and slow, so it is taken from the first seconds.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import zarr

import feedline as fl

BATCH, CHUNK, MOST_SECONDS = 256, 256, 2
SHAPES = {"images": (50_000, (32, 32, 3), "uint8"), "vectors": (500_000, (32,), "float32")}
LAYOUTS = ("hdf5 contiguous", "hdf5 gzip", "zarr zstd", "zarr sharded")


def write(folder, layout, arrays):
    path = str(Path(folder, layout))
    if layout.startswith("hdf5"):
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                how = {"chunks": (CHUNK, *values.shape[1:]), "compression": "gzip"} if "gzip" in layout else {}
                file.create_dataset(name, data=values, **how)
        return path
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        shards = (32 * CHUNK, *values.shape[1:]) if "sharded" in layout else None
        group.create_array(name, data=values, chunks=(CHUNK, *values.shape[1:]), shards=shards)
    return path


def opened(path):
    group = zarr.open_group(path, mode="r") if Path(path).is_dir() else h5py.File(path)
    return group["x"], group["y"]


def in_order(path):
    x, y = opened(path)
    for start in range(0, y.shape[0], 8 * CHUNK):
        yield {"x": x[start : start + 8 * CHUNK], "y": y[start : start + 8 * CHUNK]}


def shuffled(path, read):
    x, y = opened(path)
    order = np.random.default_rng(0).permutation(y.shape[0])
    for start in range(0, len(order), BATCH):
        yield {"x": read(x, order[start : start + BATCH]), "y": read(y, order[start : start + BATCH])}


def row_by_row(array, rows):
    return np.stack([array[row] for row in rows.tolist()])


def sorted_batch(array, rows):
    return array[np.sort(rows)][np.argsort(np.argsort(rows))]


def ours(path, order):
    yield from order(fl.from_arrays(path)).batch(BATCH)


def rate(batches, clock, most_seconds=math.inf):
    start, count = clock(), 0
    for batch in batches:
        count += len(batch["y"])
        if clock() - start > most_seconds:
            break
    return count / (clock() - start)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arrays", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="by the processor's time, for a machine that is not idle")
    clock, draw = time.process_time if parser.parse_args().cpu else time.perf_counter, np.random.default_rng(0)
    list(fl.from_arrays({"n": [0]}).shuffle(0).batch(1))  # For the imports.
    titles = "in order", "library", "shuffled", "library", "by parts"
    print(f"{'rows a second':26}{''.join(f'{title:>12}' for title in titles)}")
    for name, (count, shape, dtype) in SHAPES.items():
        arrays = {"x": draw.integers(0, 32, (count, *shape), "uint8").astype(dtype), "y": draw.integers(0, 10, count)}
        for layout in LAYOUTS:
            with tempfile.TemporaryDirectory() as folder:
                path = write(folder, layout, arrays)
                rates = [
                    rate(ours(path, lambda data: data), clock),
                    rate(in_order(path), clock),
                    rate(ours(path, lambda data: data.shuffle(0)), clock),
                    max(rate(shuffled(path, read), clock, MOST_SECONDS) for read in (row_by_row, sorted_batch)),
                    rate(ours(path, lambda data: data.shuffle(0, window=10_000, parts=True)), clock),
                ]
            print(f"{name:9}{layout:17}{''.join(f'{each:12,.0f}' for each in rates)}", flush=True)


if __name__ == "__main__":
    main()
