"""The `aet` command: argument parsing and printing only.

Each command's module has `add_arguments` and `run`, and imports torch only inside `run`.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from .. import __version__
from .._support.errors import InputError, Interrupted, Stopped

_COMMANDS = (
    "demo",
    "train",
    "evaluate",
    "embed",
    "predict",
    "export",
    "report",
    "reproduce",
    "doctor",
)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from .._support.messages import from_command  # Here, since it imports torch.

        with from_command():
            return options.run(options) or 0
    except InputError as error:
        return _fail(str(error), 2)
    except Interrupted as error:
        return _fail(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except (Stopped, OSError, ImportError) as error:
        return _fail(str(error), 1)


def _parser() -> argparse.ArgumentParser:
    # Without abbreviations, a new flag cannot break a command line that worked.
    parser = argparse.ArgumentParser(
        prog="aet", description="Learn image features by autoencoding transformations.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"aet-ext {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f".{name}", __name__)
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _fail(message: str, code: int) -> int:
    print(f"aet: {message}", file=sys.stderr)
    return code
