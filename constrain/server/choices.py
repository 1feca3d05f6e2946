"""Follow one choice from its first token to its final validation."""

import secrets
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, NamedTuple

from constrain.errors import InvalidOutput
from constrain.generation.outputs.forced import forced_values
from constrain.generation.outputs.transcript import Step, Transcript, token_bytes
from constrain.server.constraints import Constraint
from constrain.server.protocol import ApiRequest
from constrain.server.settings import Settings
from constrain.server.text import GrowingText, Parts
from constrain.vocabulary import contents

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, kw_only=True)
class CallDelta:
    """More of one call. `text` goes on with its arguments, or with the input of a custom tool."""

    index: int
    identifier: str
    name: str
    text: str
    is_new: bool
    is_custom: bool


class Scored(NamedTuple):
    """A token with its log-probability under the mask, and the likeliest in its place."""

    data: bytes
    log_probability: float
    likeliest: tuple["Scored", ...] = ()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Delta:
    """What is new in a choice. Only its last delta has the fields from `finish_reason` on."""

    index: int
    reasoning: str = ""
    content: str = ""
    calls: tuple[CallDelta, ...] = ()
    tokens: tuple[Scored, ...] = ()
    finish_reason: FinishReason | None = None
    forced: tuple[str, ...] = ()
    token_count: int = 0
    reasoning_token_count: int = 0


class DeltaWriter:
    def __init__(
        self,
        index: int,
        request: ApiRequest,
        constraint: Constraint,
        limit: int,
        settings: Settings,
    ) -> None:
        self.has_ended = False
        self._index = index
        self._request = request
        self._constraint = constraint
        self._grammar = constraint.grammar
        self._limit = limit
        self._settings = settings
        self._growing = GrowingText(constraint.grammar.vocabulary)
        self._steps: list[Step] = []
        self._identifiers: list[str] = []
        self._sent = Parts()

    def advance(self, step: Step) -> Delta:
        part_finder, is_eos = (
            self._constraint.part_finder,
            step.token in self._grammar.vocabulary.eos,
        )
        self._steps.append(step)
        parts = self._sent
        if self._request.stream or part_finder.stops:
            self._growing.add(step.token)
            parts = part_finder.split(self._growing.text)
        # The input of a custom tool is not JSON, so it is sent when it is whole.
        names = [name for name, _ in parts.calls]
        shown = min(
            (names.index(one) for one in self._constraint.custom if one in names), default=None
        )
        self.has_ended = is_eos or len(self._steps) == self._limit or parts.hit_stop
        news = self._news(replace(parts, calls=parts.calls[:shown]))
        count = self._request.alternatives
        return (
            news if is_eos or count is None else replace(news, tokens=(self._scored(step, count),))
        )

    def finish(self) -> Delta:
        """Validate the whole text, which may take a while. Raises `InvalidOutput`."""
        grammar, steps = self._grammar, self._steps
        if self._sent.hit_stop:  # It is in free text, which is valid wherever it ends.
            return Delta(index=self._index, finish_reason="stop", token_count=len(steps))
        text = grammar.vocabulary.decode(step.token for step in steps)
        value = grammar.validate(text)
        parts = self._constraint.part_finder.split_valid(text, value)
        inputs = (
            (
                name,
                value.calls[index].arguments["input"]
                if name in self._constraint.custom
                else arguments,
            )
            for index, (name, arguments) in enumerate(parts.calls)
        )
        is_at_limit = steps[-1].token not in grammar.vocabulary.eos
        transcript = Transcript(grammar, steps, value)
        forced = tuple(forced_values(transcript, is_at_limit=is_at_limit))
        reasoning = parts.reasoning.encode()
        reasoning_end = max(transcript.data.find(reasoning), 0) + len(reasoning)
        reason: FinishReason = "tool_calls" if parts.calls else "stop"
        is_prose = self._constraint.is_prose and not parts.calls
        if forced and (is_prose or self._settings.forced_finish_reason == "length"):
            reason = "length"
        news = self._news(replace(parts, calls=tuple(inputs)))
        return replace(
            news,
            finish_reason=reason,
            forced=forced,
            token_count=len(steps),
            reasoning_token_count=transcript.position_at(reasoning_end - 1) + 1,
        )

    def _news(self, parts: Parts) -> Delta:
        sent, self._sent = self._sent, parts
        calls = []
        for index, (call, earlier) in enumerate(zip_longest(parts.calls, sent.calls)):
            name, text = call or ("", "")
            if earlier is None:
                self._identifiers.append(self._new_identifier(name, index))
            else:
                text = _after("\0".join(earlier), f"{name}\0{text}")
            if text or earlier is None:
                calls.append(
                    CallDelta(
                        index=index,
                        identifier=self._identifiers[index],
                        name=name,
                        text=text,
                        is_new=earlier is None,
                        is_custom=name in self._constraint.custom,
                    )
                )
        return Delta(
            index=self._index,
            reasoning=parts.reasoning[len(sent.reasoning) :],
            content=_after(sent.content, parts.content),
            calls=tuple(calls),
        )

    def _new_identifier(self, name: str, index: int) -> str:
        reader = self._constraint.part_finder.reader
        assert reader and reader.layout.format
        return reader.layout.format.identifier.format(
            letters=secrets.token_hex(12), name=name, index=index
        )

    def _scored(self, step: Step, count: int) -> Scored:
        def scored(token: int, log_probability: float) -> Scored:
            vocabulary = self._grammar.vocabulary
            data = token_bytes(vocabulary, token, len(self._steps) - 1)
            names = (name for name, one in contents(vocabulary).special.items() if one == token)
            return Scored(data or next(names, "").encode(), log_probability)

        likeliest = map(scored, step.likeliest[:count], step.likeliest_log_probabilities)
        return scored(step.token, step.log_probability)._replace(likeliest=tuple(likeliest))


def _after(sent: str, text: str) -> str:
    if not text.startswith(sent):
        raise InvalidOutput("the reply does not go on from what was sent of it")
    return text[len(sent) :]
