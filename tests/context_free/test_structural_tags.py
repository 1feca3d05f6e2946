"""Structural tags, by hand and as xgrammar builds them for each model."""

import json
import pickle

import pytest

import constrain
from constrain.context_free import documents
from constrain.schema.tables.build import build_json
from tests.support import vocabularies
from tests.support.schemas import STRING, closed
from tests.support.walks import (
    EOS,
    SINGLE_BYTES,
    accepts,
    awkward_vocabulary,
    byte_vocabulary,
    check_walks,
    is_valid,
    mask_equals_accept,
    needed,
    walk,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def const(value):
    return {"type": "const_string", "value": value}


def document(schema, **others):
    return {"type": "json_schema", "json_schema": schema, **others}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def whole(format):
    return {"type": "structural_tag", "format": format}


PAIR = closed(a={"type": "integer"}, b=STRING)
CALL = tag("<f=x>", document({"type": "boolean"}), "</f>")
TRIGGERED = {"type": "triggered_tags", "triggers": ["<f="], "tags": [CALL]}
XML = "<parameter=a>1</parameter><parameter=b>\nx\n</parameter>"
CASES = {
    "legacy": (
        {
            "structures": [{"begin": "<f=x>", "schema": {"type": "null"}, "end": "</f>"}],
            "triggers": ["<f="],
        },
        ["", "a <f", "a<f=x>null</f>b<f=x>null</f>"],
        ["<f=y>", "<f=x>1</f>", "<f=x>null"],
    ),
    "one call only": (
        whole(TRIGGERED | {"at_least_one": True, "stop_after_first": True}),
        ["<f=x>true</f>"],
        ["", "a<f=x>true</f>", "<f=x>true</f>a"],
    ),
    "excludes": (
        whole(TRIGGERED | {"excludes": ["no"]}),
        ["n o<f=x>true</f>"],
        ["no", "<f=x>true</f>no"],
    ),
    "text in a tag": (
        whole(tag("<", {"type": "any_text"}, [">", "|"])),
        ["<>", "<a<|"],
        ["<a>>", "<a|b>"],
    ),
    "separators": (
        whole({"type": "tags_with_separator", "tags": [CALL], "separator": ","}),
        ["", "<f=x>true</f>,<f=x>false</f>"],
        [",", "<f=x>true</f>,"],
    ),
    "repeats": (
        whole(
            {
                "type": "repeat",
                "min": 2,
                "max": 3,
                "content": {
                    "type": "or",
                    "elements": [const("a"), {"type": "regex", "pattern": "[0-9]"}],
                },
            }
        ),
        ["a1", "123"],
        ["a", "a123"],
    ),
    "grammar": (
        whole(tag("[", {"type": "grammar", "grammar": 'root ::= "(" root ")" | "x"'}, "]")),
        ["[((x))]"],
        ["[(x]"],
    ),
    "dispatch": (
        whole({"type": "dispatch", "rules": [["@", const("!")]], "loop": False}),
        ["ab", "a@!"],
        ["a@", "a@!b"],
    ),
    "order": (whole(document(PAIR)), ['{"a": 1, "b": ""}'], ['{"b": "", "a": 1}', '{"a": 1}']),
    "any order": (
        whole(document(PAIR, any_order=True)),
        ['{"b": "", "a": 1}'],
        ['{"a": 1, "b": "", "a": 1}'],
    ),
    "style": (
        whole(document(PAIR, style="qwen_xml")),
        [XML],
        [XML + XML, XML.replace("1", "x"), XML.replace("x", "</parameter>")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind(name):
    given, valid, invalid = CASES[name]
    grammar = pickle.loads(
        pickle.dumps(constrain.compile_structural_tag(json.dumps(given), awkward_vocabulary()))
    )
    for text in valid + invalid:
        assert accepts(grammar, text) == is_valid(grammar, text) == (text in valid), text
    assert check_walks(
        grammar, range(2), slack=(0, 20), check=mask_equals_accept(grammar.vocabulary)
    )


def test_tokens_by_name_and_markers_as_text():
    known = vocabularies.vocabulary("smollm2")
    start = known._special["<|im_start|>"]
    for begin in (
        "<|im_start|>",
        {"type": "token", "token": "<|im_start|>"},
        {"type": "token", "token": start},
    ):
        grammar = constrain.compile_structural_tag(whole(tag(begin, const(""), "!")), known)
        tokens = walk(grammar, 0, max_tokens=2)
        assert (
            tokens[0] == start
            and grammar.validate(grammar.vocabulary.decode(tokens)) == "<|im_start|>!"
        )


@pytest.mark.parametrize(
    ("given", "error", "pointer"),
    [
        ([], constrain.InvalidSchema, ""),
        ({"type": "structural_tag"}, constrain.InvalidSchema, ""),
        (whole({"type": "magic"}), constrain.UnsupportedSchema, "/format/type"),
        (whole(const("a") | {"temperature": 1}), constrain.UnsupportedSchema, "/format"),
        (whole(document(PAIR, style="yaml")), constrain.UnsupportedSchema, "/format/style"),
        (whole(TRIGGERED | {"triggers": ["<g"]}), constrain.InvalidSchema, "/format/tags/0/begin"),
        (
            whole(tag("", document({"minimum": "1"}), "")),
            constrain.InvalidSchema,
            "/format/content/json_schema/minimum",
        ),
        (whole({"type": "regex", "pattern": "("}), constrain.InvalidSchema, "/format/pattern"),
    ],
)
def test_a_fault_names_its_place(given, error, pointer):
    with pytest.raises(error) as raised:
        constrain.compile_structural_tag(given, byte_vocabulary())
    assert raised.value.pointer == pointer


MODELS = [
    "llama",
    "qwen_3",
    "qwen_3_5",
    "qwen_3_coder",
    "harmony",
    "deepseek_r1",
    "deepseek_v3_1",
    "deepseek_v3_2",
    "deepseek_v4",
    "deepseek_v4_1",
    "kimi",
    "kimi_k3",
    "glm_4_7",
    "minimax",
    "minimax_m3",
    "gemma_4",
    "mimo",
    "cohere",
    "exaone",
]


def all_required(schema):
    """Only required keys have to keep their order here, as all do in xgrammar."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: all_required(one) for key, one in schema.items()}
    is_object = schema.get("type") == "object" and "properties" in schema
    return inner | {"required": list(schema["properties"])} if is_object else inner


@pytest.mark.parametrize("model", MODELS)
def test_xgrammar_takes_every_walk_through_its_own_tags(shared_data, model):
    xgrammar = pytest.importorskip("xgrammar", reason="`make test-long` installs xgrammar")
    lines = (shared_data / "function-calls.jsonl").read_text("utf-8").splitlines()
    records = [json.loads(line) for line in lines[MODELS.index(model) :: len(MODELS)]]
    judge = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
    refused = []
    for seed in range(0, len(records) - 2, 2):
        named = {one["name"]: all_required(one["schema"]) for one in records[seed : seed + 3]}
        tools = [
            {"type": "function", "function": {"name": name, "parameters": schema}}
            for name, schema in named.items()
        ]
        built = xgrammar.get_model_structural_tag(
            model, tools, "required" if seed % 6 else "auto", reasoning=bool(seed % 4)
        )
        grammar = constrain.compile_structural_tag(
            built, vocabularies.vocabulary("smollm2") if seed % 8 else awkward_vocabulary()
        )
        own = judge.compile_structural_tag(built)
        for slack in (0, 5, 40, 150):
            text = grammar.vocabulary.decode(
                walk(grammar, seed + slack, max_tokens=needed(grammar) + slack)
            )
            grammar.validate(text)
            matcher = xgrammar.GrammarMatcher(own, terminate_without_stop_token=True)
            if not (matcher.accept_string(text) and matcher.is_completed()):
                taken = xgrammar.GrammarMatcher(own)
                end = next(
                    (end for end, one in enumerate(text) if not taken.accept_string(one)), len(text)
                )
                refused.append(text[max(0, end - 60) : end + 1])
    assert not refused, f"{len(refused)}: {refused[:4]}"


def test_lists_share_their_compiled_tools_but_not_their_places(monkeypatch):
    known = constrain.Vocabulary([*SINGLE_BYTES, None], eos=[EOS])
    builds = []
    monkeypatch.setattr(
        documents,
        "build_json",
        lambda *given, **named: builds.append(1) or build_json(*given, **named),
    )
    plain = [{"name": name, "parameters": closed(**{name: STRING})} for name in "abc"]
    warned = {"name": "w", "parameters": {"properties": {"never": {"enum": []}}}}
    first = constrain.compile_tools([warned, *plain[:2]], known)
    assert len(builds) == 3
    second = constrain.compile_tools([*plain, warned], known, tool_choice="required")
    assert len(builds) == 5
    assert first.warnings and second.warnings == tuple(
        one.replace("/0/", "/3/") for one in first.warnings
    )
    assert check_walks(second, range(3), slack=(20,))


def test_a_kept_tool_counts_towards_the_limit_on_work_as_a_new_one_does():
    known = constrain.Vocabulary([*SINGLE_BYTES, None], eos=[EOS])
    tools = [{"name": f"f{n}", "parameters": closed(**{f"k{n}": STRING})} for n in range(60)]
    limits = constrain.Limits(work=2000)
    for tool in tools:
        constrain.compile_tools([tool], known, limits=limits)
    with pytest.raises(constrain.LimitExceeded, match="to compile"):
        constrain.compile_tools(tools, known, limits=limits)


def test_a_kept_tool_has_its_narrowings_at_its_new_place():
    tools = [{"name": name, "parameters": closed(**{name: STRING})} for name in "abc"]
    used, fresh = (constrain.Vocabulary([*SINGLE_BYTES, None], eos=[EOS]) for _ in range(2))
    constrain.compile_tools(tools, used, format="qwen_xml")
    kept, new = (
        constrain.compile_tools(tools[1:], one, format="qwen_xml") for one in (used, fresh)
    )
    assert kept.narrowings == new.narrowings != ()
