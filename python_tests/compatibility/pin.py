"""Records what a release offers and answers, for the tests beside this file to hold every later one to.

PYTHONPATH=RELEASE python python_tests/compatibility/pin.py python_tests/compatibility/format-N

It uses public names only, apart from the parser and a hook that interrupts training, so that it runs on any
release. Runs that are in the folder already are kept.
"""

import contextlib
import csv
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import aet_ext
from aet_ext import cli

PROBE = (torch.arange(2 * 3 * 16 * 16) * 37 % 256).to(torch.uint8).view(2, 3, 16, 16)
STEPS, STOPPED_AT = 20, 16
METHODS = "aet avt sat contrastive-aet pseudo-label-sat supervised dat rotnet mean-teacher"
SMALL = "--backbone small --set backbone.width=2"
RUNS = {method: f"data --method {method} {SMALL}" for method in METHODS.split()} | {
    "no-up": f"data --no-up {SMALL}",
    "no-up-labels": f"data --no-up --method pseudo-label-sat {SMALL}",
    "16-bit": f"data-16-bit --method supervised {SMALL}",
    "timm": "data --method supervised --backbone timm:test_efficientnet --size 16",
}

# Later formats pin what is new in them. These runs are finished, and so have what is fitted at the end.
FINISHED = {
    "calibrated": f"data --method pseudo-label-sat {SMALL}",
    "head": "data --pretrained --method avt --set backbone.width=2 --set backbone.dense_top=false "
    "--set pretrained.name=timm:test_efficientnet --set pretrained.weights=random.pt "
    "--set pretrained.size=[32,32] --set pretrained.bfloat16=false",
    "pool-head": "data --no-up --method pseudo-label-sat --backbone residual --set backbone.width=2",
}


def runs_of(folder):
    if Path(folder).name == "format-1":
        return RUNS
    small = {"avt": RUNS["avt"] + " --set backbone.dense_top=false", "16-bit": RUNS["16-bit"]}
    return small | FINISHED


def aet(*arguments, expect=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert cli.main([str(argument) for argument in arguments]) == expect
    return out.getvalue()


def signatures():
    """Each public name's parameters, with "=" after an optional one. Defaults are free to change."""

    def parameters(function):
        return [
            f"{each.kind.name} {each.name}" + ("" if each.default is each.empty else "=")
            for each in inspect.signature(function).parameters.values()
        ]

    found = {}
    for module in ("aet_ext", "aet_ext.ops", "aet_ext.transforms", "aet_ext.models"):
        for name in importlib.import_module(module).__all__:
            member = getattr(importlib.import_module(module), name)
            is_class = inspect.isclass(member)
            found[f"{module}.{name}"] = (
                [] if is_class and issubclass(member, Exception) else parameters(member)
            )
            ours = (
                [base for base in member.__mro__ if base.__module__.startswith("aet_ext")] if is_class else []
            )
            for key in {key for base in ours for key in vars(base) if not key.startswith("_")}:
                value = getattr(member, key)
                found[f"{module}.{name}.{key}"] = parameters(value) if inspect.isfunction(value) else []
            for field in dataclasses.fields(member) if dataclasses.is_dataclass(member) else ():
                found[f"{module}.{name}.{field.name}"] = []
    return dict(sorted(found.items()))


def in_the_manual(names):
    """Only what the release's manual shows in code is promised."""
    root = Path(aet_ext.__file__).parents[1]
    manual = "".join(
        page.read_text(encoding="utf-8") for page in [root / "README.md", *root.glob("docs/*.md")]
    )
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", manual, re.DOTALL))))
    return {name: value for name, value in names.items() if name.rpartition(".")[2] in shown}


def flags():
    commands = cli._parser()._subparsers._group_actions[0].choices
    return {
        f"{name} {flag}": {"takes_value": action.nargs != 0, "required": action.required}
        for name, command in commands.items()
        for action in command._actions
        for flag in action.option_strings or [action.metavar]
    }


def presets():
    """By the flag that takes each, since their files may move."""
    flag = {"training": "--preset", "budgets": "--budget", "tables": "reproduce"}
    return sorted(
        f"{next((flag[part] for part in path.parts[-3:] if part in flag), '--protocol')} {path.stem}"
        for path in Path(aet_ext.__file__).parent.rglob("*.toml")
    )


def key_paths(value, prefix=""):
    """Every key of a JSON value, as a dotted path."""
    if isinstance(value, list):
        return sorted({path for item in value for path in key_paths(item, prefix)})
    if not isinstance(value, dict):
        return []
    return [
        path for key, item in value.items() for path in [prefix + key, *key_paths(item, f"{prefix}{key}.")]
    ]


def json_keys(folder, scratch):
    run, data = folder / "runs/avt", folder / "data"
    found = {"doctor": key_paths(json.loads(aet("doctor", "--json")))}
    found["doctor"] = [key for key in found["doctor"] if "cuda" not in key]
    for protocol in ("knn", "linear", "decoding", "paper-knn", "heads --steps 1"):
        printed = aet("evaluate", run, data, "--json", "--protocol", *protocol.split())
        found[f"evaluate {protocol}"] = key_paths(json.loads(printed))
    for split in ("train", "test"):
        shutil.copytree(data, scratch / "cifar10" / split)
    for image in (scratch / "cifar10/test").rglob("*.png"):
        Image.open(image).rotate(180).save(image)
    cheap = ["--steps", 1, "--backbone", "small", "--seeds", 1, "--set", "training.batch_size=4"]
    aet("reproduce", "III", "--data", scratch, "--out", scratch / "out", *cheap)
    found["reproduce"] = key_paths(json.loads((scratch / "out/table-III.json").read_text()))
    return found


def answers(run, data, scratch):
    """What a stored run gives: in Python, through each command, and once it has been resumed."""
    run = shutil.copytree(run, scratch / "run")

    def from_model():
        model = aet_ext.load(run)
        images = PROBE[:, : model.encoder.backbone.in_channels]
        images = images.to(torch.int32) * 8 if getattr(model.preprocessing, "units", None) else images
        answer = model.predict(images) if model.uses_labels else model.encode(images).mean((2, 3))
        return answer.detach().tolist()

    found = {"model": from_model(), "evaluate": json.loads(aet("evaluate", run, data, "--json"))}
    pool = [] if aet_ext.Run(run).settings.get("head") else ["--pool", 1]
    aet("embed", run, data, *pool, "--out", scratch / "features.npz")
    with np.load(scratch / "features.npz") as embedded:
        found |= {"paths": embedded["paths"].tolist(), "features": embedded["features"][:, :8].tolist()}
    examples = [] if aet_ext.load(run).uses_labels else ["--examples", data]
    aet("predict", run, data, *examples, "--out", scratch / "labels.csv")
    with (scratch / "labels.csv").open(encoding="utf-8") as table:
        found["confidence"] = [float(row["confidence"]) for row in csv.DictReader(table)]
    aet("train", data, "--resume", run)
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    found["metrics"] = {"steps": [row["step"] for row in rows], "keys": sorted(rows[-1])}
    return found | {"resumed": from_model()}


def _write_16_bit(folder):
    for number, path in enumerate(sorted((folder / "data").rglob("*.png"))):
        deep = folder / "data-16-bit" / path.relative_to(folder / "data")
        deep.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(path).convert("L"), np.uint16) * (4 + number) + 100).save(deep)


