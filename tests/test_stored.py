"""What any release stored opens, and behaves as if it were made today."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from referencing import Registry
from referencing.jsonschema import DRAFT202012

import constrain
from constrain import stored
from constrain.cli.stress.cases import load_case
from tests.fixtures import recipes
from tests.support.walks import accepts, allowed, needed, walk

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = sorted(path.name for path in FIXTURES.glob("version*"))
CALL = '{"name":"add","arguments":{"a":1}}'
# A text that each grammar takes, and then some that one of its arguments rules out.
TEXTS = {
    "options": ['{"b":[],"a":1}', '{"a": 1}', '{"a":1,"b":[[]]}', '{"a":1,"c":1}', '{"a":123456}'],
    "mapping": ['[{"a":1}]', "[{}]"],
    "registry": ['"M"', '"L"'],
    "after": ["hm<|answer|>[[]]", "[[]]", "<|answer|>[[],[]]"],
    "model": ['{"item":"tea","count":2}', '{"item":"tea","count":0}'],
    "tools": ["</think>" + f"<tool_call>{CALL}</tool_call>" * 2, f"<tool_call>{CALL}</tool_call>"],
    "named-tool": ["[TOOL_CALLS]sort[ARGS]{}", "[TOOL_CALLS]now[ARGS]{}", "hello"],
    "required-tool": [f"[TOOL_CALLS][{CALL}]", f"[TOOL_CALLS][{CALL},{CALL}]", "hello"],
    "tools-or-response": ['{"name":"add","parameters":{"a":1,"c":2}}', "hello"],
    "no-tool": ["hello", f"<tool_call>{CALL}</tool_call>"],
    "regex": ["hm</think>123-a", "</think>12-a"],
    "choice": ["été", "maybe"],
    "lark": ["((7))", "(7"],
    "gbnf": ["hm</think>aa!", "aa!"],
    "tag": ['<a>{"a":1}</a>', "<a>{}</a>"],
    "styled-tool": [
        "<tool_call>\n<function=add>\n<parameter=a>\n1\n</parameter>\n</function>\n</tool_call>",
        f"<tool_call>{CALL}</tool_call>",
    ],
    "continuation": [" yes", "  yes"],
}
GRAMMARS = recipes.GRAMMARS | recipes.LATER_GRAMMARS


def opened(version, kind, name):
    return pickle.loads((FIXTURES / version / f"{kind}-{name}.pickle").read_bytes())


def named_globals(value):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(value))).load()
    return names


def described(vocabulary):
    ids = range(vocabulary.size)
    forcing = constrain.compile_choice(["name<b>!!"], vocabulary).matcher()
    return (
        vocabulary.eos,
        [vocabulary.decode([token, token]) for token in ids],
        forcing.forced_tokens(),
        allowed(constrain.compile(True, vocabulary, after="<pad>").matcher(), vocabulary).tolist(),
        vocabulary._cache_bytes,
    )


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", recipes.VOCABULARIES)
def test_a_stored_vocabulary_is_whole(version, name):
    old, fresh = opened(version, "vocabulary", name), recipes.VOCABULARIES[name]()
    assert type(old) is constrain.Vocabulary
    assert described(old) == described(pickle.loads(pickle.dumps(old))) == described(fresh)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_vocabulary_keeps_its_encoder_and_its_markers(version):
    merging = opened(version, "vocabulary", "tokenizers")
    forced = constrain.compile_choice(["name<b>"], merging).matcher().forced_tokens()
    assert [merging.decode([token]) for token in forced] == ["n", "a", "me", "<b>"]
    assert (
        opened(version, "vocabulary", "marked").decode([262, 258, 259, 262]) == "yes<|answer|> yes"
    )


@pytest.mark.parametrize(
    ("version", "name"),
    [
        (version, name)
        for version in VERSIONS
        for name in (recipes.GRAMMARS if version == "version1" else GRAMMARS)
    ],
)
def test_a_stored_grammar_is_whole(version, name):
    old, fresh = opened(version, "grammar", name), GRAMMARS[name]()
    valid, *others = TEXTS[name]
    for grammar in old, pickle.loads(pickle.dumps(old)):
        assert accepts(grammar, valid) and not any(accepts(grammar, text) for text in others)
        assert grammar.validate(valid) == fresh.validate(valid)
        assert grammar.narrowings == fresh.narrowings
        for seed in range(3):
            tokens = walk(grammar, seed, max_tokens=needed(fresh) + 20)
            assert tokens == walk(fresh, seed, max_tokens=needed(fresh) + 20)
            assert grammar.vocabulary.decode(tokens) == fresh.vocabulary.decode(tokens)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_stored_constraints_are_whole(version):
    old = opened(version, "constraints", "all")
    assert [(type(one), vars(one)) for one in old] == [
        (type(one), vars(one)) for one in recipes.constraints()
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_failure_can_be_replayed(version):
    case = load_case(FIXTURES / version / "stress-failure.json")
    assert (case.concurrency, case.batch_size) == (2, 1)
    assert [request.schema for request in case.requests] == [recipes.PAIR, recipes.ROWS]
    assert [request.max_tokens for request in case.requests] == [40, 40]


def test_importing_makes_no_module_for_version_1():
    program = """
