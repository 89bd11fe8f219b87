"""Errors that the `aet` command reports in a line, with no traceback."""


class InputError(ValueError):
    """A file, row or option cannot be used. The command exits with 2."""


class Stopped(RuntimeError):
    """The input was in order, but the work could not go on. The command exits with 1."""


class Interrupted(BaseException):
    """A signal stopped the work. The command exits with 128 plus the signal's number.

    Like `KeyboardInterrupt` it is no `Exception`, or a decoder's guard would take it for a damaged file.
    """

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number
