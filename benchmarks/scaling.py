"""How `aet embed`, an epoch of `aet train` and a new head scale with the number of files. Linux only.

python benchmarks/scaling.py SCRATCH [--counts 50000 500000]

Generated images stay in SCRATCH for the next time. Each measurement starts with an empty image cache.
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

AET = (sys.executable, "-m", "aet_ext")
# So small that reading, bookkeeping and writing, which might not scale, outweigh the network, which must.
SIDE = 8
ONE_EPOCH = ("--epochs", "1", "--set", "backbone.width=8", "--set", "training.batch_size=512")
METHOD = ("--method", "avt", "--set", "training.optimizer=adamw")
IN_A_FOLDER, LABELLED = 1000, 100


def generate(scratch: Path, count: int) -> Path:
    folder = scratch / str(count)
    if folder.exists():
        return folder
    rng, encoded = np.random.default_rng(0), []
    for _ in range(IN_A_FOLDER):
        encoded.append(io.BytesIO())
        Image.fromarray(rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)).save(encoded[-1], "png")
    partial = folder.with_suffix(".partial")
    for start in range(0, count, IN_A_FOLDER):
        (inner := partial / f"{start // IN_A_FOLDER:04}").mkdir(parents=True, exist_ok=True)
        for number, content in zip(range(start, count), encoded, strict=False):
            (inner / f"{number:07}.png").write_bytes(content.getvalue())
    return partial.rename(folder)


def label_table(scratch: Path) -> Path:
    rows = "".join(f"0000/{number:07}.png,{number % 10}\n" for number in range(LABELLED))
    (scratch / "labels.csv").write_text(f"path,label\n{rows}", encoding="utf-8")
    return scratch / "labels.csv"


def measure(arguments: list, scratch: Path) -> tuple[float, int]:
    """Seconds, and the main process's peak memory apart from mapped files."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        out = Path(folder, "features.npz" if arguments[0] == "embed" else "run")
        command, peak, start = [*AET, *arguments, "--out", out, "--device", "cpu"], 0, time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | {"AET_CACHE": folder}, stdout=sys.stderr)
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, 1024 * int(found[1]))
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--counts", type=int, nargs=2, default=(50_000, 500_000))
    parser.add_argument(
        "--commands", nargs="+", choices=("embed", "train", "head"), default=("embed", "train")
    )
    options = parser.parse_args()
    scratch, (few, many) = options.scratch, options.counts

    run = scratch / "run"
    if not run.exists():
        command = [*AET, "train", generate(scratch, 100), *METHOD, "--out", run, "--steps=2", "--device=cpu"]
        subprocess.run(command, env=os.environ | {"AET_CACHE": str(scratch)}, stdout=sys.stderr, check=True)
    for name in options.commands:
        arguments = {
            "embed": ["embed", run],
            "train": ["train", *METHOD, *ONE_EPOCH],
            "head": ["train", "--from", run, "--frozen", "--labels", label_table(scratch)],
        }[name]
        counts = (LABELLED if name == "head" else 1, few, many)
        results = {count: measure([*arguments, generate(scratch, count)], scratch) for count in counts}
        print(f"{name}\n| images | seconds | peak memory, MB |\n|---|---|---|")
        for count, (seconds, peak) in results.items():
            print(f"| {count:,} | {seconds:.1f} | {peak / 1e6:.0f} |")
        (start_up, _), (short, low), (long, high) = results.values()
        print(f"time: {long / short:.1f}x, or {(long - start_up) / (short - start_up):.1f}x without start-up")
        print(f"memory: {(high - low) / (many - few):.0f} bytes for each further image", flush=True)


if __name__ == "__main__":
    main()
