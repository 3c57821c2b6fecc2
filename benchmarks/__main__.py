"""Prints feedline beside its peers, as ratios. Run it on an idle machine.

A run of all workloads and contestants also rewrites the manual's tables and chart.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import chart, data, tables
from benchmarks.race import GIL_SHARE, medians_of, race
from benchmarks.targets import WORKLOADS


def print_figures(figures):
    medians = medians_of(figures)
    for name, each in sorted(figures.items(), key=lambda item: -medians[item[0]]):
        form, unit = (".1%", "") if name.endswith(GIL_SHARE) else (",.0f", "items/s")
        print(f"  {name:48}{medians[name]:14{form}} {unit:7}   ({min(each):{form}} to {max(each):{form}})")


def parsed_options():
    def absolute(path):
        return Path(path).absolute()

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--data", type=absolute, default="build/workloads", help="made if absent")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--save", type=Path, default="build/bench.json", help="a file for every round's figures")
    parser.add_argument("--only", action="append", help="only contestants with this in their name")
    parser.add_argument("--tfx-python", type=absolute, default=sys.executable)
    parser.add_argument("--release-python", type=absolute, help="one with an earlier feedline, to run beside")
    parser.add_argument("--free-threaded-python", type=absolute, help="one without the GIL")
    parser.add_argument("--gil-clock", type=absolute, help="gil_clock.c as a shared library")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    return options


def main():
    options, run = parsed_options(), {}
    options.save.parent.mkdir(parents=True, exist_ok=True)
    for workload in options.workloads or WORKLOADS:
        print(workload, flush=True)
        data.prepare(options.data, workload)
        run[workload] = race(options.data.resolve() / workload, options)
        print_figures(run[workload])
        options.save.write_text(json.dumps(run))
    results = tables.results_in(run)
    for make in tables.TABLES.values():
        print(f"\n{make(results)}")
    if not options.workloads and not options.only:
        tables.write_into_manual(results)
        chart.draw(results)


if __name__ == "__main__":
    main()