def _train(arguments, out):
    from aet_ext.models import Model

    def hook(module, _):
        # A rehearsal comes before the folder does.
        log = out / "metrics.jsonl"
        if (
            isinstance(module, Model)
            and log.exists()
            and len(log.read_bytes().splitlines()) == STOPPED_AT - 1
        ):
            handle.remove()
            signal.raise_signal(signal.SIGTERM)

    handle = torch.nn.modules.module.register_module_forward_pre_hook(hook)
    tiny = f"--steps {STEPS} --set training.batch_size=8 --set training.labeled_batch_size=4"
    tiny += " --set training.precision=float32"  # Processors round bfloat16 in different ways.
    # Where the data was is stored as an absolute path, which would be this machine's.
    with mock.patch.object(Path, "absolute", lambda path: path):
        aet("train", *arguments.split(), *tiny.split(), "--out", out, expect=128 + signal.SIGTERM)
    (out / ".lock").unlink(missing_ok=True)


def _train_to_the_end(arguments, out):
    import timm

    torch.save(timm.create_model("test_efficientnet").state_dict(), "random.pt")
    with mock.patch.object(Path, "absolute", lambda path: path):
        aet("train", *arguments.split(), "--steps", STEPS, "--set", "training.batch_size=8", "--out", out)
    for path in (Path("random.pt"), out / ".lock", out / "resume.safetensors"):
        path.unlink()


def main(folder):
    os.chdir(folder)
    if not Path("data-16-bit").exists():
        _write_16_bit(Path())
    pinned = {}
    for name, arguments in runs_of(Path.cwd()).items():
        if not Path("runs", name).exists():
            (_train_to_the_end if name in FINISHED else _train)(arguments, Path("runs", name))
        with tempfile.TemporaryDirectory() as scratch:
            pinned[name] = answers(Path("runs", name), arguments.split()[0], Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        surface = {"signatures": in_the_manual(signatures()), "flags": flags(), "presets": presets()}
        surface["json_keys"] = json_keys(Path(), Path(scratch))
    for name, content in (("answers.json", pinned), ("surface.json", surface)):
        rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        Path(name).write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
