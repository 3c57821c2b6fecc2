"""Draws docs/speed.svg."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.race import ROOT

TICKS = [1, 2, 5, 10, 20, 50]


def draw(results):
    rows = sorted((result.over("", result.peer), result.row.name, result.row.target) for result in results)
    ratios, names, targets = zip(*rows, strict=True)
    axes = (figure := Figure(figsize=(7, 0.8 + 0.27 * len(rows)), layout="constrained")).subplots()
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1)
    axes.plot(targets, names, "k|", markersize=12, label="target")
    for ratio, name, target in rows:
        axes.text(1.06 * max(ratio, target), name, f"{ratio:.1f}", verticalalignment="center")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(0.8, 1.5 * max(*ratios, *targets)), xlabel="feedline's rate over the fastest peer's")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.minorticks_off()
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedline"}):
        figure.savefig(ROOT / "docs/speed.svg", metadata=dict.fromkeys(["Date", "Creator"]))
