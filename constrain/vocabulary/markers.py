"""Conventional names of tokens that are not text, for tokenizers that do not flag them."""

import re
from collections.abc import Mapping

_END_NAMES = (
    "</s>",
    "<eos>",
    "[EOS]",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
)
_SEPARATOR_NAMES = ("[SEP]", "<sep>")

# `<s>` is missing on purpose: some vocabularies hold it as the HTML tag.
_PLACEHOLDER = re.compile(
    r"""\[(UNK|MASK|PAD|CLS|SEP)\] | <(unk|mask|pad|cls|sep)>
    | [\[<]\|? (unused|reserved|extra_id)[a-z_]*\d+ \|?[\]>]
    | <\|\d+\.\d\d\|>  # a timestamp
    """,
    re.VERBOSE,
)


def is_placeholder(piece: str) -> bool:
    """Whether a piece is named like `[MASK]`, `<unk>` or `[unused7]`."""
    return _PLACEHOLDER.fullmatch(piece) is not None


def conventional_eos(special: Mapping[str, int]) -> list[int]:
    """The special tokens whose names say that they end a text, or else a separator."""
    ends = [special[name] for name in _END_NAMES if name in special]
    return ends or [special[name] for name in _SEPARATOR_NAMES if name in special]
