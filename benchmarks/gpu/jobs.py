"""Each job returns Markdown, or raises. The package is imported only once it has been built."""

import contextlib
import functools
import importlib.util
import io
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
_PYTEST = (sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "--continue-on-collection-errors")
_ON_THE_GPU = "cuda and not on_host"
_TWO_STEPS = {"steps": 2, "batch_size": 2, "labeled_batch_size": 2}
_PLAIN_STEPS = {"precision": "float32", "compile": False}


@dataclass(frozen=True)
class Place:
    data: Path
    work: Path
    rehearsal: bool

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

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
        """With no GPU the cases on one do not exist, so a rehearsal lists the files' others."""
        return (*_PYTEST, *arguments, *(("--collect-only", "-q") if self.rehearsal else ("-k", selection)))

    def aet(self, *arguments: object) -> str:
        from aet_ext.cli import main

        words = [*map(str, arguments), "--device", self.device]
        with contextlib.redirect_stdout(io.StringIO()) as out:
            code = main(words)
        if code == 130:
            raise KeyboardInterrupt
        text = f"$ aet {' '.join(words)}\n{out.getvalue()}".replace(f"{self.work}/", "")
        if code:
            raise RuntimeError(f"{text}exited with {code}")
        return text.replace(str(self.data), self.data.name)

    def train(self, name: str, *options: object) -> str:
        run = self.work / name
        if (run / "run.json").exists():
            return self.aet("train", "--resume", run)
        return self.aet("train", self.cifar, "--out", run, *options)

    def length(self, minutes: float) -> tuple[object, ...]:
        return ("--steps", 2) if self.rehearsal else ("--minutes", minutes)


def tests(place: Place) -> str:
    # Only files that name a device, so that the others' dependencies are not needed.
    files = [
        str(path.relative_to(ROOT))
        for path in sorted(ROOT.glob("python_tests/**/test_*.py"))
        if any(word in path.read_text(encoding="utf-8") for word in ("device", "cuda", "(backend"))
    ]
    workers = ("-n", "4") if importlib.util.find_spec("xdist") else ()
    return _block(_run(*place.pytest(*workers, *files)))


def commands(place: Place) -> str:
    shutil.rmtree(place.work / "demo", ignore_errors=True)
    run = place.work / "classifier"
    return _block(
        place.aet("demo", "--out", place.work / "demo", *place.length(0.2)),
        place.train(run.name, "--no-pretrained", "--labels-per-class", 100, *place.length(0.2)),
        place.aet("evaluate", run, place.cifar),
        place.aet("predict", run, place.cifar, "--out", place.work / "labels.csv", "--overwrite"),
    )


def cells(*wanted: tuple[str, str], column: str | None = None, least_side: int = 8) -> Callable[[Place], str]:
    """A job for rows of the paper's tables, each given by its table and name."""

    def job(place: Place) -> str:
        from aet_ext.paper.budget import read_budget

        from ..rows import measure

        budget = read_budget("gpu")
        if place.rehearsal:
            tiny = {"training": _TWO_STEPS | _PLAIN_STEPS}
            budget = budget.further(["two steps"], 1, tiny | {"images": {"size": [least_side] * 2}}, tiny)
        return "\n".join(
            measure(table, [row], [column] if column else [], budget, place.cifar, place.work, place.device)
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
    "commands": commands,
    "warp": timings("warp"),
    "bound": cells(("I", "Supervised NIN")),
    "rotnet": cells(("II", "RotNet"), ("III", "RotNet")),
    "aet": cells(("II", "AET-project"), ("III", "AET-project")),
    "avt": cells(("II", "AVT-project"), ("III", "AVT-project")),
    "sat": cells(("VIII", "Supervised-only"), ("VIII", "SAT"), column="4000 labels", least_side=12),
    "default": default,
    "kernels": timings("gaussian", "pairs", "step"),
    "sanitizer": sanitizer,
}
