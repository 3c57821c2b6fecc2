"""Runs the contestants of one workload in turns, so that a slow minute on the machine hits all alike."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.targets import ROWS
from benchmarks.worker import CONTESTANTS

ROOT = Path(__file__).parent.parent
# The ways in which one of feedline's contestants is also run. They follow its name.
ONE_WORKER, AVX2, RELEASED, FIRST_PASS = ", one worker", ", AVX2", ", last release", ", first pass"
COLD, GIL_SHARE = ", cold", ", GIL share"
COLD_ROUNDS = 3


class Worker:
    def __init__(self, stack, folder, name, way="", python=sys.executable, **environment):
        self.name, self.log = name + way, stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        command = [python, "-m", "benchmarks.worker", folder, folder.name, name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        process = subprocess.Popen(command, text=True, cwd=ROOT, env=os.environ | environment, **pipes)
        self.process, self.greeting = stack.enter_context(process), {}

    def receive(self):
        line = self.process.stdout.readline()
        if not line:
            self.log.seek(0)
            raise SystemExit(f"{self.name} failed:\n{self.log.read()}")
        return json.loads(line)

    def ask(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return self.receive()


def is_peer(name):
    return not name.startswith(("feedline", "floor")) and not name.endswith(COLD)


def fastest(medians, names):
    return max(names, key=medians.get, default=None)


def medians_of(figures):
    return {name: statistics.median(each) for name, each in figures.items()}


def check_values(workers):
    """Each must deliver as many items as the first, with the same sum."""
    first, *others = [worker for worker in workers if worker.greeting["values"]] or [None]
    for worker in others:
        (items, total), (expected_items, expected_total) = worker.greeting["values"], first.greeting["values"]
        if items != expected_items or not math.isclose(total, expected_total, rel_tol=1e-4):
            raise SystemExit(
                f"{worker.name} gave {items, total}, but {first.name} gave {expected_items, expected_total}."
            )


def started(stack, folder, options):
    """By name, all that are installed, once each has made its warm-up pass."""
    rows, workers = [row.contestant for row in ROWS if row.workload == folder.name], []
    for name in CONTESTANTS[folder.name]:
        if options.only and not any(word in name for word in options.only):
            continue
        python = options.tfx_python if name == "tfx-bsl" else sys.executable
        if python := options.free_threaded_python if name.endswith("free-threaded") else python:
            workers.append(Worker(stack, folder, name, python=python))
        if name in rows:
            workers.append(Worker(stack, folder, name, AVX2, FEEDLINE_SIMD="avx2"))
        if name in rows and options.gil_clock:
            workers.append(Worker(stack, folder, name, GIL_SHARE, LD_PRELOAD=str(options.gil_clock)))
        if name in rows and options.release_python:
            workers.append(Worker(stack, folder, name, RELEASED, options.release_python))
    for worker in workers:
        worker.greeting = worker.receive()
        if "missing" in worker.greeting:
            print(f"  {worker.name} is left out: {worker.greeting['missing']} is not installed")
    return {worker.name: worker for worker in workers if "missing" not in worker.greeting}


def measures_for(workers):
    """By name, a worker and what to ask it."""
    measures = {}
    for name, worker in workers.items():
        if not name.endswith(GIL_SHARE):
            measures[name] = worker, "rate"
        elif worker.greeting["has_dataset"]:
            measures[name] = worker, "gil share"
        if name + AVX2 in workers and worker.greeting["has_dataset"]:
            measures[name + ONE_WORKER] = worker, "workers", 1
            measures |= {name + FIRST_PASS: (worker, "first pass")} if name.endswith("feedline") else {}
    return measures


def cannot_win(name, medians):
    """A peer under a third of the rate of a better one of its kind need not go on. tf.data is also a kind by itself."""
    kind = [other for other in medians if is_peer(other) and (other.startswith("tf.data") or "tf.data" not in name)]
    return is_peer(name) and medians[name] < medians[fastest(medians, kind)] / 3


def cold_rates(workers, names):
    rates = defaultdict(list)
    for name in names * COLD_ROUNDS:
        for worker in workers.values():  # A page stays in the cache while any process has it mapped.
            worker.ask("drop")
        rates[name + COLD].append(workers[name].ask("cold rate"))
    return rates


def race(folder, options):
    """Each measure's figure in each round."""
    with contextlib.ExitStack() as stack:
        workers, figures = started(stack, folder, options), defaultdict(list)
        check_values(workers.values())
        measures = measures_for(workers)
        for number in range(options.rounds):
            for name, (worker, *command) in measures.items():
                if not number or not cannot_win(name, medians_of(figures)):
                    figures[name].append(worker.ask(*command))
        if "feedline" + FIRST_PASS in measures and hasattr(os, "posix_fadvise"):
            peer = fastest(medians_of(figures), filter(is_peer, figures))
            figures |= cold_rates(workers, ["feedline", *filter(None, [peer])])
        return figures
