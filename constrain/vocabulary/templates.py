"""A tokenizer's chat template, in a form that outlives the tokenizer."""

from typing import Any

Template = tuple[str, tuple[tuple[str, str], ...]]
"""Its Jinja text, and the special tokens that it may name, such as `eos_token`."""


def template_of(tokenizer: Any, text: str | None = None) -> Template | None:
    """That of a transformers tokenizer or processor. `text` takes the place of its own."""
    own = text or getattr(tokenizer, "chat_template", None)
    if isinstance(own, dict):
        own = own.get("tool_use") or own.get("default")
    inner = getattr(tokenizer, "tokenizer", None)
    if not isinstance(own, str) or not own:
        return None if inner is None else template_of(inner)
    named = getattr(tokenizer if inner is None else inner, "special_tokens_map", {})
    return own, tuple((name, token) for name, token in named.items() if isinstance(token, str))
