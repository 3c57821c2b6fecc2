"""Draws docs/speed.svg from the file that `python -m benchmarks --save` wrote."""

import json
import statistics
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.__main__ import TARGETS


def ratio(rates):
    medians = {name: statistics.median(each) for name, each in rates.items()}
    return medians["feedline"] / max(
        rate for name, rate in medians.items() if not name.startswith(("feedline", "floor"))
    )


def main(path):
    ratios = {name: ratio(rates) for name, rates in json.loads(Path(path).read_text()).items() if name in TARGETS}
    ratios = dict(sorted(ratios.items(), key=lambda pair: pair[1]))
    axes = (figure := Figure(figsize=(7, 0.8 + 0.27 * len(ratios)), layout="constrained")).subplots()
    axes.bar_label(
        axes.barh(list(ratios), [value - 1 for value in ratios.values()], left=1),
        [f"{v:.1f}" for v in ratios.values()],
        padding=3,
    )
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(0.6, 1.5 * max(ratios.values())), xlabel="feedline's rate over the fastest peer's")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
    axes.minorticks_off()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(Path(__file__).parent.parent / "docs/speed.svg", metadata=dict.fromkeys(["Date", "Creator"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