import sys, constrain
ours = [module for name, module in sys.modules.items() if name.startswith("constrain.")]
assert all(hasattr(module, "__file__") for module in ours)
"""
    subprocess.run([sys.executable, "-c", program], cwd=FIXTURES.parents[1], check=True)


def test_version_1_opens_before_constrain_is_imported():
    program = """
import pickle
from pathlib import Path

for path in sorted(Path("tests/fixtures/version1").glob("grammar-*")):
    grammar = pickle.loads(path.read_bytes())
    print(grammar._tokens_needed(), len(grammar.narrowings))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=FIXTURES.parents[1])
    names = sorted(recipes.GRAMMARS, key=lambda name: f"{name}.pickle")
    fresh = (recipes.GRAMMARS[name]() for name in names)
    assert printed.decode().splitlines() == [
        f"{needed(one)} {len(one.narrowings)}" for one in fresh
    ]


@pytest.mark.parametrize("recipe", [*recipes.VOCABULARIES.values(), *GRAMMARS.values()])
def test_a_new_pickle_names_one_function_of_ours(recipe):
    callers_own = ("tests.fixtures.recipes.", "tokenizers.")
    names = {name for name in named_globals(recipe()) if not name.startswith(callers_own)}
    assert names == {"constrain.stored.load"}


def test_a_pickle_of_a_later_version_asks_for_an_upgrade(monkeypatch):
    monkeypatch.setattr(stored, "VERSION", stored.VERSION + 1)
    with pytest.raises(pickle.UnpicklingError, match="later release"):
        pickle.loads(pickle.dumps(recipes.plain()))


def test_a_pickle_ignores_edits_to_the_schema_after_compiling():
    schema = {"enum": [1]}
    grammar = constrain.compile({"$ref": "urn:a"}, recipes.plain(), registry={"urn:a": schema})
    direct = constrain.compile(schema, recipes.plain())
    schema["enum"].append(2)
    for copy in pickle.loads(pickle.dumps([grammar, direct])):
        assert accepts(copy, "1") and not accepts(copy, "2")


def retrieve_constant(uri):
    return DRAFT202012.create_resource({"const": uri})


def test_a_pickle_keeps_the_retrieve_function():
    registry = Registry(retrieve=retrieve_constant)
    grammar = constrain.compile({"$ref": "urn:a"}, recipes.plain(), registry=registry)
    assert pickle.loads(pickle.dumps(grammar)).validate('"urn:a"') == "urn:a"


class NamedVocabulary(constrain.Vocabulary):
    def __init__(self, name):
        super().__init__([b"a", None], eos=1)
        self.name = name


def test_a_subclass_keeps_its_type_and_attributes():
    copy = pickle.loads(pickle.dumps(NamedVocabulary("tiny")))
    assert (type(copy), copy.name, copy.decode([0])) == (NamedVocabulary, "tiny", "a")
