"""Judge a reply from its text alone, without the masks."""

import json
from enum import StrEnum

from constrain.cli.stress.requests import Response
from constrain.errors import InvalidOutput, LimitExceeded, UnsupportedSchema
from constrain.grammar.grammar import Grammar
from constrain.schema.validation import Validator


class Verdict(StrEnum):
    VALID = "valid"
    NOT_JSON = "not JSON"
    INVALID = "invalid"
    CUT_OFF = "cut off"
    ERROR = "error"
    DIFFERS = "differs"  # valid, but a repeatable target answers otherwise when asked alone


def judge(reply: Response, validator: Validator | Grammar) -> tuple[Verdict, str]:
    """The verdict, and for a failure its reason."""
    if reply.error is not None:
        return Verdict.ERROR, reply.error
    try:
        validator.validate(reply.text)
    except UnsupportedSchema as error:  # A server may take a back-reference, which we do not.
        return Verdict.ERROR, f"the reply cannot be judged: {error.reason}"
    except LimitExceeded as error:
        return Verdict.ERROR, f"the reply cannot be judged: {error}"
    except InvalidOutput as error:
        if isinstance(validator, Grammar):
            return Verdict.CUT_OFF if reply.hit_limit else Verdict.INVALID, str(error)
        if _is_json(reply.text):
            return Verdict.INVALID, str(error)
        return Verdict.CUT_OFF if reply.hit_limit else Verdict.NOT_JSON, str(error)
    return Verdict.VALID, ""


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError):
        return False
    return True
