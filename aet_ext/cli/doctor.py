"""The command that checks an installation. It has to work when the kernels do not load."""

import argparse
import dataclasses
import json
import platform
from typing import Any

from .. import __version__
from .._support.errors import Stopped
from . import options


def doctor(parser: argparse.ArgumentParser) -> options.Command:
    """Say what was built and which path will run, and check the kernels on each device."""
    options.add_json(parser)

    def command(as_json: bool) -> None:
        findings = _examine()
        print(json.dumps(findings) if as_json else _describe(findings))
        if not findings["ok"]:
            raise Stopped("the checks failed")

    return command


def _examine() -> dict[str, Any]:
    import torch

    findings: dict[str, Any] = {
        "aet_ext": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
    }
    try:
        from ..ops.diagnosis import check_kernels, describe_build
    except ImportError as error:
        return findings | {"ok": False, "problem": str(error), "build": {}, "devices": {}}

    devices: dict[str, Any] = {}
    for name in ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]:
        device = torch.device(name)
        hardware = platform.machine() if name == "cpu" else torch.cuda.get_device_name(device)
        try:
            checks = [dataclasses.asdict(check) for check in check_kernels(device)]
            devices[name] = {
                "hardware": hardware,
                "ok": all(check["passed"] for check in checks),
                "checks": checks,
            }
        except RuntimeError as error:
            devices[name] = {"hardware": hardware, "ok": False, "checks": [], "problem": str(error)}
    return findings | {
        "ok": all(found["ok"] for found in devices.values()),
        "build": describe_build(),
        "devices": devices,
    }


def _describe(findings: dict[str, Any]) -> str:
    lines = [f"aet-ext {findings['aet_ext']}, Python {findings['python']}, torch {findings['torch']}"]
    build = dict(findings["build"])
    lines += [advice] if (advice := build.pop("advice", None)) else _outline(build)
    for name, found in findings["devices"].items():
        lines.append(f"{name} ({found['hardware']}), against float64 torch:")
        lines += [f"  {found['problem']}"] if "problem" in found else []
        for check in found["checks"]:
            verdict = "ok  " if check["passed"] else "FAIL"
            lines.append(
                f"  {verdict} {check['name']}: error {check['error']:.1e}, allowed {check['tolerance']:.0e}"
            )
    lines.append("All checks passed." if findings["ok"] else findings.get("problem", "Some checks FAILED."))
    return "\n".join(lines)


def _outline(table: dict[str, Any], indent: str = "") -> list[str]:
    lines = []
    for key, value in table.items():
        title = f"{indent}{key.replace('_', ' ')}:"
        if isinstance(value, dict):
            lines += [title, *_outline(value, indent + "  ")]
        else:
            lines.append(
                f"{title} {', '.join(map(str, value)) or 'none' if isinstance(value, list) else value}"
            )
    return lines
