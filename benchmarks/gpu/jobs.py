"""Each job returns Markdown, or raises. The package is imported only once it has been built."""

import contextlib
import functools
import importlib.util
import io
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from .commands import STEPS, Commands

ROOT = Path(__file__).resolve().parents[2]
_PYTEST = (sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "--continue-on-collection-errors")
_ON_THE_GPU = "cuda and not on_host"
_FEW_STEPS = {"training": {"steps": STEPS, "batch_size": 2, "labeled_batch_size": 2}}


@dataclass(frozen=True)
class Place:
    data: Path
    work: Path
    rehearsal: bool
    only: tuple[str, ...] = ()

    @contextlib.contextmanager
    def gpu(self) -> Iterator[None]:
        """A rehearsal pretends one, and keeps what that computes out of the real cache of features."""
        if not self.rehearsal:
            yield
            return
        from .pretend import pretend_gpu

        with mock.patch.dict(os.environ, AET_CACHE=str(self.work / "cache")), pretend_gpu():
            yield

    @functools.cached_property
    def cifar(self) -> Path:
        from .pack import unpack

        return unpack(self.data, self.work) if self.data.suffix == ".zip" else self.data

    def build(self) -> None:
        if not (self.rehearsal or (ROOT / "aet_ext/ops/libaet_cuda.so").exists()):
            card = "{}.{}".format(*torch.cuda.get_device_capability())
            _run(
                sys.executable,
                "setup.py",
                "build_ext",
                "--inplace",
                AET_BUILD_CUDA="1",
                TORCH_CUDA_ARCH_LIST=card,
            )

    def pytest(self, *arguments: str, selection: str = _ON_THE_GPU) -> tuple[str, ...]:
        """A rehearsal only lists the cases."""
        listing = ("-p", "benchmarks.gpu.pretend.plugin", "--collect-only", "-q") if self.rehearsal else ()
        return (*_PYTEST, *arguments, "-k", selection, *listing)

    def aet(self, *arguments: object, expect: int = 0) -> str:
        from aet_ext.cli import main

        words = list(map(str, arguments))
        with self.gpu(), contextlib.redirect_stdout(io.StringIO()) as out:
            code = main(words)
        if code == 130:
            raise KeyboardInterrupt
        text = f"$ aet {' '.join(words)}\n{out.getvalue()}".replace(f"{self.work}/", "")
        if code != expect:
            raise RuntimeError(f"{text}exited with {code}")
        return text.replace(str(self.data), self.data.name)

    def train(self, name: str, *options: object) -> str:
        run = self.work / name
        if (run / "run.json").exists():
            return self.aet("train", "--resume", run)
        return self.aet("train", self.cifar, "--out", run, *options)

    def length(self, minutes: float) -> tuple[object, ...]:
        return ("--steps", 2) if self.rehearsal else ("--minutes", minutes)


def stand_in(folder: Path) -> Path:
    """Noise in CIFAR-10's place, with as many labels of each class as table VIII takes."""
    folder.mkdir(parents=True, exist_ok=True)
    pixels, labels = (
        np.random.default_rng(0).integers(256, size=(810, 8, 8, 3), dtype=np.uint8),
        np.arange(810) % 2,
    )
    np.savez(
        folder / "noise.npz", x_train=pixels[10:], y_train=labels[10:], x_test=pixels[:10], y_test=labels[:10]
    )
    return folder / "noise.npz"


def tests(place: Place) -> str:
    # Only files that name a device, so that the others' dependencies are not needed.
    files = [
        str(path.relative_to(ROOT))
        for path in sorted(ROOT.glob("python_tests/**/test_*.py"))
        if any(word in path.read_text(encoding="utf-8") for word in ("device", "cuda", "(backend"))
    ]
    workers = ("-n", "4") if importlib.util.find_spec("xdist") else ()
    return _block(_run(*place.pytest(*workers, *files)))


def commands(*, compiled: bool) -> Callable[[Place], str]:
    def job(place: Place) -> str:
        """A part that fails leaves the others to run."""
        texts, failed = [], []
        for name, part in Commands(place, place.work / "commands", compiled=compiled).parts().items():
            if name in place.only or not place.only:
                try:
                    texts.append(part())
                except Exception:
                    failed.append(f"== {name}\n{traceback.format_exc()}")
                    print(failed[-1], file=sys.stderr)  # The time may run out before the result is written.
        if failed:
            raise RuntimeError("".join([f"{len(failed)} failed, and {len(texts)} passed\n", *failed]))
        return _block(*texts)

    return job


def cells(*wanted: tuple[str, str], column: str | None = None, least_side: int = 8) -> Callable[[Place], str]:
    """A job for rows of the paper's tables, each given by its table and name."""

    def job(place: Place) -> str:
        from aet_ext.paper.budget import read_budget

        from ..rows import measure

        budget = read_budget("gpu")
        if place.rehearsal:
            tiny = _FEW_STEPS | {"images": {"size": [least_side] * 2}}
            budget = budget.further([f"{STEPS} steps"], 1, tiny, _FEW_STEPS)
        with place.gpu():
            return "\n".join(
                measure(table, [row], [column] if column else [], budget, place.cifar, place.work, "cuda")
                for table, row in wanted
            )

    return job


def default(place: Place) -> str:
    return _block(
        place.train("default", "--method", "contrastive-aet", *place.length(2)),
        place.aet("evaluate", place.work / "default", place.cifar),
    )


def timings(*files: str) -> Callable[[Place], str]:
    paths = [f"benchmarks/test_{name}.py" for name in files]
    return lambda place: _block(_run(*place.pytest(*paths, "--benchmark-only", "--benchmark-quiet")))


def sanitizer(place: Place) -> str:
    names = (
        "warp",
        "warp_gradients",
        "bicubic",
        "antialias",
        "views",
        "homography",
        "sampling",
        "gaussian_loss",
    )
    command = place.pytest(
        *(f"python_tests/ops/test_{name}.py" for name in names), selection="cuda and not gradcheck"
    )
    checker = (
        ()
        if place.rehearsal
        else ("compute-sanitizer", "--error-exitcode=1", "--kernel-name", "kns=run_threads")
    )
    # Without torch's cache each tensor is its own allocation, so a read past it shows.
    return _block(_run(*checker, *command, PYTORCH_NO_CUDA_MEMORY_CACHING="1"))


def _run(*command: str, **environment: str) -> str:
    # Under a parallel pytest, its variables would tell the inner one that it is a worker and cannot time.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(
        command,
        cwd=ROOT,
        env=inherited | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    text = f"$ {' '.join(command)}\n{result.stdout}".replace(sys.executable, "python").replace(f"{ROOT}/", "")
    if result.returncode:
        raise RuntimeError(f"{text}exited with {result.returncode}")
    return text


def _block(*texts: str) -> str:
    return f"```text\n{''.join(texts)}```"


JOBS: dict[str, Callable[[Place], str]] = {
    "tests": tests,
    "commands": commands(compiled=False),
    "warp": timings("warp"),
    "bound": cells(("I", "Supervised NIN")),
    "rotnet": cells(("II", "RotNet"), ("III", "RotNet")),
    "aet": cells(("II", "AET-project"), ("III", "AET-project")),
    "avt": cells(("II", "AVT-project"), ("III", "AVT-project")),
    "sat": cells(("VIII", "Supervised-only"), ("VIII", "SAT"), column="4000 labels", least_side=12),
    "default": default,
    "compiled": commands(compiled=True),
    "kernels": timings("gaussian", "pairs", "step"),
    "sanitizer": sanitizer,
}
