"""Follow one choice from its first token to its final validation."""

from dataclasses import dataclass
from typing import Literal

from constrain.errors import InvalidOutput
from constrain.framing.calls import FormatName
from constrain.framing.replies import Reply
from constrain.server.calls import new_call_identifier
from constrain.server.constraints import Constraint
from constrain.server.stepping import Step
from constrain.server.text import Decoder, Parts

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, kw_only=True)
class Call:
    identifier: str
    name: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class Delta:
    """What is new in a choice. Only its last delta has calls, a reason and a count of tokens."""

    index: int
    reasoning: str = ""
    content: str = ""
    calls: tuple[Call, ...] = ()
    finish_reason: FinishReason | None = None
    token_count: int = 0


class Choice:
    def __init__(
        self, index: int, constraint: Constraint, limit: int, call_format: FormatName
    ) -> None:
        self.has_ended = False
        self._index = index
        self._grammar = constraint.grammar
        self._splitter = constraint.splitter
        self._limit = limit
        self._call_format = call_format
        self._decoder = Decoder(constraint.grammar.vocabulary)
        self._tokens: list[int] = []
        self._shaped = False
        self._sent = Parts()

    def advance(self, step: Step) -> Delta:
        self._tokens.append(step.token)
        self._decoder.add(step.token)
        parts = self._splitter.split(self._decoder.text)
        is_eos = step.token in self._grammar.vocabulary.eos
        at_limit = len(self._tokens) == self._limit
        self._shaped = not parts.hit_stop and (
            self._shaped or step.shaped or (at_limit and not is_eos)
        )
        self.has_ended = is_eos or at_limit or parts.hit_stop
        reasoning, content = self._news(parts)
        return Delta(index=self._index, reasoning=reasoning, content=content)

    def finish(self) -> Delta:
        """Validate the whole text, which may take a while. Raises `InvalidOutput`."""
        text = self._grammar.vocabulary.decode(self._tokens)
        value = self._grammar.validate(text)
        parts = self._splitter.split(text, is_whole=True)
        calls: tuple[Call, ...] = ()
        if self._splitter.bare:
            parts = Parts(reasoning=parts.reasoning, content=value)
        elif isinstance(value, Reply):
            parts = Parts(reasoning=parts.reasoning, content=(value.content or "").strip())
            calls = tuple(
                Call(
                    identifier=new_call_identifier(self._call_format),
                    name=call.name,
                    arguments=call.text,
                )
                for call in value.calls
            )
        if not parts.content.startswith(self._sent.content):
            raise InvalidOutput("the content that was validated is not the content that was sent")
        reasoning, content = self._news(parts)
        return Delta(
            index=self._index,
            reasoning=reasoning,
            content=content,
            calls=calls,
            finish_reason="length" if self._shaped else "tool_calls" if calls else "stop",
            token_count=len(self._tokens),
        )

    def _news(self, parts: Parts) -> tuple[str, str]:
        sent, self._sent = self._sent, parts
        return parts.reasoning[len(sent.reasoning) :], parts.content[len(sent.content) :]
