"""Read a user's text files."""

import sys
from pathlib import Path

from constrain.cli.terminal import CommandError
from constrain.support.text import as_text


def read_text(path: Path) -> str:
    """The text of a file, or of standard input for `-`, with no byte-order mark or CRLF."""
    return with_plain_newlines(read_as_saved(path))


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_as_saved(path: Path) -> str:
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        return as_text(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CommandError(
            f"{path}, line {line}: the text is not {error.encoding}; save the file as UTF-8"
        ) from error
