"""Errors that the `aet` command reports in a line, with no traceback."""


class InputError(ValueError):
    """A file, row or option cannot be used. The command exits with 2."""


class Stopped(RuntimeError):
    """The input was in order, but the work could not go on. The command exits with 1."""


class Interrupted(Exception):
    """A signal stopped training, after a checkpoint. The command exits with 128 plus the signal's number."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
