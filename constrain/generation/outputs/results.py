"""Turn generated tokens into validated results."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from constrain.errors import InvalidOutput, LimitExceeded
from constrain.generation.outputs.confidence import confidence
from constrain.generation.outputs.conflicts import conflicts
from constrain.generation.outputs.forced import Cause, forced_values
from constrain.generation.outputs.transcript import Step, transcript_of
from constrain.grammar.grammar import Grammar, description_of, quote_spans
from constrain.replies.reading.spans import REASONING
from constrain.replies.reading.validation import Reply, numbered
from constrain.schema.warning import warn

Reaction = Literal["warn", "raise", "accept"]

_REMEDIES = {
    Cause.TOKENS: "raise max_new_tokens, or shorten a prompt that fills the model's context",
    Cause.DIGITS: "give the number a maximum, or raise Limits.number_digits",
    Cause.FRACTION: "ask for fewer decimal places, or for the number as a string",
    Cause.DEPTH: "raise Limits.output_depth",
    Cause.STOPPED: "max_time, stop_strings or a stopping criterion ended it; loosen that",
    Cause.WORK: "raise Limits.mask_work, since a mask left out tokens that it had not judged",
}
# So that a warning fits a few lines, and a result a screen.
_MOST_REPORTED = 5
_LONGEST_REPR = 1000


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """One generated sequence.

    `token_ids` spell `text`, without the prompt or EOS. `forced` has the JSON pointer of each value
    in which a limit overruled the model, and `confidence` the probability of each scalar, by its
    pointer. `closed_early` says that something was forced, or that no token was left to spare.
    `conflicts` has the text that the model wanted for each value in which the schema overruled it.
    `left_out` has the value of each optional member that was cut as a guess, by its pointer.
    `spans` has the start and end of each quote in the source, by its pointer.
    `reasoning` is the thought before the answer, without its markers, if there is one.
    `error` is None unless the row failed for a reason outside the schema.
    """

    text: str
    token_ids: list[int]
    prompt_index: int
    closed_early: bool = False
    error: InvalidOutput | None = None
    forced: tuple[str, ...] = ()
    conflicts: dict[str, str] = field(default_factory=dict, compare=False)
    left_out: dict[str, Any] = field(default_factory=dict, compare=False)
    # Its last digits depend on the shape of the batch.
    confidence: dict[str, float] = field(default_factory=dict, compare=False)
    spans: dict[str, tuple[int, int]] = field(default_factory=dict, compare=False)
    reasoning: str | None = field(default=None, compare=False)
    _value: Any = None
    _causes: tuple[Cause, ...] = field(default=(), compare=False)
    _content: str = field(default="", compare=False)

    @property
    def value(self) -> Any:
        """The parsed document, or the instance of a Python type. Raises `error` if there is one."""
        if self.error is not None:
            raise self.error
        return self._value

    def __repr__(self) -> str:
        shown = {"value": self._value}
        if self.error is not None:
            shown = {"error": self.error, "text": self.text}
        if self.forced:
            shown["forced"] = self.forced
        if self.conflicts:
            shown["conflicts"] = self.conflicts
        if self.left_out:
            shown["left_out"] = self.left_out
        shown["prompt_index"] = self.prompt_index
        fields = (f"{name}={_shortened(repr(value))}" for name, value in shown.items())
        return f"Result({', '.join(fields)})"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_REPR else text[:_LONGEST_REPR] + "..."


def is_document(grammar: Grammar, token_ids: Sequence[int]) -> bool:
    matcher = grammar.matcher()
    return all(map(matcher.accept, token_ids)) and matcher.is_complete


def document_result(
    grammar: Grammar,
    steps: Sequence[Step],
    *,
    prompt_index: int,
    limit: int,
    eos: Collection[int],
    earlier_calls: int = 0,
) -> Result:
    token_ids = [step.token for step in steps if step.token not in eos]
    text = grammar.vocabulary.decode(token_ids)
    value, error = None, None
    is_whole = is_document(grammar, token_ids)
    try:
        if not is_whole:
            raise InvalidOutput(
                f"generation was stopped after {len(token_ids)} tokens, before the document was "
                "complete, by an option such as max_time, stop_strings or stopping_criteria"
            )
        value = grammar.validate(text)
    except InvalidOutput as invalid:
        error = invalid
    except Exception as raised:  # a caller's Pydantic validator may raise anything
        error = InvalidOutput(f"validation raised {type(raised).__name__}: {raised}")
        error.__cause__ = raised
    if isinstance(value, Reply) and (form := description_of(grammar).layout.format):
        value = numbered(value, form, earlier_calls)
    transcript = transcript_of(grammar, steps, value)
    is_at_limit = len(token_ids) == limit
    is_stopped = not is_at_limit and len(token_ids) == len(steps)
    causes = (
        forced_values(transcript, is_at_limit=is_at_limit, is_stopped=is_stopped)
        if is_whole
        else {}
    )
    said = transcript.reader.so_far() if error else transcript.reader.whole(value)
    return Result(
        text=text,
        token_ids=token_ids,
        prompt_index=prompt_index,
        reasoning=said.reasoning or None,
        closed_early=bool(causes) or is_at_limit,
        error=error,
        forced=tuple(causes),
        conflicts=conflicts(transcript) if is_whole else {},
        left_out=transcript.left_out if is_whole else {},
        confidence=confidence(transcript) if is_whole else {},
        spans={} if error else quote_spans(grammar, text, value),
        _value=value,
        _content="" if error else said.content,
        _causes=tuple(cause for each in causes.values() for cause in each),
    )


def text_result(
    tokenizer: Any, steps: Sequence[Step], *, prompt_index: int, limit: int, eos: Collection[int]
) -> Result:
    token_ids = [step.token for step in steps if step.token not in eos]
    text = tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    is_cut = len(token_ids) == limit
    return Result(
        text=text,
        token_ids=token_ids,
        prompt_index=prompt_index,
        closed_early=is_cut,
        forced=("",) * is_cut,
        confidence={"": math.exp(sum(step.log_probability for step in steps))},
        _value=text,
        _content=text,
        _causes=(Cause.TOKENS,) * is_cut,
    )


def content_of(result: Result) -> str:
    """The text of its answer, without the reasoning. Raises its error if it has one."""
    if result.error is not None:
        raise result.error
    return result._content


def overruling(results: Sequence[Result], remedies: Mapping[Cause, str] = {}) -> str | None:
    """A sentence on what was forced and how to avoid that, if anything was."""
    pressed = [result for result in results if result.forced]
    if not pressed:
        return None
    places = [
        _some([repr(pointer) if pointer else "the whole output" for pointer in result.forced], ", ")
        + (f" (prompt {result.prompt_index})" if len(results) > 1 else "")
        for result in pressed
    ]
    causes = dict.fromkeys(cause for result in pressed for cause in result._causes)
    advice = "; ".join(remedies.get(cause, _REMEDIES[cause]) for cause in causes)
    if any(REASONING in result.forced and result.reasoning for result in pressed):
        advice += "; a thought is also cut at reasoning_tokens"
    return (
        f"a limit overruled the model in {_some(places, '; ')}, "
        f"so what stands there is not its own answer: {advice}"
    )


def report_limits(results: Sequence[Result], on_limit: Reaction) -> None:
    if on_limit != "accept" and (message := overruling(results)):
        if on_limit == "raise":
            raise LimitExceeded(message)
        warn(f"{message}. See Result.forced, or pass on_limit='accept'")


def conflicting(results: Sequence[Result]) -> str | None:
    """A sentence on the values in which the schema overruled the model, if it did in any."""
    places = [
        f"{repr(pointer) if pointer else 'the whole output'} (it wanted {wanted:.60}"
        + (f", prompt {result.prompt_index})" if len(results) > 1 else ")")
        for result in results
        for pointer, wanted in result.conflicts.items()
    ]
    if not places:
        return None
    return (
        f"the schema overruled the model in {_some(places, ', ')}, so what stands there is not its "
        "own answer: widen the schema, allow null, or say in the prompt what is allowed"
    )


def report_conflicts(results: Sequence[Result], on_conflict: Reaction) -> None:
    if on_conflict != "accept" and (message := conflicting(results)):
        if on_conflict == "raise":
            raise InvalidOutput(message)
        warn(f"{message}. See Result.conflicts, or pass on_conflict='accept'")


def _some(items: Sequence[str], separator: str) -> str:
    more = len(items) - _MOST_REPORTED
    return separator.join(items[:_MOST_REPORTED]) + (f" and {more} more" if more > 0 else "")
