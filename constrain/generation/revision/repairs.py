"""What to write in place of a value that the schema has overruled."""

import json
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from constrain.generation.outputs.conflicts import Conflict, Wish
from constrain.generation.outputs.transcript import Transcript
from constrain.grammar.constraints import Choice
from constrain.grammar.grammar import description_of, may_begin_with

# 1.000 may be a thousand, and 12st is a weight.
_ORDINAL = r"(?<!1\d)(?:(?<=1)st|(?<=2)nd|(?<=3)rd)|th"
_NUMBER = re.compile(rf"(-?\d+)(?:\.0?0?|{_ORDINAL})?|(-?\d+\.(?!000$)\d+)")
_DECIMAL = re.compile(r"(-?[0-9]{1,99})\.[0-9]+")
_FIRST_WORDS = re.compile(r"(?P<mark>[.,!?;:*`\"']+(?=\s|$))|(?<=\w\w)(?= )")
_SENTENCE = re.compile(r"[^?\n]*?(?:[.!][\"'*`]*(?=\s|$)|\n)")
_WORDS = re.compile(r"[^\W_]+(?:['.][^\W_]+)*|[+#-]")
_DOUBTS = re.compile(r"\b(?:not?|non|never|nor|neither|cannot|if|whether|than|hardly|far)\b|n't")
_NULLS = ("null", "None")  # The second is for the styles that look like Python.
_BOOLEANS = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_JOINERS = " _-"
_LONGEST_LABEL = 200  # Each character of one takes a reading of the whole output.
_LIKENESS = 0.8  # "city center" and "city centre" have 0.9.


class Repair(NamedTuple):
    value: str
    """As it is to stand in the text. It may yet turn out not to be a whole value."""
    is_wish: bool
    """Whether it is what the model wanted, in another spelling."""


def repairs(transcript: Transcript, conflict: Conflict, wish: Wish) -> Iterator[Repair]:
    """The best first: the model's own value, then null, then a number without its later digits."""
    span, start = conflict.span, transcript.offsets[conflict.position]
    before = transcript.data[: span.start].decode(errors="replace")

    def fits(value: str) -> bool:
        return may_begin_with(transcript.grammar, before + value)

    is_raw = span.kind == "text"
    is_label = is_raw and not span.pointer
    spellings = (Repair(text, is_wish=True) for text in _spellings(wish, is_raw))
    for spelling in _labels(transcript, wish) if is_label else spellings:
        value = _in_any_case(spelling.value, fits)
        if value and (is_label or not is_raw or fits(f"{value}<") or fits(f"{value}\n")):
            yield spelling._replace(value=value)
    if wish.is_preamble:
        return
    written = transcript.data[span.start : span.end].decode(errors="replace")
    is_near = span.kind == "string" and _are_alike(written, wish.text)
    if not is_raw and not is_near:  # In a raw text, null is a word like any other.
        yield from (Repair(null, is_wish=False) for null in _NULLS if fits(null))
    is_number = span.kind == "number" or (is_label and written.isdigit())
    if is_number and (decimal := _DECIMAL.fullmatch(wish.text)) and fits(str(int(decimal[1]))):
        yield Repair(str(int(decimal[1])), is_wish=False)
    if is_number and span.start < start < span.end:
        yield Repair(transcript.data[span.start : start].decode(), is_wish=False)


def _are_alike(written: str, wanted: str) -> bool:
    """Whether the masks have led to nearly the same words, which say more than null would."""
    short, long = sorted((one.strip("\"'").lower() for one in (written, wanted)), key=len)
    if re.search(r"\d", short) or len(long) > _LONGEST_LABEL:
        return False
    if re.match(rf"{re.escape(short)} [^\s\d]+(?!\S)", long):  # "Terminal 2" is another place.
        return True
    return not re.search(r"\d", long) and SequenceMatcher(a=short, b=long).ratio() >= _LIKENESS


def _labels(transcript: Transcript, wish: Wish) -> Iterator[Repair]:
    """A label may stand in marks, or begin or end a sentence. "No idea" is not quite "no"."""
    text = wish.text.lstrip("\"'*`")
    if wish.is_whole:
        yield Repair(text, is_wish=True)
    for end in reversed(list(_FIRST_WORDS.finditer(text))):
        yield Repair(text[: end.start()], is_wish=bool(end["mark"]))
    choice = description_of(transcript.grammar).text
    if wish.is_preamble and isinstance(choice, Choice):
        sentence = _SENTENCE.match(text + "\n" * wish.is_whole)
        words = f" {' '.join(_WORDS.findall(sentence[0].lower()))} " if sentence else ""
        keys = {one: f" {' '.join(_WORDS.findall(one.lower()))} " for one in choice.strings}
        named = [one for one, key in keys.items() if key.strip() and key in words]
        if len(named) == 1 and words.endswith(key := keys[named[0]]):
            is_doubted = _DOUBTS.search(words.removesuffix(key))
            yield from () if is_doubted else [Repair(named[0], is_wish=True)]


def _spellings(wish: Wish, is_raw: bool) -> Iterator[str]:
    text = wish.text
    if not wish.is_whole or text[0] in "[{":
        return
    is_quoted = text[0] in "\"'"
    inner = text[1:-1] if is_quoted else text
    yield text
    if not is_raw:
        yield f"[{text}]"
    if number := _NUMBER.fullmatch(inner):
        yield number[1] or number[2]
    elif inner.lower() in _BOOLEANS:
        yield _BOOLEANS[inner.lower()]
    elif inner.lower() in ("null", "none"):
        yield from () if is_raw else _NULLS
        return
    # A word without quotes may be the first of several, so only a scalar is put in them.
    if not is_raw and (
        text[0] == "'" or (not is_quoted and (number or inner in ("true", "false")))
    ):
        yield json.dumps(inner, ensure_ascii=False)


def _in_any_case(text: str, fits: Callable[[str], bool]) -> str | None:
    """A spelling that fits, and differs at most in its case and in what joins its words."""
    # A mix of cases is deliberate: mW is not MW.
    if re.search("[a-z][A-Z]", text) or len(text) > _LONGEST_LABEL:
        return text if fits(text) else None
    begun = [""]
    for place, character in enumerate(text):
        is_joiner = character in _JOINERS and text[place - 1 : place].isalpha()
        others = _JOINERS if is_joiner else [character.swapcase()]
        choices = dict.fromkeys([character, *others])
        # Two labels may begin alike but for their case, so two beginnings are kept.
        begun = [one + choice for one in begun for choice in choices if fits(one + choice)][:2]
    return next(iter(begun), None)
