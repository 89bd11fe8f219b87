"""Draws the chart in docs/benchmarks.md from the results of a run.

Usage: pytest benchmarks/ --benchmark-only --benchmark-json=results.json
       python benchmarks/chart.py results.json docs/images/operators.png
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

CASES = [
    "warp 512x3x32x32 float32",
    "warp 64x3x224x224 float32",
    "warp 1x3x224x224 float32",
    "PairSampler 512x3x32x32",
    "reparameterize 512x192x8x8 and backward",
    "gaussian_nll 4096x1024 and backward",
]


def main(results, picture):
    runs = json.loads(Path(results).read_text())["benchmarks"]
    figure = Figure(figsize=(11, 6), layout="constrained")
    for axes, case in zip(figure.subplots(3, 2).flat, CASES, strict=True):
        ratios = {
            run["extra_info"]["contender"]: run["extra_info"]["ratio"] or 1
            for run in runs
            if run["group"] == f"{case}, cpu" and "," not in run["extra_info"]["contender"]
        }
        colours = [{"aet-ext": "tab:blue", "copy": "lightgrey"}.get(name, "grey") for name in ratios]
        axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.3gx", padding=3)
        axes.set(title=case, xticks=[], xmargin=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Time as a multiple of aet-ext's, on one thread")
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
