"""Leaves out the optional members that the model never meant to write, and could only make up.

A model that wants the key "price", which the schema lacks, has already written the comma and the
quote when the masks stop it. They lead it to some other key, and it fills that, whether or not it
has anything to say. Often it has: it wanted "type", was led to "eatType", and the value is right.
So such a member goes only if the prompt does not mention its key and the model is unsure of its
value. Nor does any go before the model has shown that it takes its values from the prompt, since
whoever asks for a story wants it made up.

The member is cut from the output alone. The model goes on with it in its context, which costs no
pass, and keeps the masks from leading it to that key again.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress, groupby
from typing import Any

from constrain.core._native import Ban
from constrain.generation.outputs.confidence import confidence_of
from constrain.generation.outputs.transcript import Step, Transcript
from constrain.grammar.grammar import Grammar, description_of, has_quotes, reader_of
from constrain.grammar.matcher import Matcher, ending_of
from constrain.replies.reading.cursor import Cursor, Lexeme
from constrain.replies.reading.parts import find_parts
from constrain.replies.reading.spans import Span
from constrain.schema.places import pointer
from constrain.vocabulary import tokens_of

# The confidence that a value needs if the prompt has its words, and if it has not.
_ENOUGH_IF_FOUND, _ENOUGH_OTHERWISE = 0.1, 0.9
_ENOUGH_FOR_A_QUOTE = 0.3  # The prompt has its words whatever the model meant.
_LONGEST_VALUE = 16  # In tokens. Any longer one has a low confidence, and would hold up a stream.
_STEM = 3  # Fewer letters than this are found in any text.
_MOST_WORDS = 12
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\WA-Z\d_]*|\d+")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


def can_lose_members(grammar: Grammar) -> bool:
    """Not if a Pydantic validator may need one, which the masks cannot know."""
    description = description_of(grammar)
    loader = description.answer and description.answer.convert
    return description.layout.is_document and not getattr(loader, "relates_fields", False)


class Inventions:
    """A filter for the steps of one JSON document. It takes a new matcher for its own use."""

    def __init__(self, grammar: Grammar, matcher: Matcher, prompt: Callable[[], str]) -> None:
        self._grammar = grammar
        self._prompt = prompt
        self._reader = reader_of(grammar)
        self._cursor: Cursor | None = None
        self._answer_start = 0
        self._steps: list[Step] = []
        self._is_kept = bytearray()
        """For each byte of those steps."""
        self._done = 0
        """The steps before this one are in the output, or have been left out."""
        self._copied = 0
        """How many more strings came from the prompt than the model made up of its own accord."""
        self._cut_start: int | None = None
        """The end of the last value, while the member after it may have to go."""
        self._key: Lexeme | None = None
        """That of the open member, if the masks led to it and the prompt does not mention it."""
        self._followed = 0
        self.matcher = matcher
        """Once a member has gone, it follows the output."""
        self.output: list[Step] = []
        self.left_out: list[tuple[str, Any]] = []
        """The pointer and the value of each member that has gone."""
        self.is_stuck = False
        """A later step needs a member that has gone, so the rest has to be written again."""

    def take(self, steps: Sequence[Step], *, has_ended: bool) -> list[Step]:
        """The steps that can be passed on. However they come in, the output is the same."""
        if self.is_stuck:
            return []
        if has_ended and not self._steps and all(step.ban is Ban.NONE for step in steps):
            return list(steps)
        start = len(self.output)
        self._steps += steps
        self._reader.feed(step.token for step in steps)
        self._is_kept += b"\1" * (len(self._reader.data) - len(self._is_kept))
        for lexeme in self._new_lexemes():
            self._read(lexeme)
        if has_ended or (self._key and self._is_long(self._key, len(self._steps) - 1)):
            self._cut_start = None
        self._pass_on()
        return self.output[start:]

    def _new_lexemes(self) -> list[Lexeme]:
        reader = self._reader
        if self._cursor is None:
            start = find_parts(reader.text, reader.layout, is_whole=False).answer_start
            if start is None:
                return []
            self._answer_start = len(reader.text[:start].encode())
            self._cursor = Cursor(self._answer_start)
        cursor = self._cursor
        return cursor.feed(bytes(reader.data[cursor.offset + len(cursor.pending) :]))

    def _read(self, lexeme: Lexeme) -> None:
        if lexeme.kind in (",", ":"):
            return
        if lexeme.kind == "key":
            self._key = lexeme if self._was_led_to(lexeme) and not self._is_named(lexeme) else None
            self._cut_start = self._cut_start if self._key else None
            return
        key, start = self._key, self._cut_start
        self._key = self._cut_start = None
        if lexeme.kind in ("{", "["):
            return
        if key and start is not None and self._is_invented(key, lexeme, start):
            self._cut(start, lexeme)
        elif lexeme.kind == "string":
            self._copied += 1 if self._is_found(lexeme) else 0 if key else -1
        if self._copied > 0 and lexeme.path and isinstance(lexeme.path[-1], str):
            self._cut_start = lexeme.end

    def _was_led_to(self, key: Lexeme) -> bool:
        """Not if the model wanted "nearby" for "near", or "Date" for "start_date"."""
        for position in range(self._position(key.start + 1), self._position(key.end - 2) + 1):
            step, offset = self._steps[position], self._reader.offsets[position]
            if step.ban is Ban.GRAMMAR and step.banned_favourite is not None:
                favourite = self._grammar.vocabulary.decode([step.banned_favourite])
                begun = self._reader.data[key.start : offset].decode(errors="replace")
                name = self._text(key).lower()
                stem = (begun + favourite).strip(' \n,":').lower()[:_STEM]
                return not (stem == name or (len(stem) == _STEM and stem in name))
        return False

    def _is_named(self, key: Lexeme) -> bool:
        words = self._words(key)
        telling = [word for word in words if len(word) >= _STEM] or words
        return any(word in self._evidence for word in telling)

    def _is_found(self, value: Lexeme) -> bool:
        words = self._words(value)
        return 2 * sum(word in self._evidence for word in words) >= len(words) > 0

    def _is_long(self, key: Lexeme, position: int) -> bool:
        return position - self._position(key.end) > _LONGEST_VALUE

    def _is_invented(self, key: Lexeme, value: Lexeme, start: int) -> bool:
        kind = value.kind
        if kind not in ("string", "number", "literal") or self._text(value) == "null":
            return False
        # Only what comes after a number says that it is over.
        last = self._position(value.end - (kind != "number"))
        if self._is_long(key, last) or any(
            map(_has_report, self._steps[self._position(start) : last + 1])
        ):
            return False
        transcript = Transcript(self._grammar, self._reader, self._steps, None)
        confidence = confidence_of(transcript, Span("", kind, value.start, value.end))
        if not self._is_found(value):
            return confidence < _ENOUGH_OTHERWISE or self._was_steered(value)
        if kind == "string" and has_quotes(self._grammar):
            return confidence < _ENOUGH_FOR_A_QUOTE or self._was_steered(value)
        return confidence < _ENOUGH_IF_FOUND

    def _was_steered(self, value: Lexeme) -> bool:
        """Whether the model would have begun it otherwise. Then its confidence says little."""
        step = self._steps[self._position(value.start + (value.kind == "string"))]
        if step.ban is not Ban.GRAMMAR or step.banned_favourite is None:
            return False
        favourite = self._grammar.vocabulary.decode([step.banned_favourite])
        return not self._text(value).lower().startswith(favourite.strip(' :"').lower())

    def _cut(self, start: int, value: Lexeme) -> None:
        """Unless the schema needs those bytes. Then what would end the document with them fails."""
        self._cut_start, end = start, value.end
        self._pass_on()
        self._cut_start, last = None, self._position(end - 1)
        if self.is_stuck or not self._catch_up():
            return
        whole, cut = self.matcher.fork(), self.matcher.fork()
        if not _accepts(whole, self._without_cuts(last + 1)):
            return
        self._is_kept[start:end] = bytes(end - start)
        ending = ending_of(whole)
        if (
            ending is not None
            and _accepts(cut, self._without_cuts(last + 1))
            and all(map(cut.accept, ending))
            and cut.is_complete
        ):
            parsed = json.loads(self._reader.data[value.start : end], strict=False)
            self.left_out.append((pointer((None, *value.path)), parsed))
        else:
            self._is_kept[start:end] = b"\1" * (end - start)

    def _pass_on(self) -> None:
        end = len(self._steps)
        if self._cut_start is not None:
            end = self._position(self._cut_start)
            while end > self._done and self._is_touched(end - 1):
                end -= 1
        if not self.is_stuck:
            steps, self._done = self._without_cuts(end), max(end, self._done)
            self.output += steps or ()
            if self.left_out and (not self._catch_up() or steps is None):
                del self.output[self._followed :]
                self.is_stuck = True

    def _catch_up(self) -> bool:
        """Whether the matcher takes all of the output."""
        for step in self.output[self._followed :]:
            if not self.matcher.accept(step.token):
                return False
            self._followed += 1
        return True

    def _without_cuts(self, end: int) -> list[Step] | None:
        """The steps that are not done, up to that one. None if a seam has no tokens."""
        steps, offsets = [], self._reader.offsets
        if self._is_kept.find(0, offsets[self._done]) < 0:
            return self._steps[self._done : end]
        ender = None
        for is_touched, group in groupby(range(self._done, end), self._is_touched):
            first, *others = group
            stop = first + len(others) + 1
            if not is_touched:
                head, *rest = self._steps[first:stop]
                steps += [_in_place_of(ender, head) if ender else head, *rest]
                continue
            # Tokens such as `",` lie across the ends of a cut.
            part = slice(offsets[first], offsets[stop])
            seam = bytes(compress(self._reader.data[part], self._is_kept[part]))
            tokens = tokens_of(self._grammar.vocabulary, seam)
            if (seam and not tokens) or len(tokens) >= stop - first:
                return None
            ender = None if tokens else self._steps[first]
            steps += [_in_place_of(self._steps[first], Step(token, 0.0)) for token in tokens[:1]]
            steps += [Step(token, 0.0) for token in tokens[1:]]
        return steps

    def _is_touched(self, position: int) -> bool:
        return self._is_kept.find(0, *self._reader.offsets[position : position + 2]) >= 0

    def _position(self, offset: int) -> int:
        """The step that wrote that byte, or that will."""
        return bisect_right(self._reader.offsets, offset) - 1

    def _text(self, lexeme: Lexeme) -> str:
        text = self._reader.data[lexeme.start : lexeme.end].decode(errors="replace")
        return str(json.loads(text, strict=False)) if text[0] == '"' else text

    def _words(self, lexeme: Lexeme) -> list[str]:
        """Signs count only where there is nothing else, as in "%"."""
        text = self._text(lexeme)
        return [word.lower() for word in (_WORDS.findall(text) or text.split())[:_MOST_WORDS]]

    @cached_property
    def _evidence(self) -> str:
        """The prompt, and any thought before the answer. JSON in it may have escaped letters."""
        thought = self._reader.data[: self._answer_start].decode(errors="replace")
        text = f"{self._prompt()}\n{thought}"
        return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text).lower()


def _has_report(step: Step) -> bool:
    """Whether the caller is to hear of it, as a conflict or as the work of a limit."""
    is_banned = step.ban not in (Ban.NONE, Ban.GRAMMAR)
    return is_banned or bool(step.overruled) or step.is_blind or step.had_nan


def _accepts(matcher: Matcher, steps: Sequence[Step] | None) -> bool:
    return steps is not None and all(matcher.accept(step.token) for step in steps)


def _in_place_of(old: Step, new: Step) -> Step:
    """It takes the odds of the old step, so that the value which it ends keeps its confidence."""
    traded = {new.token: old.token, old.token: new.token}
    return new._replace(
        log_probability=old.log_probability,
        likeliest=[traded.get(one, one) for one in old.likeliest],
        likeliest_log_probabilities=old.likeliest_log_probabilities,
    )
