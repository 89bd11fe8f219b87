"""The `aet` command: flags to calls, and printing.

Each command is a function that adds its flags and returns what to call. Only that call imports torch.
"""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Sequence

from .. import __version__
from .._support.errors import InputError, Interrupted, Stopped
from . import doctor, labelling, training, using

_COMMANDS = (
    *(training.demo, labelling.label, training.train),
    *(using.evaluate, using.embed, using.predict, using.suggest, using.audit, using.export, using.report),
    *(training.reproduce, doctor.doctor),
)


def main(arguments: Sequence[str] | None = None) -> int:
    keywords = vars(_parser().parse_args(arguments))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a pipe a code page that lacks most scripts.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments is None:  # The process is ours.
            _import_torch()
        from .._support import messages
        from ..config.tables import parse_override

        if keywords.get("settings"):
            keywords["settings"] = [parse_override(text) for text in keywords["settings"]]
        with messages.from_command():
            if text := keywords.pop("command")(**keywords):
                messages.result(text)
        return 0
    except InputError as error:
        return _fail(str(error), 2)
    except Interrupted as error:
        return _fail(str(error), 128 + error.signal_number)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except (Stopped, OSError, ImportError) as error:
        return _fail(str(error), 1)


def _import_torch() -> None:
    """Python would search its objects for garbage over and over, and again on leaving, and find none."""
    gc.disable()
    try:
        import torch  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)


def _parser() -> argparse.ArgumentParser:
    # Without abbreviations, a new flag cannot break a command line that worked.
    parser = argparse.ArgumentParser(
        prog="aet", description="Learn image features by autoencoding transformations.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"aet-ext {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for declare in _COMMANDS:
        text = declare.__doc__
        command = commands.add_parser(declare.__name__, help=text, description=text, allow_abbrev=False)
        command.set_defaults(command=declare(command))
    return parser


def _fail(message: str, code: int) -> int:
    print(f"aet: {message}", file=sys.stderr)
    return code
