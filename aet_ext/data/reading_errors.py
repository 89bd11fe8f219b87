"""Turns a parser's complaint into an error that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._support.errors import InputError


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Parsers answer damage with a dozen kinds of exception.
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise InputError(f"cannot read {path} as {kind}: {detail}") from error
