"""A hostile schema compiles or is refused, and the process then serves the next request."""

import os
import random
import threading
import warnings
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import constrain
from constrain.schema.drafts import ASSERTING_KEYWORDS
from constrain.support import caching
from tests.fuzz import hostile
from tests.fuzz.drawing import Draw
from tests.fuzz.hostile import each, record, serve, serves_the_next_request, text
from tests.fuzz.targets import TARGETS
from tests.support.walks import accepts_value, byte_vocabulary

LONG = bool(os.environ.get("CONSTRAIN_LONG"))
# The same paths in a fortieth of the time.
LOW_LIMITS = constrain.Limits(work=50_000, pattern_states=2500)

AT_THE_DEFAULT_LIMITS = {
    "a reference to itself": constrain.InvalidSchema,
    "a cycle of two references": constrain.InvalidSchema,
    "a cycle through allOf": constrain.InvalidSchema,
    "a cycle through anyOf": constrain.InvalidSchema,
    "a cycle through not": constrain.InvalidSchema,
    "a cycle through if": constrain.InvalidSchema,
    "a dynamic cycle": constrain.InvalidSchema,
    "a recursion without an end": constrain.UnsatisfiableSchema,
    "a reference to no file": constrain.UnsupportedSchema,
    "a long base for many identifiers": constrain.LimitExceeded,
    "10,000 levels of items": constrain.LimitExceeded,
    "10,000 levels as text": constrain.LimitExceeded,
    "10,000 levels of groups": constrain.LimitExceeded,
    "doubling properties": None,
    "doubling allOf": None,
    "a product of numbers": None,
    "an exponential automaton": constrain.LimitExceeded,
    "a million repeats": constrain.LimitExceeded,
    "a backtracking pattern": None,
    "a backtracking pattern under not": None,
    "a backtracking key pattern": None,
    "a backtracking pattern with a legacy escape": None,
    "an enum of 200,000 strings": None,
    "maxLength of 10^18": None,
    "minLength of 10^18": None,
    "multipleOf of 1e-300": None,
    "NaN": constrain.InvalidSchema,
    "NaN as text": constrain.InvalidSchema,
    "a surrogate in a constant": constrain.UnsatisfiableSchema,
    "a surrogate in a pattern": None,
}


def compiled(schema, **options):
    return constrain.compile(schema, byte_vocabulary(), **options)


@pytest.mark.parametrize(("name", "error"), AT_THE_DEFAULT_LIMITS.items())
def test_outcomes(name, error):
    assert isinstance(serve(hostile.HOSTILE[name]()), error or type(None))
    assert serves_the_next_request()


@pytest.mark.parametrize(
    "name",
    hostile.HOSTILE if LONG else hostile.NESTING | hostile.DOUBLING | hostile.PATTERNS,
)
def test_each_compiles_or_is_refused(name):
    serve(hostile.HOSTILE[name](), None if LONG else LOW_LIMITS)
    assert serves_the_next_request()


@pytest.mark.parametrize("keyword", sorted(ASSERTING_KEYWORDS | {"$id", "$schema", "$anchor"}))
def test_a_keyword_of_any_type_is_enforced_or_refused(keyword):
    for value in (None, True, -1, 0.5, "", "[", [], [None], [[]], {}, {"a": None}, {"a": [1]}):
        serve({keyword: value})
        serve({"not": {keyword: value, "type": "null"}})
        serve({"$defs": {"a": {keyword: value}, "b": {"$anchor": "b"}}, "$ref": "#b"})


@pytest.mark.parametrize("minimum", [0, 300])
def test_patterns_share_the_work_limit_whether_or_not_they_are_cached(minimum):
    pattern = "^(a{300})*$" if minimum else "^[ab]*a[ab]{8}NUMBER$|^[ab0-9]*$"
    strings = each(lambda n: text(pattern.replace("NUMBER", str(n)), minLength=minimum + n), 40)
    limits = constrain.Limits(work=20_000)
    for one in strings:
        compiled(one, limits=limits)
    with pytest.raises(constrain.LimitExceeded, match=r"Limits\.work"):
        compiled(record(strings), limits=limits)


def test_the_process_caches_start_again_when_they_are_full(monkeypatch):
    monkeypatch.setattr(caching, "_MOST_BYTES", 100_000)
    for number in range(20):
        assert accepts_value(compiled(text(f"^a{{200}}|{number}")), str(number))
    assert sum(cache.cache_info().currsize for cache in caching._caches) < 20


@pytest.mark.parametrize("fault", [{"pattern": "("}, {"minimum": "1"}, {"$ref": "#/nowhere"}])
def test_a_fault_that_only_validation_would_meet_is_found_at_once(fault):
    with pytest.raises(constrain.InvalidSchema) as raised:
        compiled({"anyOf": [True, {"$ref": "#/$defs/a"}], "$defs": {"a": fault}})
    assert raised.value.pointer.startswith("/$defs/a")


@pytest.mark.parametrize("pattern", ["\ud83d\ude00", "\ud83d\\ude00", "\\ud83d\ude00", "\\\ud800"])
def test_a_surrogate_that_may_join_its_neighbour_is_refused(pattern):
    with pytest.raises(constrain.UnsupportedSchema, match="surrogate"):
        constrain.compile_regex(pattern, byte_vocabulary())


def test_a_remote_reference_is_never_fetched():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            requests.append(self.client_address)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}/"
        for schema in ({"$ref": base}, {"$id": base, "$ref": "a"}, {"$dynamicRef": f"{base}#a"}):
            with pytest.raises(constrain.UnsupportedSchema, match="never fetched"):
                compiled(schema)
        with suppress(constrain.ConstrainError):
            compiled({"$schema": base}).validate("1")
        server.shutdown()
    assert not requests


@pytest.mark.parametrize("target", TARGETS)
def test_the_fuzz_targets_pass_on_random_bytes(target):
    with warnings.catch_warnings(action="ignore"):
        for seed in range(200):
            TARGETS[target](Draw(random.Random(seed).randbytes(10 + seed)))


@pytest.mark.parametrize("name", ["node", "https://example.com/node", ""])
@pytest.mark.parametrize("holder", [{}, {"$id": "inner"}])
def test_a_subschema_that_repeats_the_identifier_does_not_replace_the_document(name, holder):
    impostor = {"$id": name, "$defs": {"a": {"type": "string"}}}
    definitions = {"a": {**holder, "type": "null"}, "b": impostor}
    grammar = compiled({"$id": name, "$ref": "#/$defs/a", "$defs": definitions})
    assert accepts_value(grammar, None) and not accepts_value(grammar, "")
    assert grammar.validate("null") is None
