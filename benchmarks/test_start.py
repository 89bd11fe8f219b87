"""How soon the command answers."""

import subprocess
import sys

import pytest

from benchmarks.contenders import OURS, cpu_only

COMMANDS = {OURS: ["-m", "aet_ext", "--help"], "Python alone": ["-c", "pass"]}


@pytest.mark.parametrize("contender", COMMANDS)
def test_help(measure, device, contender):
    cpu_only(contender, device, *COMMANDS)
    command = [sys.executable, *COMMANDS[contender]]
    measure("aet --help", contender, lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
