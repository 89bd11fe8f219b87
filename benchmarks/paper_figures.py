"""The figures that the manual sets beside the paper's: runs of the `cpu` budget, a few at a time.

python -m benchmarks.paper_figures CIFAR avt rotnet --out tables [--minutes 60] [--seed 0]

Each run is added to results/paper-figures.json, from which the chart is drawn again. At 60 minutes, the runs
and scores are those of `aet reproduce --budget cpu` with the same `--out`. Keep the machine idle meanwhile.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import cpuinfo
import torch
from matplotlib.figure import Figure

from aet_ext._support.devices import working_on
from aet_ext.config.tables import Table, merge
from aet_ext.paper.budget import read_budget
from aet_ext.paper.study import Study
from aet_ext.paper.table import Cell, read_table

RECORD = Path(__file__).parent / "results/paper-figures.json"
CHART = Path(__file__).parents[1] / "docs/images/paper.png"


class Score(NamedTuple):
    protocol: str
    key: str | None = None
    labels_per_class: int | None = None


class Method(NamedTuple):
    preset: str
    # The first is charted, and the others are measured only for a whole hour's run.
    scores: tuple[str, ...]
    change: Table = {}


SCORES = {
    "III": Score("paper-knn", "5"),
    "IV, 20": Score("few-labels", "conv", 20),
    "IV, 100": Score("few-labels", "conv", 100),
    "II": Score("conv", "conv"),
    "VIII": Score("classifier", None, 100),
}
METHODS = {
    "avt": Method("cifar10-avt", ("III", "IV, 20", "IV, 100", "II")),
    "aet": Method("cifar10-aet", ("III",)),
    "rotnet": Method("cifar10-rotnet", ("III",)),
    "avt-no-corners": Method("cifar10-avt", ("III",), {"model": {"corner_weight": 0.0}}),
    "sat": Method("cifar10-sat", ("VIII",)),
    "supervised": Method("cifar10-supervised-only", ("VIII",)),
}
PANELS = {
    "III": ("no labels: 5 nearest neighbours", {"the paper's AVT": 21.62, "the paper's RotNet": 25.01}),
    "VIII": ("1,000 labels", {"the paper's SAT": 14.89, "the paper's Mean Teacher": 21.55}),
}


def measure(name: str, minutes: float, seed: int, data: Path, out: Path) -> dict[str, Any]:
    method, budget = METHODS[name], read_budget("cpu")
    is_whole = minutes == budget.run_settings(method.preset)["training"]["minutes"]
    if change := merge(method.change, {} if is_whole else {"training": {"minutes": minutes}}):
        budget = budget.further([], None, change, {})
    errors, took = {}, None
    with working_on("cpu") as device:
        study = Study(read_table("III"), budget, data, out, device)
        for title in method.scores if is_whole else method.scores[:1]:
            score = SCORES[title]
            measurement = study.measurement(study.work(Cell(method.preset, *score, 1), seed))
            is_new, start = not measurement.run_folder.exists(), time.monotonic()
            config = measurement.finished_run(device).config
            if is_new:
                took = round((time.monotonic() - start) / 60, 1)
            found = measurement.scores(device)
            errors[title] = round(
                100 * (1 - (found["scores"][score.key] if score.key else found["accuracy"])), 2
            )
    return {
        "method": name,
        "minutes": minutes,
        "minutes_taken": took,
        "seed": seed,
        "processor": "{brand_raw}, family {family}".format(**cpuinfo.get_cpu_info()),
        "threads": torch.get_num_threads(),
        "precision": config.training.precision,
        "width": config.backbone["width"],
        "steps": config.steps,
        "errors": errors,
    }


def draw_chart(runs: list[dict[str, Any]]) -> Figure:
    """A point is a finished run. A line joins one method's means in one precision."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (score, (title, published)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        names = [name for name, method in METHODS.items() if method.scores[0] == score]
        for name, precision in sorted(
            {(run["method"], run["precision"]) for run in runs if run["method"] in names}
        ):
            points = [
                (run["minutes"], run["errors"][score])
                for run in runs
                if (run["method"], run["precision"]) == (name, precision)
            ]
            lengths, colour = sorted({x for x, _ in points}), f"C{names.index(name)}"
            means = [statistics.fmean(y for x, y in points if x == length) for length in lengths]
            style = "-" if precision == "float32" else "--"
            axes.plot(lengths, means, style, color=colour, label=f"{name}, {precision}")
            axes.scatter(*zip(*points, strict=True), color=colour, s=18)
        for label, error in published.items():
            axes.axhline(error, color="grey", linestyle=":")
            axes.annotate(label, (0.01, error), xycoords=("axes fraction", "data"), color="grey", va="bottom")
        axes.set(
            title=title, xscale="log", xlabel="minutes on two cores", ylabel="test error, %", xlim=(0.8, 75)
        )
        axes.set_xticks(ticks := [1, 4, 15, 60], map(str, ticks))
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("methods", nargs="+", choices=METHODS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--record", type=Path, default=RECORD)
    parser.add_argument("--chart", type=Path, default=CHART)
    options = parser.parse_args()
    for name in options.methods:
        run = measure(name, options.minutes, options.seed, options.data, options.out)
        print(json.dumps(run))
        before = json.loads(options.record.read_bytes()) if options.record.exists() else []
        keys = ("method", "minutes", "seed", "precision")
        others = []
        for each in before:
            if any(each[key] != run[key] for key in keys):
                others.append(each)
            elif run["minutes_taken"] is None and each["steps"] == run["steps"]:
                # Scoring a finished run again does not time its training.
                run["minutes_taken"] = each["minutes_taken"]
        lines = ",\n".join(map(json.dumps, [*others, run]))
        options.record.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
        draw_chart([*others, run]).savefig(options.chart, dpi=90)


if __name__ == "__main__":
    main()
