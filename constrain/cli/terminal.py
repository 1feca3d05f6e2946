"""Messages and progress bars, on standard error. Nothing that a user wrote is read as markup."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console

from constrain.errors import ConstrainError
from constrain.support.progress import Progress

_LONGEST_MESSAGE = 600  # A message may quote input of any size.


class CommandError(Exception):
    """A failure whose message already names its cause and place."""


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def complain(message: str, *, level: str = "error") -> None:
    print(f"{level}: {one_line(message)}", file=sys.stderr)


def one_line(message: str) -> str:
    """`message` without line breaks or terminal control codes, and of a readable length."""
    line = " ".join(part.strip() for part in message.splitlines() if part.strip())
    if len(line) > _LONGEST_MESSAGE:
        line = line[:_LONGEST_MESSAGE] + " ..."
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, CommandError | ConstrainError | OSError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}"


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Give a function that advances the bar. The bar shows only on a terminal."""
    with closing(Progress(title, total)) as progress:
        yield progress.advance
