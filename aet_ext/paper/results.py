"""Our figures beside the paper's, as a JSON object and as Markdown."""

import itertools
import statistics
from typing import Any

from .study import Study
from .table import Cell

Results = dict[str, Any]


def collect(study: Study) -> Results:
    table = study.table
    rows = [
        {
            "name": row.name,
            "paper": list(row.paper),
            "quoted": row.preset is None,
            "ours": [_measure(study, cell) for cell in table.cells(row)],
        }
        for row in table.rows
    ]
    columns = [column.name for column in table.columns]
    return {
        "table": table.numeral,
        "title": table.title,
        "measure": table.measure,
        "reduced_budget": study.budget.description if study.budget.reduced else None,
        "data": {
            name: f"{study.data[name].resolve().name}: {found.catalog.layout}"
            for name, found in sorted(study.inputs.items())
        },
        "note": table.note,
        "columns": columns,
        "rows": rows,
        "orderings": orderings(rows, columns, lower_is_better=table.measure == "error"),
    }


def _measure(study: Study, cell: Cell) -> dict[str, Any]:
    def figure(accuracy: float) -> float:
        return 100 * (1 - accuracy if study.table.measure == "error" else accuracy)

    measurements = study.measurements(cell)
    found = [each.scores(study.device) for each in measurements]
    values = [figure(scores["scores"][cell.score] if cell.score else scores["accuracy"]) for scores in found]
    score = cell.score or next(iter(found[0].get("scores", ())), None)
    best = [
        figure(scores["best_scores"][score]) for scores in found if score in scores.get("best_scores", ())
    ]
    return {
        "mean": statistics.fmean(values),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "values": values,
        "best_epoch": statistics.fmean(best) if best else None,
        "runs": [each.run_folder.name for each in measurements],
    }


def orderings(
    rows: list[dict[str, Any]], columns: list[str], *, lower_is_better: bool
) -> list[dict[str, Any]]:
    """For each pair of our rows in each column: whether the one that the paper has ahead is ahead."""
    sign = 1 if lower_is_better else -1
    found = []
    for index, column in enumerate(columns):
        ranked = sorted(
            (
                sign * float(row["paper"][index].partition("±")[0]),
                sign * row["ours"][index]["mean"],
                row["name"],
            )
            for row in rows
            if not row["quoted"]
        )
        for (paper_a, ours_a, a), (paper_b, ours_b, b) in itertools.combinations(ranked, 2):
            if paper_a < paper_b:
                found.append({"column": column, "ahead": a, "behind": b, "held": ours_a < ours_b})
    return found


def markdown(results: Results) -> str:
    budget = results["reduced_budget"]
    heading = f"## Table {results['table']}: {results['title']}" + (
        f" (reduced budget: {budget})" if budget else ""
    )
    lines = [
        heading,
        "",
        f"{results['measure'].capitalize()} in per cent: **ours** (the paper's). {results['note']}".strip(),
        "",
    ]
    lines += [f"| | {' | '.join(results['columns'])} |", "|---" * (len(results["columns"]) + 1) + "|"]
    for row in results["rows"]:
        if row["quoted"]:
            cells = [f"{row['name']} (quoted)", *(f"({figure})" if figure else "" for figure in row["paper"])]
        else:
            pairs = zip(row["ours"], row["paper"], strict=True)
            cells = [row["name"], *(f"{_figure(ours)} ({figure})" for ours, figure in pairs)]
        lines.append(f"| {' | '.join(cells)} |")
    if any(ours["best_epoch"] is not None for row in results["rows"] for ours in row["ours"]):
        lines += [
            "",
            "Ours is the last epoch. The best is chosen on the test images, as the paper's figure is.",
        ]
    lines += ["", *(f"Data: {description}." for description in results["data"].values())]
    if results["orderings"]:
        lines += ["", *describe_orderings(results["orderings"])]
    return "\n".join(lines) + "\n"


def describe_orderings(compared: list[dict[str, Any]]) -> list[str]:
    """A count, then a line for each pair of rows that came out the other way in some column."""
    failed: dict[tuple[str, str], list[str]] = {}
    for pair in compared:
        if not pair["held"]:
            failed.setdefault((pair["ahead"], pair["behind"]), []).append(pair["column"])
    held = (
        f"{sum(pair['held'] for pair in compared)} of the paper's {len(compared)} orderings of two rows held."
    )
    if not failed:
        return [held]
    listed = [
        f"- {ahead} ahead of {behind}: {', '.join(columns)}" for (ahead, behind), columns in failed.items()
    ]
    return [f"{held} These did not:", "", *listed]


def _figure(ours: dict[str, Any]) -> str:
    spread = "" if ours["deviation"] is None else f" ± {ours['deviation']:.2f}, n={len(ours['values'])}"
    best = "" if ours["best_epoch"] is None else f", best {ours['best_epoch']:.2f}"
    return f"**{ours['mean']:.2f}{spread}**{best}"
