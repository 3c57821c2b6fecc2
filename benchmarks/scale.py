"""What size does: start-up, time and memory at ten times the data, and a cold page cache. For Linux.

It repeats the files of the workloads, and needs about 6 GB of disk. Each figure is from a new process.
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks import data

WORKLOADS = (
    "records_fixed",
    "records_ragged",
    "records_wide",
    "records_gzip",
    "flow_small",
    "flow_large",
    "audio",
    "frames",
)


def files_of(folder):
    return sorted(str(path) for path in folder.rglob("*") if path.is_file() and path.suffix != ".csv")


def pipeline(workload, paths, is_shuffled):
    import feedline as fl

    source = (fl.from_tfrecord if workload.startswith("records") else fl.from_files)(paths)
    source = source.shuffle(0) if is_shuffled else source
    if workload.startswith("records"):
        return source.batch(256, ragged=True)
    if workload == "audio":
        return source.map(fl.Audio(16_000), "path").map(fl.LogMel(16_000, 400, 160, 64), "path").batch(32, pad=0)
    if workload == "frames":
        return source.map(fl.Frame(dtype="float32"), "path").batch(16)
    flows = source.map(fl.Layout("w: int32; h: int32; flow: float32[h, w, 2]"), "path")
    return flows.select("flow").batch(8 if workload == "flow_large" else 64)


def anonymous_mb():
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().split("\n") if "RssAnon" in line)
        / 1e3
    )


def one_pass(workload, folder, times, is_shuffled=False, is_cold=False):
    """Seconds, and the peak of anonymous memory above the imports."""
    import feedline

    for name in dir(feedline):  # Each is imported at its first use.
        getattr(feedline, name)
    if workload == "frames":
        import pandas  # noqa: F401
    paths, peak = files_of(Path(folder)), [before := anonymous_mb()]
    dataset = pipeline(workload, paths * times, is_shuffled)
    dataset.head(1)
    for path in paths if is_cold else ():
        with open(path) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def watch():
        while True:
            peak[0] = max(peak[0], anonymous_mb())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    for _ in dataset:
        pass
    return time.perf_counter() - start, peak[0] - before


def first_batch(pattern, is_shuffled):
    import feedline as fl

    start = time.perf_counter()
    source = (fl.from_csv if pattern.endswith(".csv") else fl.from_tfrecord)(pattern)
    next(iter((source.shuffle(0) if is_shuffled else source).batch(256, ragged=True)))
    return time.perf_counter() - start


def import_time():
    """Alone, and with what a first dataset loads."""
    import numpy

    start = time.perf_counter()
    import feedline as fl

    alone = time.perf_counter() - start
    next(iter(fl.from_arrays({"n": numpy.arange(9)}).batch(2)))
    return alone, time.perf_counter() - start


def apart(function, *arguments, rounds=3, module="scale"):
    """The median, by the first figure."""
    code = f"import json, benchmarks.{module} as s; print(json.dumps(s.{function.__name__}(*{arguments!r})))"
    return sorted(json.loads(subprocess.check_output([sys.executable, "-c", code])) for _ in range(rounds))[rounds // 2]


def make_large(root):
    if not (root / "large/manifest.csv").exists():
        (root / "large").mkdir(exist_ok=True)
        records = b"".join(Path(path).read_bytes() for path in files_of(root / "records_ragged"))
        for number in range(-(-5 * 10**9 // len(records))):
            (root / f"large/{number:03}.tfrecord").write_bytes(records)
        rows = (f"clips/{n % 1000:03}/{n:07}.wav,{n % 10}\n" for n in range(5_000_000))
        (root / "large/manifest.csv").write_text("path,label\n" + "".join(rows))
        os.sync()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), default="build/workloads")
    root = parser.parse_args().data
    for workload in WORKLOADS:
        data.prepare(root, workload)
    make_large(root)
    alone, used = apart(import_time, rounds=9)
    print(f"import feedline: {alone * 1000:.0f} ms after NumPy, and {used * 1000:.0f} ms up to a first batch")
    for name in ("*.tfrecord", "manifest.csv"):
        in_order, shuffled = (apart(first_batch, str(root / "large" / name), order) for order in (False, True))
        print(f"first batch of {name}: {in_order:.2f} s in order, {shuffled:.2f} s shuffled")
    print(f"{'':16}{'seconds':>9}{'10x data':>9}{'MB':>7}{'10x data':>9}{'30x data':>9}{'cold':>7}{'shuffled':>9}")
    for workload in WORKLOADS:
        where = workload, str(root / workload)
        (short, small), (long, large) = apart(one_pass, *where, 1), apart(one_pass, *where, 10, rounds=1)
        cold = [
            apart(one_pass, *where, 1, order and "gzip" not in workload, True, rounds=1)[0] for order in (False, True)
        ]
        largest = apart(one_pass, *where, 30, rounds=1)[1]  # A short pass ends before its buffers have all been made.
        figures = f"{short:9.2f}{long:9.2f}{small:7.0f}{large:9.0f}{largest:9.0f}{cold[0]:7.2f}{cold[1]:9.2f}"
        print(f"{workload:16}{figures}", flush=True)


if __name__ == "__main__":
    main()
