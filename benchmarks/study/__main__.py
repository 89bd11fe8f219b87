"""Trains and scores the methods of each plan at equal minutes, and writes a table and a chart."""

import argparse
import sys
from pathlib import Path

from aet_ext._support.errors import InputError, Interrupted
from aet_ext.config.tables import preset_names

from .comparison import Comparison
from .plan import PLANS, read_plan
from .report import write_report
from .workers import finish


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("plans", nargs="+", metavar="PLAN", help=f"a .toml file, or: {preset_names(PLANS)}")
    parser.add_argument("--data", type=Path, required=True, help="a labelled data set with a test split")
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="the same one resumes")
    parser.add_argument(
        "--workers", type=int, default=1, metavar="N", help="runs at a time, sharing the cores"
    )
    options = parser.parse_args()
    try:
        plans = {Path(name).stem: read_plan(name) for name in options.plans}
        if len(plans) < len(options.plans) or options.workers < 1:
            raise InputError("expected plans with different names, and at least one worker")
        # All the timing happens here, while nothing else runs.
        comparisons = {name: Comparison(plan, options.data, options.out) for name, plan in plans.items()}
        finish([entry for each in comparisons.values() for entry in each.entries], options.workers)
        for name, comparison in comparisons.items():
            print(write_report(comparison, options.out / f"{name}-{options.data.resolve().stem}"))
    except InputError as error:
        parser.error(str(error))
    except (Interrupted, KeyboardInterrupt):
        parser.exit(130, "stopped; the same command goes on from here\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
