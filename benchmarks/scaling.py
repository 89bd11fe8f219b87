"""How each command scales with the number of files. Linux only.

python benchmarks/scaling.py SCRATCH [--counts 20000 200000]

Generated images stay in SCRATCH for the next time. Each measurement starts with an empty image cache.
"""

import argparse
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
COMMANDS = ("embed", "train", "head", "labelled-head", "predict", "suggest", "audit")


def generate(scratch: Path, count: int) -> Path:
    folder = scratch / str(count)
    if folder.exists():
        return folder
    rng, partial = np.random.default_rng(0), folder.with_suffix(".partial")
    for number in range(count):
        (inner := partial / f"{number // IN_A_FOLDER:04}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(200, size=(SIDE, SIDE, 3), dtype=np.uint8)
        pixels[number % SIDE] += 55  # Its class, for the label tables.
        Image.fromarray(pixels).save(inner / f"{number:07}.png")
    return partial.rename(folder)


def label_table(scratch: Path, count: int) -> Path:
    rows = "".join(f"{n // IN_A_FOLDER:04}/{n:07}.png,{n % SIDE}\n" for n in range(count))
    (table := scratch / f"labels-{count}.csv").write_text(f"path,label\n{rows}", encoding="utf-8")
    return table


def measure(arguments: list, scratch: Path) -> tuple[float, int]:
    """Seconds, and the main process's peak memory apart from mapped files."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        out = Path(folder, {"embed": "features.npz", "train": "run"}.get(arguments[0], "table.csv"))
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
    parser.add_argument("--counts", type=int, nargs=2, default=(20_000, 200_000))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    options = parser.parse_args()
    scratch, (few, many) = options.scratch, options.counts

    run, head = scratch / "run", ["train", "--from", scratch / "run", "--frozen", "--labels"]
    for out, words in {
        run: ["train", *METHOD, "--steps=2"],
        scratch / "head": [*head, label_table(scratch, LABELLED)],
    }.items():
        if not out.exists():
            command = [*AET, *words, generate(scratch, LABELLED), "--out", out, "--device=cpu"]
            subprocess.run(
                command, env=os.environ | {"AET_CACHE": str(scratch)}, stdout=sys.stderr, check=True
            )

    def arguments(name: str, count: int) -> list:
        return {
            "embed": ["embed", run],
            "train": ["train", *METHOD, *ONE_EPOCH],
            "head": [*head, label_table(scratch, LABELLED)],
            "labelled-head": [*head, label_table(scratch, count)],
            "predict": ["predict", scratch / "head"],
            "suggest": ["suggest", scratch / "head", "--no-labels", "--count", str(1 + count // 40)],
            "audit": ["audit", scratch / "head"],
        }[name] + [generate(scratch, count)]

    for name in options.commands:
        results = {count: measure(arguments(name, count), scratch) for count in (LABELLED, few, many)}
        print(f"{name}\n| images | seconds | peak memory, MB |\n|---|---|---|")
        for count, (seconds, peak) in results.items():
            print(f"| {count:,} | {seconds:.1f} | {peak / 1e6:.0f} |")
        _, (short, low), (long, high) = results.values()
        print(f"time: {long / short:.1f}x")
        print(f"memory: {(high - low) / (many - few):.0f} bytes for each further image", flush=True)


if __name__ == "__main__":
    main()
