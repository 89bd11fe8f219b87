"""Runs the jobs that need a GPU, most needed first, and writes each one's result to a file of its own.

The same command goes on where it stopped, and passes over a job that has a result for today's code.
"""

import argparse
import hashlib
import os
import platform
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import torch

from .commands import PARTS
from .jobs import JOBS, ROOT, Place, stand_in

RESULTS = ROOT / "benchmarks/results/gpu"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument(
        "--data", type=Path, help="CIFAR-10, or the copy from benchmarks.gpu.pack; a rehearsal needs none"
    )
    parser.add_argument(
        "--results", type=Path, metavar="FOLDER", help="benchmarks/results/gpu, or a rehearsal's WORK/results"
    )
    parser.add_argument("--work", type=Path, help="for the runs: build/gpu, or build/rehearsal")
    parser.add_argument("--minutes", type=float, default=8.5, help="then it saves its work and stops")
    parser.add_argument(
        "--rehearse", action="store_true", help="a few steps of everything, on a pretended GPU"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=(),
        choices=PARTS,
        metavar="PART",
        help=f"of the commands: {', '.join(PARTS)}",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]!r}")
    options.work = options.work or ROOT / "build" / ("rehearsal" if options.rehearse else "gpu")
    options.results = options.results or (options.work / "results" if options.rehearse else RESULTS)
    if options.data is None:
        if not options.rehearse:
            parser.error("give --data")
        options.data = stand_in(options.work)
    if not options.data.exists():
        parser.error(f"{options.data} does not exist")
    if not (options.rehearse or torch.cuda.is_available()):
        parser.error(f"torch {torch.__version__} sees no GPU; --rehearse needs none")
    if options.rehearse and options.results.resolve() == RESULTS:
        parser.error("a rehearsal is no result: give it another --results")

    place = Place(options.data.resolve(), options.work.resolve(), options.rehearse, tuple(options.only))
    options.results.mkdir(parents=True, exist_ok=True)
    alarm = threading.Timer(60 * options.minutes, os.kill, (os.getpid(), signal.SIGINT))
    alarm.start()
    try:
        place.build()
        passed = [run(name, place, options.results / f"{name}.md") for name in options.jobs or JOBS]
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        return 130
    finally:
        alarm.cancel()
    return 0 if all(passed) else 1


def run(name: str, place: Place, result: Path) -> bool:
    code = f"code {code_digest()}"
    if (
        result.exists()
        and f"# {name}: passed" in (text := result.read_text(encoding="utf-8"))
        and code in text
    ):
        print(f"{name}: has a result already")
        return True
    start = time.monotonic()
    try:
        outcome, text = (
            "partly passed" if place.only and name in ("commands", "compiled") else "passed",
            JOBS[name](place),
        )
    except Exception:  # The next job may still work, and the card is not to be had again.
        outcome, text = "FAILED", f"```text\n{traceback.format_exc()}```"
    card = (
        f"a rehearsal with a pretended GPU on {platform.machine()}"
        if place.rehearsal
        else torch.cuda.get_device_name()
    )
    result.write_text(
        f"# {name}: {outcome}\n\n`python -m benchmarks.gpu {name} --data {place.data.name}`\n\n"
        f"{card}, torch {torch.__version__}, CUDA {torch.version.cuda}, {code}. "
        f"Its last sitting took {time.monotonic() - start:.0f} s.\n\n{text}\n",
        encoding="utf-8",
    )
    print(f"{name}: {outcome}, in {result}")
    return outcome != "FAILED"


def code_digest() -> str:
    kinds = (".py", ".toml", ".h", ".cpp", ".cu")
    files = sorted(
        path for top in ("aet_ext", "csrc") for path in (ROOT / top).rglob("*") if path.suffix in kinds
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:10]


if __name__ == "__main__":
    sys.exit(main())
