"""Conventional names of tokens that are not text: ends, placeholders and markers."""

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
# In the Harmony format of gpt-oss, `<|end|>` closes a message and the reply goes on.
_HARMONY_END_NAMES = ("<|return|>", "<|endoftext|>", "<|call|>")
_SEPARATOR_NAMES = ("[SEP]", "<sep>")

# `<s>` is missing on purpose: some vocabularies hold it as the HTML tag.
_PLACEHOLDER = re.compile(
    r"""\[(UNK|MASK|PAD|CLS|SEP)\] | <(unk|mask|pad|cls|sep)>
    | [\[<]\|? (unused|reserved|extra_id)[a-z_]*\d+ \|?[\]>]
    | <\|\d+\.\d\d\|>  # a timestamp
    """,
    re.VERBOSE,
)

_CALL_MARKERS = ("<tool_call>", "</tool_call>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]")
# Not every closing tag: `</s>` ends a text, and `[/INST]` a turn.
END_OF_REASONING = re.compile(
    r"[<\[◁]\|?(/|end_(of_)?)(\w+:)?(think|thinking|thought|reasoning)\|?[>\]▷]", re.IGNORECASE
)


def is_conventional_marker(name: str) -> bool:
    """Whether a special token is named like the end of reasoning, or like a part of a tool call."""
    return name in _CALL_MARKERS or is_end_of_reasoning(name)


def is_end_of_reasoning(name: str) -> bool:
    return END_OF_REASONING.fullmatch(name) is not None


def is_placeholder(piece: str) -> bool:
    """Whether a piece is named like `[MASK]`, `<unk>` or `[unused7]`."""
    return _PLACEHOLDER.fullmatch(piece) is not None


def is_bracketed(piece: str) -> bool:
    """Whether a piece is named like `<sop>` or `[gMASK]`."""
    return len(piece) > 2 and piece[0] + piece[-1] in ("<>", "[]")


def conventional_eos(special: Mapping[str, int]) -> list[int]:
    """The special tokens whose names say that they end a text, or else a separator."""
    names = _HARMONY_END_NAMES if _HARMONY_END_NAMES[0] in special else _END_NAMES
    ends = [special[name] for name in names if name in special]
    return ends or [special[name] for name in _SEPARATOR_NAMES if name in special]
