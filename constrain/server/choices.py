"""Follow one choice from its first token to its final validation."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from constrain.errors import InvalidOutput
from constrain.generation.outputs.conflicts import conflicts
from constrain.generation.outputs.forced import forced_values
from constrain.generation.outputs.transcript import Step, Transcript
from constrain.grammar.grammar import quote_spans, reader_of
from constrain.replies.reading.reader import Utterance
from constrain.replies.reading.spans import REASONING
from constrain.server.constraints import CompiledRequest
from constrain.server.protocol import ApiRequest, ChatRequest
from constrain.server.settings import Settings
from constrain.vocabulary import contents, token_bytes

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
    conflicts: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, Any] = field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    token_count: int = 0
    reasoning_token_count: int = 0

    @property
    def reports(self) -> dict[str, object]:
        """The fields that a reply has beside those of OpenAI's API, unless they are empty."""
        reports = {
            "forced": list(self.forced),
            "conflicts": self.conflicts,
            "left_out": self.left_out,
            "spans": self.spans,
        }
        return {name: report for name, report in reports.items() if report}


class DeltaWriter:
    def __init__(
        self,
        index: int,
        request: ApiRequest,
        compiled: CompiledRequest,
        limit: int,
        settings: Settings,
    ) -> None:
        self.has_ended = False
        self._index = index
        self._request = request
        self._is_prose = compiled.is_prose
        self._stops = compiled.request.stop_strings
        self._grammar = compiled.grammar
        self._limit = limit
        self._has_budget = compiled.request.reasoning_tokens is not None
        self._settings = settings
        self._reader = reader_of(
            compiled.grammar, is_prose=self._is_prose, stops=self._stops, custom=compiled.custom
        )
        self._steps: list[Step] = []
        self._identifiers: list[str] = []
        self._sent = Utterance()

    def advance(self, step: Step) -> Delta:
        is_eos = step.token in self._grammar.vocabulary.eos
        self._steps.append(step)
        self._reader.feed([step.token])
        parts = self._reader.so_far() if self._request.stream or self._stops else self._sent
        self.has_ended = is_eos or len(self._steps) == self._limit or parts.hit_stop
        news = self._news(parts)
        count = self._request.alternatives
        return (
            news if is_eos or count is None else replace(news, tokens=(self._scored(step, count),))
        )

    def finish(self) -> Delta:
        """Validate the whole text, which may take a while. Raises `InvalidOutput`."""
        grammar, steps = self._grammar, self._steps
        if self._sent.hit_stop:  # It is in free text, which is valid wherever it ends.
            return Delta(index=self._index, finish_reason="stop", token_count=len(steps))
        value = grammar.validate(self._reader.text)
        parts = self._reader.whole(value)
        is_at_limit = steps[-1].token not in grammar.vocabulary.eos
        transcript = Transcript(grammar, self._reader, steps, value)
        forced = tuple(forced_values(transcript, is_at_limit=is_at_limit))
        reasoning = parts.reasoning.encode()
        reasoning_end = max(transcript.data.find(reasoning), 0) + len(reasoning)
        reason: FinishReason = "tool_calls" if parts.calls else "stop"
        is_prose = self._is_prose and not parts.calls
        # The client asked for a thought to be cut at its budget.
        is_budgeted = forced == (REASONING,) and self._has_budget and bool(parts.reasoning)
        if (
            forced
            and not is_budgeted
            and (is_prose or self._settings.forced_finish_reason == "length")
        ):
            reason = "length"
        news = self._news(parts)
        return replace(
            news,
            finish_reason=reason,
            forced=forced,
            conflicts=conflicts(transcript),
            left_out=transcript.left_out,
            spans=quote_spans(grammar, self._reader.text, value),
            token_count=len(steps),
            reasoning_token_count=transcript.position_at(reasoning_end - 1) + 1,
        )

    def _news(self, parts: Utterance) -> Delta:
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
                        is_custom=name in self._reader.custom,
                    )
                )
        return Delta(
            index=self._index,
            reasoning=parts.reasoning[len(sent.reasoning) :],
            content=_after(sent.content, parts.content),
            calls=tuple(calls),
        )

    def _new_identifier(self, name: str, index: int) -> str:
        form = self._reader.layout.format
        assert form is not None
        history = self._request.messages if isinstance(self._request, ChatRequest) else []
        return form.new_identifier(name, index + sum(len(one.tool_calls) for one in history))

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
