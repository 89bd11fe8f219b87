"""Changes one thing in a row of the paper's tables, to test why an ordering fails at the `cpu` budget.

python -m benchmarks.explain_orders CIFAR --out tables [--only NAME ...]
"""

import argparse
from pathlib import Path
from typing import NamedTuple

from aet_ext.config.tables import Table, merge
from aet_ext.paper.budget import read_budget

from .rows import measure


class Trial(NamedTuple):
    table: str
    row: str
    change: Table
    columns: tuple[str, ...] = ()
    seeds: int = 1


_HYBRID = [{"name": "quarter-turn"}, {"name": "projective", "quarter_turns": False}]
_ENDS = ("1000 labels", "all (50000)")
TRIALS = {
    "turn-as-a-class": Trial("III", "AET-project", {"transform": {"name": "compose", "parts": _HYBRID}}),
    "fixed-variance": Trial("III", "AVT-project", {"model": {"log_var_scale": 0.0}}),
    "as-few-labelled-batches": Trial(
        "VIII", "Supervised-only", {"training": {"steps": 3000, "batch_size": 32, "weight_decay": 0.1}}, _ENDS
    ),
    "heavier-labels": Trial(
        "VIII", "SAT", {"model": {"label_weight": 10.0, "entropy_weight": 1.0}}, _ENDS[:1]
    ),
    "two-seeds-of-sat": Trial("VIII", "SAT", {}, _ENDS[:1], seeds=2),
    "two-seeds-of-mean-teacher": Trial("VIII", "Mean Teacher", {}, _ENDS[:1], seeds=2),
    "as-few-steps": Trial("VIII", "Mean Teacher", {"training": {"steps": 3000}}, _ENDS[:1]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=list(TRIALS))
    options = parser.parse_args()
    for name in options.only:
        trial = TRIALS[name]
        change = merge({"training": {"precision": "bfloat16"}}, trial.change)
        budget = read_budget("cpu").further([name], trial.seeds, change, {})
        print(measure(trial.table, [trial.row], trial.columns, budget, options.data, options.out, "cpu"))


if __name__ == "__main__":
    main()
