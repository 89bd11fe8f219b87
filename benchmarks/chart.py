"""Draws the chart in docs/ops.md, and writes the table of every case, from the results of a run.

Usage: pytest benchmarks/ --benchmark-only --benchmark-json=results.json
       python benchmarks/chart.py results.json docs/images/operators.png > benchmarks/results/operators-cpu.md
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

CASES = [
    "warp 512x3x32x32 float32",
    "warp 64x3x224x224 float32",
    "warp 64x3x224x224 uint8",
    "warp 1x3x224x224 float32",
    "warp 16x96x48x48 float32, channels-last",
    "bicubic warp 64x3x224x224 float32",
    "antialiased warp 4x3x512x512, shrunk by 4",
    "PairSampler 512x3x32x32",
    "reparameterize 512x192x8x8 and backward",
    "gaussian_nll 4096x1024 and backward",
]


def print_table(runs, processor):
    print("# The operators' speed\n")
    print(f"On one thread of: {processor}. [Operators](../../docs/ops.md#speed) explains.\n")
    print("| case | aet-ext, ms | the others' times, as multiples of that |\n|---|---:|---|")
    for case in dict.fromkeys(run["group"] for run in runs):
        ours, *others = (run for run in runs if run["group"] == case)
        ratios = "; ".join("{contender} {ratio:.2f}x".format(**run["extra_info"]) for run in others)
        print(f"| {case} | {1000 * ours['stats']['median'] / ours['extra_info']['calls']:.3g} | {ratios} |")


def draw_chart(runs, picture):
    figure = Figure(figsize=(11, 10), layout="constrained")
    for axes, case in zip(figure.subplots(5, 2).flat, CASES, strict=True):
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


def main(results, picture):
    record = json.loads(Path(results).read_text())
    draw_chart(record["benchmarks"], picture)
    print_table(record["benchmarks"], record["machine_info"]["cpu"]["brand_raw"])


if __name__ == "__main__":
    main(*sys.argv[1:])
