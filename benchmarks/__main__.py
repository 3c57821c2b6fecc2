"""Prints feedline beside its peers, as ratios. Run it on an idle machine."""

import argparse
import contextlib
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import data
from benchmarks.worker import CONTESTANTS

RELEASE = "released "
# Times the fastest peer.
TARGETS = {"records_fixed": 10, "records_ragged": 5, "records_wide": 5, "records_gzip": 3, "audio": 3}
TARGETS |= {"flow_small": 5, "flow_large": 1.5, "frames": 0.95, "request": 4, "trivial_step": 10, "slow_step": 1.7}
TARGETS |= {
    "records_jpeg": 1,
    "records_text": 1,
    "audio_44k": 1,
    "audio_fft400": 1,
    "write_dicts": 5,
    "write_arrays": 30,
    "speech": 5.5,
    "audio_resampled": 3.5,
    "speech_augmented": 1,
    "photos": 1.05,
    "video": 1,
    "tokens": 20,
    "series": 25,
    "tar_small": 2,
    "huggingface": 5,
}


class Worker:
    def __init__(self, python, folder, workload, name, stack, prefix=""):
        self.name, self.log = prefix + name, stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [python, "-m", "benchmarks.worker", folder, workload, name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = stack.enter_context(
            subprocess.Popen(command, text=True, cwd=Path(__file__).parent.parent, **pipes)
        )
        self.greeting = self.receive()

    def receive(self):
        line = self.process.stdout.readline()
        if not line:
            self.log.seek(0)
            raise SystemExit(f"{self.name} failed:\n{self.log.read()}")
        return json.loads(line)

    def measure(self):
        print(file=self.process.stdin, flush=True)
        return self.receive()


def check_values(workers):
    """Each must deliver as many items as the first, with the same sum."""
    first, *others = [worker for worker in workers if worker.greeting["values"]] or [None]
    for worker in others:
        (items, total), (expected_items, expected_total) = worker.greeting["values"], first.greeting["values"]
        if items != expected_items or not math.isclose(total, expected_total, rel_tol=1e-4):
            raise SystemExit(
                f"{worker.name} gave {items, total}, but {first.name} gave {expected_items, expected_total}."
            )


def race(workload, options):
    """Each contestant's rates. They take turns, so that a slow minute on the machine hits all alike."""
    with contextlib.ExitStack() as stack:
        workers, folder = [], options.data / workload
        for name in CONTESTANTS[workload]:
            if options.only and not any(word in name for word in options.only):
                continue
            python = options.tfx_python if name == "tfx-bsl" else sys.executable
            worker = Worker(python, folder, workload, name, stack)
            if "missing" in worker.greeting:
                print(f"  {name} is left out: {worker.greeting['missing']} is not installed")
            else:
                workers.append(worker)
                if options.release_python and name.startswith("feedline"):
                    released = Worker(options.release_python, folder, workload, name, stack, RELEASE)
                    workers += [released] * ("missing" not in released.greeting)
        check_values(workers)
        rounds = [[worker.measure() for worker in workers] for _ in range(options.rounds)]
        return dict(zip((worker.name for worker in workers), zip(*rounds, strict=True), strict=True))


def report(workload, rates):
    medians = {name: statistics.median(each) for name, each in rates.items()}
    for name, each in sorted(rates.items(), key=lambda item: -medians[item[0]]):
        print(f"  {name:40}{medians[name]:14,.0f} items/s   ({min(each):,.0f} to {max(each):,.0f})")

    def ratio(ours, others, target):
        if ours in medians and (others := [name for name in others if name in medians]):
            best = max(others, key=medians.get)
            print(f"  => {ours} is {medians[ours] / medians[best]:.2f}x {best} (target {target}x)")

    peers = [name for name in medians if not name.startswith(("feedline", "floor", RELEASE))]
    ratio("feedline", peers, TARGETS[workload])
    ratio("feedline, from its cache", peers, 50)
    ratio("feedline, cached pixels", peers, 5)
    ratio(
        "feedline to_tf()", [name for name in medians if name.startswith("tf.data")], 1 if workload == "frames" else 1.5
    )
    ratio(
        "feedline to_tf(graph=True)",
        [name for name in medians if name.startswith("tf.data") and "numpy" not in name],
        0.8,
    )
    ratio("feedline, shuffled", ["feedline"], 0.6)
    ratio("feedline", ["feedline, one worker"], 1.7)
    for name in medians:
        ratio(name, [RELEASE + name], 1)


def without_release(rates):
    return {name: each for name, each in rates.items() if not name.startswith(RELEASE)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument(
        "--data", type=lambda path: Path(path).resolve(), default="build/workloads", help="made if absent"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--save", type=Path, help="a JSON file for the rates, from which benchmarks.chart draws")
    parser.add_argument("--only", action="append", help="only contestants with this in their name")
    parser.add_argument("--tfx-python", type=lambda path: Path(path).absolute(), default=sys.executable)
    parser.add_argument(
        "--release-python", type=lambda path: Path(path).absolute(), help="one with an earlier feedline, to run beside"
    )
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(TARGETS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    rates = {}
    for workload in options.workloads or TARGETS:
        print(workload, flush=True)
        data.prepare(options.data, workload)
        rates[workload] = race(workload, options)
        report(workload, rates[workload])
    if options.save:
        options.save.write_text(json.dumps({key: without_release(own) for key, own in rates.items()}))


if __name__ == "__main__":
    main()
