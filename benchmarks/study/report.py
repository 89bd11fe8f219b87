"""A finished comparison as a table, as JSON and as a chart of accuracy against time."""

import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from aet_ext.runs.folder import RunFolder

from .comparison import Comparison, Trial
from .pace import CPU

_UNTRAINED = "untrained"


def write_report(comparison: Comparison, stem: Path) -> str:
    """Writes `stem` with .md, .json and .png added, and returns the Markdown."""
    plan = comparison.plan
    by_method = {name: [each for each in comparison.entries if each.method == name] for name in plan.methods}
    rows = {
        name: {"steps": comparison.steps[name], "scores": _scores(entries, plan.protocols, "accuracy")}
        for name, entries in by_method.items()
    }
    if not plan.labels_per_class:
        first = next(iter(by_method.values()))
        rows[_UNTRAINED] = {"steps": 0, "scores": _scores(first, plan.protocols, "untrained_accuracy")}
    split = "validation" if plan.validation else "test"
    seeds = ", ".join(map(str, plan.seeds))
    caption = f"{plan.description} Per cent of {split} images; {plan.minutes:g} minutes; seeds {seeds}."
    text = f"{caption}\n\n{table(rows, plan.protocols)}"
    Path(f"{stem}.md").write_text(text, encoding="utf-8")
    Path(f"{stem}.json").write_text(
        json.dumps({"caption": caption, "rows": rows}, indent=2), encoding="utf-8"
    )
    _chart(by_method, comparison).savefig(f"{stem}.png", dpi=80)
    return text


def table(rows: dict[str, dict[str, Any]], columns: tuple[str, ...]) -> str:
    """Each cell is the mean over the seeds, with their sample deviation if there are several."""
    lines = [f"| method | steps | {' | '.join(columns)} |", "|---|" + "---:|" * (1 + len(columns))]
    for name, row in rows.items():
        cells = [
            f"{statistics.fmean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if values[1:] else "")
            for values in (row["scores"][column] for column in columns)
        ]
        lines.append(f"| {name} | {row['steps']:,} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _scores(entries: list[Trial], protocols: tuple[str, ...], key: str) -> dict[str, list[float]]:
    return {
        protocol: [100 * entry.tasks[index].scores(CPU)[key] for entry in entries]
        for index, protocol in enumerate(protocols)
    }


def _chart(by_method: dict[str, list[Trial]], comparison: Comparison) -> Figure:
    """From the measurements that training makes on the way: the mean over the seeds, and their range."""
    plan = comparison.plan
    runs = {
        name: [RunFolder(entry.tasks[0].run_folder) for entry in entries]
        for name, entries in by_method.items()
    }
    measured = {
        name: [[row for row in run.checkpoints.metrics() if "knn" in row] for run in each]
        for name, each in runs.items()
    }
    classifiers = all(each[0] and "accuracy" in each[0][0] for each in measured.values())
    key = "accuracy" if classifiers else "knn"
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, each in measured.items():
        minutes = [plan.minutes * row["step"] / comparison.steps[name] for row in each[0]]
        values = 100 * np.array([[row[key] for row in rows] for rows in each])
        (line,) = axes.plot(minutes, values.mean(0), marker="o", label=name)
        axes.fill_between(minutes, values.min(0), values.max(0), color=line.get_color(), alpha=0.15)
    score = "classifier" if classifiers else "kNN"
    axes.set(xlabel="minutes", ylabel=f"{score} accuracy on a cut of the training images, %", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
