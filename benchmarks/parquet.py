"""Parquet at size: one 1.5 GB row group, thousands of columns, repeated strings, and shuffles. For Linux.

It needs about 4 GB of disk, and as much memory to write the files. Each figure is from a new process.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks.scale import anonymous_mb, apart, watch_memory

WIDTHS = (500, 2000, 8000)
WAYS = ("pyarrow", "in order", "one worker", "parts and window")


def documents(count, seed):
    """Of 1,000 bytes of tokens each."""
    import pyarrow as pa

    tokens = np.random.default_rng(seed).integers(0, 50_000, count * 250, dtype=np.int32)
    return pa.table({"n": np.arange(count), "tokens": pa.ListArray.from_arrays(np.arange(count + 1) * 250, tokens)})


def write(name, path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    draw = np.random.default_rng(0)
    if name == "one group":
        blobs = pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(5000), 300_000, [None, pa.py_buffer(draw.bytes(15 * 10**8))]
        )
        pq.write_table(pa.table({"n": np.arange(300_000), "blob": blobs.cast(pa.binary())}), path)
    elif name == "repeats":
        text = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["x" * 10**6])
        pq.write_table(pa.table({"n": np.arange(10_000), "text": text}), path, store_schema=False)
    elif name == "tokens":
        with pq.ParquetWriter(path, documents(1, 0).schema, compression="zstd") as out:
            for seed in range(60):
                out.write_table(documents(25_000, seed))
    elif name == "numbers":
        with pq.ParquetWriter(path, pa.schema({f"x{n}": pa.float64() for n in range(8)})) as out:
            for _ in range(100):
                out.write_table(pa.table({f"x{n}": draw.random(125_000) for n in range(8)}))
    else:
        pq.write_table(pa.table({f"x{n}": draw.random(1000) for n in range(int(name.split()[0]))}), path)


def batches(way, path, size):
    import pyarrow.parquet as pq

    import feedline as fl

    if way == "pyarrow":  # Arrow's arrays alone, in large batches and without holding a whole row group.
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        return map(len, file.iter_batches(16 * size))
    data = fl.from_parquet(path)
    if way == "parts and window":
        data = data.shuffle(0, window=10_000, parts=True)
    data = data.batch(size, ragged=True).options(workers=1) if way == "one worker" else data.batch(size, ragged=True)
    return (len(next(iter(batch.values()))) for batch in data)


def one_pass(way, path, size):
    """Seconds from opening to the last batch, by the clock and of the processor; rows; and the peak of memory."""
    import pyarrow.compute
    import pyarrow.parquet  # noqa: F401

    import feedline as fl

    next(iter(fl.from_arrays(documents(9, 0)).batch(2, ragged=True)))
    peak, start = watch_memory(before := anonymous_mb()), np.array([time.perf_counter(), time.process_time()])
    rows = sum(batches(way, path, size))
    return time.perf_counter() - start[0], time.process_time() - start[1], rows, peak[0] - before


def main():
    cases = {"one group": (WAYS, 256), "repeats": (WAYS[:2], 8), "tokens": (WAYS, 256), "numbers": (WAYS, 1024)}
    cases |= {f"{width} columns": (WAYS[:2], 256) for width in WIDTHS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.parquet", description=__doc__)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), default="build/workloads")
    parser.add_argument("--only", nargs="+", choices=list(cases), default=list(cases))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    (folder := arguments.data / "parquet").mkdir(parents=True, exist_ok=True)
    print(f"{'':32}{'seconds':>9}{'CPU':>7}{'rows/s':>12}{'MB':>7}")
    for name in arguments.only:
        if not (path := folder / f"{name.replace(' ', '-')}.parquet").exists():
            write(name, folder / "writing")
            (folder / "writing").rename(path)
        ways, size = cases[name]
        for way in ways:
            seconds, cpu, rows, peak = apart(one_pass, way, str(path), size, rounds=arguments.rounds, module="parquet")
            print(f"{name:14}{way:18}{seconds:9.2f}{cpu:7.2f}{rows / seconds:12,.0f}{peak:7.0f}", flush=True)


if __name__ == "__main__":
    main()
