"""Schemas and patterns in the dialects of other tools, from public bug reports."""

import json
from pathlib import Path

import pytest

import constrain
from tests.support.walks import accepts, awkward_vocabulary, check_walks

CASES = json.loads((Path(__file__).parent / "dialect-faults.json").read_bytes())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_masks_and_validation_read_what_was_meant(case):
    if "regex" in case:
        grammar = constrain.compile_regex(case["regex"], awkward_vocabulary())
    else:
        grammar = constrain.compile(case["schema"], awkward_vocabulary())
    for text in case["accept"]:
        assert accepts(grammar, text), text
        grammar.validate(text)
    for text in case["reject"]:
        assert not accepts(grammar, text), text
        with pytest.raises(constrain.InvalidOutput):
            grammar.validate(text)
    check_walks(grammar, [0], slack=(0, 20))
