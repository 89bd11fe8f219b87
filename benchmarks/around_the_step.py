"""What a run loses to its monitor, and to another busy process.

python -m benchmarks.around_the_step DATA [--minutes 1] [--no-up] [--labels-per-class N] [--busy]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import aet_ext
from aet_ext.tasks.monitor import Monitor
from aet_ext.training import loop


def measure(data: Path, **keywords: Any) -> tuple[float, float]:
    """Steps a second, and the monitor's share of the time from its first measurement to its last."""
    seconds: Counter[str] = Counter()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            seconds[name] += time.perf_counter() - start
            return result

        return call

    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch.object(loop, "train", timed("loop", loop.train)),
        mock.patch.object(Monitor, "__init__", timed("before", Monitor.__init__)),
        mock.patch.object(Monitor, "measure", timed("during", Monitor.measure)),
    ):
        steps = aet_ext.train(data, out, pretrained=False, **keywords).settings["training"]["steps"]
    share = (seconds["before"] + seconds["during"]) / (seconds["before"] + seconds["loop"])
    return steps / (seconds["loop"] - seconds["during"]), share


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=1.0)
    parser.add_argument("--no-up", dest="upright", action="store_false")
    parser.add_argument("--labels-per-class", type=int)
    parser.add_argument("--busy", action="store_true", help="run it again, beside an endless loop")
    keywords = vars(parser.parse_args())
    busy = keywords.pop("busy")
    quiet, share = measure(**keywords)
    print(f"quiet: {quiet:.1f} steps a second, and the monitor takes {share:.1%}", flush=True)
    if busy:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                rate, _ = measure(**keywords)
            finally:
                other.kill()
        print(f"beside a busy process: {rate:.1f} steps a second, {rate / quiet:.0%} of that")


if __name__ == "__main__":
    main()
