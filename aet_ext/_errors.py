"""The one error that means "fix what you gave us", as opposed to a fault of ours."""


class InputError(ValueError):
    """A file, row or option cannot be used. The `aet` command prints the message and exits with 2."""
