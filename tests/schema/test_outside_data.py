"""The official test suite and MaskBench. With CONSTRAIN_LONG=1 all of MaskBench is walked."""

import json
import lzma
import os
import re

import pytest

import constrain
from tests.support import vocabularies
from tests.support.walks import accepts_value, awkward_vocabulary, byte_vocabulary, check_walks

LONG = os.environ.get("CONSTRAIN_LONG") == "1"
DRAFTS = {
    "draft4": "http://json-schema.org/draft-04/schema#",
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}
SHARDS = 4


def suite_groups(folder, draft):
    for path in sorted((folder / "json-schema-test-suite" / draft).glob("*.json")):
        for group in json.loads(path.read_bytes()):
            schema = group["schema"]
            if path.name not in ("format.json", "refRemote.json", "vocabulary.json"):
                declared = {"$schema": DRAFTS[draft], **schema} if type(schema) is dict else schema
                yield f"{path.stem}: {group['description']}", declared, group["tests"]


@pytest.mark.parametrize("draft", DRAFTS)
def test_official_suite(shared_data, draft):
    groups = list(suite_groups(shared_data, draft))
    incomplete, remote = [], 0
    for name, schema, cases in groups:
        try:
            grammar = constrain.compile(schema, awkward_vocabulary(), key_order="any")
        except constrain.UnsatisfiableSchema:
            assert not any(case["valid"] for case in cases), name
            continue
        except constrain.UnsupportedSchema as error:
            assert "is never fetched" in error.reason, name
            remote += 1
            continue
        verdicts = [(case["valid"], accepts_value(grammar, case["data"])) for case in cases]
        assert (False, True) not in verdicts, name
        if (True, False) in verdicts:
            incomplete.append(name)
        check_walks(grammar, [0])
    total = len(groups) - remote
    print(f"{total - len(incomplete)} of {total} groups pass; not {incomplete}")
    assert remote <= 0.03 * len(groups)
    assert len(incomplete) <= 0.02 * total, incomplete


def maskbench(folder, shard):
    every = SHARDS if LONG else 40 * SHARDS
    with lzma.open(folder / "maskbench.jsonl.xz", "rt", encoding="utf-8") as lines:
        yield from (line for number, line in enumerate(lines) if number % every == shard)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_maskbench_documents(shared_data, shard):
    outcomes = []
    for case in map(json.loads, maskbench(shared_data, shard)):
        try:
            grammar = constrain.compile(case["schema"], byte_vocabulary(), key_order="any")
        except constrain.ConstrainError:
            outcomes.append(False)
            continue
        verdicts = [(one["valid"], accepts_value(grammar, one["data"])) for one in case["tests"]]
        assert (False, True) not in verdicts, case["id"]
        outcomes.append((True, False) not in verdicts)
    assert sum(outcomes) >= 0.98 * len(outcomes)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_maskbench_walks(shared_data, shard):
    """Ten walks a schema: three at tight limits, three at roomy ones and four without a limit."""
    vocabulary = vocabularies.vocabulary("smollm2")
    failures = []
    walked = 0
    for line in maskbench(shared_data, shard):
        # The corpus has some keywords switched off by a leading underscore.
        for text in {line, re.sub(r'"_(uniqueItems|format)"', r'"\1"', line)}:
            case = json.loads(text)
            try:
                grammar = constrain.compile(case["schema"], vocabulary)
            except constrain.ConstrainError:
                continue
            try:
                check_walks(grammar, [0], slack=(0, 1, 20, 60))
                check_walks(grammar, [1, 2], slack=(None, 40))
                check_walks(grammar, [3, 4], slack=(None,))
            except (AssertionError, constrain.ConstrainError) as error:
                failures.append(f"{case['id']}: {str(error)[-400:]}")
                print(failures[-1], flush=True)
            walked += 1
    print(f"{walked} schemas walked")
    assert walked
    assert failures == []
