"""The format of a model's tool calls, and their identifiers."""

import secrets
from typing import Any

from constrain.framing.calls import FORMATS, FormatName


def guess_call_format(tokenizer: Any, template: str) -> FormatName:
    """By the marker in the template, or else among the tokens. Hermes needs no token of its own."""
    names: tuple[FormatName, ...] = ("hermes", "mistral", "llama3")
    for place in (template, tokenizer.get_vocab()):
        for name in names:
            if FORMATS[name].opener in place:
                return name
    return "hermes"


def new_call_identifier(call_format: FormatName) -> str:
    letters = secrets.token_hex(12)
    # Mistral's templates refuse any other length when the call comes back as history.
    return letters[:9] if call_format == "mistral" else f"call_{letters}"
