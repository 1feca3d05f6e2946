"""Turn generated tokens into validated results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from constrain.errors import InvalidOutput
from constrain.grammar import Grammar


@dataclass(frozen=True, kw_only=True)
class Result:
    """One generated sequence.

    `token_ids` spell `text`, without the prompt or EOS. `closed_early` says that the token limit
    shaped the ending. `error` is None unless the row failed for a reason outside the schema.
    """

    text: str
    token_ids: list[int] = field(repr=False)
    prompt_index: int
    closed_early: bool = False
    error: InvalidOutput | None = None
    _value: Any = field(default=None, repr=False)

    @property
    def value(self) -> Any:
        """The parsed document, or the instance of a Python type. Raises `error` if there is one."""
        if self.error is not None:
            raise self.error
        return self._value


def before_eos(tokens: Sequence[int], eos: Collection[int]) -> list[int]:
    return list(takewhile(lambda token: token not in eos, tokens))


def is_document(grammar: Grammar, token_ids: Sequence[int]) -> bool:
    matcher = grammar.matcher()
    return all(map(matcher.accept, token_ids)) and matcher.is_complete


def living_beams(
    beams: Sequence[list[int]], grammar: Grammar | None, eos: Collection[int], limit: int
) -> list[list[int]]:
    """The distinct beams that really ended, or else the best one, which will carry the error.

    When candidates run short, beam search fills its quota with copies, with unfinished beams and
    with beams that took a masked token.
    """
    living: list[list[int]] = []
    seen = set()
    for beam in beams:
        token_ids = before_eos(beam, eos)
        ended = len(token_ids) < len(beam) or len(beam) == limit
        if not ended or tuple(token_ids) in seen:
            continue
        if grammar is None or is_document(grammar, token_ids):
            seen.add(tuple(token_ids))
            living.append(beam)
    return living or [beams[0]]


def document_result(
    grammar: Grammar, token_ids: list[int], *, prompt_index: int, closed_early: bool
) -> Result:
    text = grammar.vocabulary.decode(token_ids)
    value, error = None, None
    try:
        if not is_document(grammar, token_ids):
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
    return Result(
        text=text,
        token_ids=token_ids,
        prompt_index=prompt_index,
        closed_early=closed_early,
        error=error,
        _value=value,
    )


def text_result(
    tokenizer: Any, token_ids: list[int], *, prompt_index: int, closed_early: bool
) -> Result:
    text = tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return Result(
        text=text,
        token_ids=token_ids,
        prompt_index=prompt_index,
        closed_early=closed_early,
        _value=text,
    )
