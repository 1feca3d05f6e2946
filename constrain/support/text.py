"""The one place where what a user has saved becomes text."""

import json


def as_text(saved: str | bytes | bytearray) -> str:
    """Without a byte-order mark. Bytes are UTF-8, UTF-16 or UTF-32, or raise `UnicodeDecodeError`.

    A string still has its mark if the caller read the file, or if it is a line of joined files.
    """
    text = saved if isinstance(saved, str) else saved.decode(json.detect_encoding(saved))
    return text.lstrip("\ufeff")
