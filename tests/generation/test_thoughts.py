"""A model that thinks needs no option: its template and its prompt say where the thought is."""

import contextlib
import json
import pickle
import random
from dataclasses import replace

import pytest
import transformers

import constrain
from constrain.grammar.grammar import reader_of
from constrain.replies.calls.formats import FORMATS
from constrain.replies.calls.probes import QUESTION, rendered
from constrain.replies.layout import Turn
from constrain.replies.styles.writing import write_object
from constrain.replies.thoughts.detection import thinking_of
from constrain.vocabulary import byte_vocabulary
from tests.support.reciting_model import RecitingModel, tokenizer_with
from tests.support.schemas import INTEGER, STRING, closed
from tests.support.serving import serving

CHAT = [{"role": "user", "content": "How many? <think> is a tag."}]
COUNT = closed(n=INTEGER)
TOOL = {"type": "function", "function": {"name": "rm", "description": "x", "parameters": COUNT}}
CALL = '<tool_call>\n{"name": "rm", "arguments": {"n": 1}}\n</tool_call>'
LABELS = constrain.Choice(["technical", "billing"])


def template(thought, prompt, answer="{{ m.content }}"):
    return (
        "{% for m in messages %}<|turn|>{{ m.role }}\n{% if m.reasoning_content %}"
        + thought.replace("...", "{{ m.reasoning_content }}")
        + "{% endif %}{% if m.role == 'user' %}{{ m.content }}{% else %}"
        + answer
        + "{% endif %}<|over|>{% endfor %}"
        + f"{{% if add_generation_prompt %}}<|turn|>assistant\n{prompt}{{% endif %}}"
    )


OFF = "{% if enable_thinking is false %}"
OPEN = template("<think>\n...\n</think>\n\n", f"<think>\n{OFF}\n</think>\n\n{{% endif %}}")
LEFT = template("[THINK]...[/THINK]", "")
FORGETFUL = template("", f"<think>{OFF}</think>{{% endif %}}") + "{# </think> #}"
CHANNELS = template(
    "<|channel|>analysis<|message|>...<|end|><|start|>assistant",
    "",
    "<|channel|>final<|message|>{{ m.content }}<|return|>",
)
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
SHAPES = [
    (OPEN, True, "Hm.\n</think>\n\n%s", "Hm."),
    (OPEN, False, "%s", None),
    (FORGETFUL, True, "Hm.</think>%s", "Hm."),
    (FORGETFUL, False, "\n%s", None),
    (LEFT, True, "[THINK]Hm.[/THINK]%s", "Hm."),
    (LEFT, True, "%s", None),
    (CHANNELS, True, f"{ANALYSIS}{FINAL}%s<|return|>", "Hm."),
    (CHANNELS, True, f"{FINAL}%s<|return|>", None),
]
ANSWERS = [
    (COUNT, '{"n": 7}', {"n": 7}),
    (int, "7", 7),
    (LABELS, "billing", "billing"),
    (constrain.Regex(r"[\s\S]+"), "ab", "ab"),
    (constrain.ContextFree('start: "a"+ // after </think> or [/THINK]'), "aa", "aa"),
]


def reply(text, chat_template, schema, *, special=True, prompt=CHAT, thinks=True, **options):
    source = tokenizer_with(chat_template, special=special)
    if not isinstance(prompt, str):
        options["chat_template_kwargs"] = {"enable_thinking": thinks}
    options = {"max_new_tokens": 200, "on_limit": "accept", **options}
    schema = schema(constrain.Vocabulary.from_tokenizer(source)) if is_maker(schema) else schema
    model = RecitingModel(source).recite(text)
    return constrain.generate(model, source, prompt, schema, **options)[0]


def is_maker(schema):
    return getattr(schema, "__name__", "") == "<lambda>"


@pytest.mark.parametrize(("chat_template", "thinks", "shape", "thought"), SHAPES, ids=range(8))
@pytest.mark.parametrize("special", [True, False])
def test_every_kind_of_answer_follows_its_thought(chat_template, thinks, shape, thought, special):
    for schema, text, value in ANSWERS:
        if isinstance(schema, constrain.ContextFree):
            shape = shape.removesuffix("<|return|>")
        result = reply(shape % text, chat_template, schema, special=special, thinks=thinks)
        assert (result.text, result.value, result.reasoning) == (shape % text, value, thought)
        assert not (result.forced or result.conflicts)


@pytest.mark.parametrize("shape", [f"I could write {CALL}</think>%s", f"[THINK]{CALL}[/THINK]%s"])
def test_a_call_within_a_thought_is_no_call(shape):
    chat_template, tools = LEFT if "[" in shape else OPEN, constrain.Tools([TOOL], format="hermes")
    result = reply(shape % "No.", chat_template, tools)
    assert (result.value.calls, result.value.content) == ((), "No.") and CALL in result.reasoning
    assert len(reply(shape % CALL, chat_template, tools).value.calls) == 1
    assert not reply(shape.rpartition("/")[0][:-1], chat_template, tools).value.calls


@pytest.mark.parametrize(("thinks", "first"), [(True, "a</think>\n"), (False, "")])
def test_nor_is_one_within_a_thought_that_nobody_asked_for(thinks, first):
    tools = constrain.Tools([TOOL], format="hermes")
    result = reply(f"{first}<think>{CALL}</think>No.", OPEN, tools, thinks=thinks)
    assert (result.value.calls, result.value.content) == ((), "No.")


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("options", [{"reasoning_tokens": 3}, {"max_new_tokens": 44}])
@pytest.mark.parametrize("schema", [constrain.ContextFree("root ::= [^`]+"), None])
def test_a_cut_thought_is_never_the_value(schema, options, special):
    result = reply(f"[THINK]{'z' * 40}[/THINK]ok", LEFT, schema, special=special, **options)
    assert (result.value, set(result.reasoning), result.forced) == ("ok", {"z"}, ("/reasoning",))


def test_a_thought_after_a_preamble_has_its_limit_too():
    text = f"{ANALYSIS.replace('analysis', 'commentary')}{ANALYSIS}{FINAL}Hi<|return|>"
    tools = constrain.Tools([TOOL], format="harmony")
    assert reply(text, CHANNELS, tools, reasoning_tokens=2).reasoning == "Hm"


def test_nothing_that_a_grammar_ignores_comes_before_its_thought():
    turn, database = Turn(opener="<t>", closer="</t>"), constrain.Sql({"t": ["a"]})
    grammar = constrain.compile(database, byte_vocabulary(), after=turn)
    assert grammar.matcher().count_valid(b"\t<t>") < 2
    assert grammar.matcher().count_valid(b"<t></t>\tSELECT") == 14


def test_a_given_marker_waits_for_no_thought_that_the_prompt_has_closed():
    compiled = [lambda vocabulary: constrain.compile(int, vocabulary, after="</think>")]
    assert reply("7", OPEN, int, thinks=False, after="</think>").text == "7"
    assert reply("7", OPEN, *compiled, thinks=False).text == "7"
    begun = "<|over|><|turn|>assistant\n<think>\n</think>\nHow many:"
    assert reply("7", OPEN, int, prompt=begun, after="</think>").text == "7"
    assert reply("So=7", "{{ messages[0].content }}", int, after="=").reasoning == "So"


def test_a_compiled_grammar_and_a_rendered_prompt_have_their_thought_too():
    assert reply("Hm.</think>7", OPEN, lambda known: constrain.compile(int, known)).value == 7
    assert (
        reply("a</think>7", OPEN, int, prompt="<|over|><|turn|>assistant\n<think>\nHow, ").reasoning
        == "a"
    )
    assert reply("7", OPEN, int, prompt="How is <think> used?").text == "7"


def test_a_grammar_may_cover_the_thought_itself():
    assert reply("a</think>b", OPEN, constrain.Regex(r"a<\/think>b")).value == "a</think>b"


def test_a_label_after_a_thought_is_respelled():
    assert reply("Hm.</think>Billing", OPEN, LABELS).value == "billing"


@pytest.mark.parametrize("options", [{}, {"num_beams": 1, "cache_implementation": "dynamic"}])
@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize(
    ("chat_template", "shape"), [(OPEN, "%s</think>"), (LEFT, "[THINK]%s[/THINK]")], ids=range(2)
)
@pytest.mark.parametrize("count", [0, 5])
def test_reasoning_tokens(chat_template, shape, special, count, options):
    schema, text = closed(a=STRING | {"minLength": 20}), '{"a":"abcdefghijklmnopqrstuvwxyz"}'
    options = {"special": special, "reasoning_tokens": count, **options}
    result = reply(shape % "klmnopqrsu" + text, chat_template, schema, **options)
    assert (result.reasoning or "", result.forced) == ("klmnopqrsu"[:count], ("/reasoning",))
    assert result.value == json.loads(text)


def test_a_thought_that_rambles_leaves_room_for_optional_keys():
    schema, text = {"properties": {"a": STRING}, "type": "object"}, '{"a":"bcdefg"}'
    result = reply("z" * 300 + "</think>" + text, OPEN, schema, max_new_tokens=80)
    assert (result.value, result.forced) == (json.loads(text), ("/reasoning",))
    assert reply("z" * 60 + "</think>" + text, OPEN, schema, max_new_tokens=80).forced == ()


def test_classify_scores_the_answer_and_not_the_thought():
    source, seen = tokenizer_with(OPEN, special=True), []
    model = transformers.LlamaForCausalLM(RecitingModel(source).config)
    model.model.embed_tokens.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    constrain.classify(model, source, CHAT, ["a", "b"])
    assert any(source.decode(one[0]).endswith("<think>\n</think>\n\n") for one in seen)


@pytest.mark.parametrize(("chat_template", "thinks", "shape", "thought"), SHAPES, ids=range(8))
def test_the_server(chat_template, thinks, shape, thought):
    source = tokenizer_with(chat_template, special=True)
    model, switch = RecitingModel(source), {"chat_template_kwargs": {"enable_thinking": thinks}}
    cases = [({"guided_json": COUNT}, '{"n": 7}'), ({"guided_choice": ["a", "b"]}, "b"), ({}, "c")]
    with serving(source, model, chat_template=None) as client:
        for fields, text in cases:
            model.recite(shape % text)
            chunks = client.chat.completions.create(
                model="tiny", messages=CHAT, temperature=0, stream=True, extra_body=fields | switch
            )
            deltas = [chunk.choices[0].delta for chunk in chunks]
            assert "".join(one.content or "" for one in deltas).lstrip() == text
            assert "".join(getattr(one, "reasoning", "") for one in deltas) == (thought or "")


def test_the_server_s_thinking_token_budget():
    source = tokenizer_with(OPEN, special=True)
    model, fields = RecitingModel(source), {"guided_json": COUNT, "thinking_token_budget": 3}
    with serving(source, model, chat_template=None) as client:
        model.recite('abcdefg</think>{"n": 7}')
        [choice] = client.chat.completions.create(
            model="tiny", messages=CHAT, temperature=0, extra_body=fields
        ).choices
    assert (choice.message.reasoning, choice.message.content) == ("abc", '{"n": 7}')
    assert (choice.finish_reason, choice.forced) == ("stop", ["/reasoning"])


@pytest.mark.parametrize("seed", range(12))
def test_any_walk_is_valid_and_streams_as_it_reads_whole(seed):
    chance = random.Random(seed)
    tokens = [*(bytes([one]) for one in b' \n<>/tbe{}":7ay'), b"<t>", b"</t>", b"<b>", b"<e>", None]
    vocabulary = constrain.Vocabulary(tokens, eos=[len(tokens) - 1])
    schemas = [int, constrain.Choice(["a", "<b"]), constrain.Regex(r"[\s\S]*")]
    schemas.append(constrain.ContextFree("start: /[<t>a]+/"))
    for _ in range(25):
        turn = Turn(
            closer="</t>",
            opener=chance.choice(["", "<t>"]),
            begins=chance.choice([("",), ("<b>", ""), ("<b>",)]),
            ends=chance.choice([("",), ("<e>", "")]),
        )
        grammar = constrain.compile(chance.choice(schemas), vocabulary, after=turn)
        budget, written = chance.choice([None, 0, 3]), []
        matcher = pickle.loads(pickle.dumps(grammar)).matcher(
            max_tokens=chance.randint(4, 14), reserve=chance.random() < 0.5, reasoning_tokens=budget
        )
        while not matcher.is_terminated:
            matcher.fill_mask(mask := constrain.allocate_mask(1, vocabulary))
            allowed = [one for one in range(len(tokens)) if mask[0, 0] >> one & 1]
            assert allowed == [one for one in range(len(tokens)) if matcher.count_valid([one])]
            written.append(
                token := chance.choice(allowed + [one for one in allowed if one > 14] * 4)
            )
            assert matcher.accept(token)
        value, reader, said = grammar.validate(vocabulary.decode(written)), reader_of(grammar), []
        for token in written:
            reader.feed([token])
            said.append(reader.so_far().content)
        assert all(map(reader.whole(value).content.startswith, said)), reader.text


THOUGHTLESS = [
    "Qwen3-Coder",
    "LFM2.5-Instruct",
    "GigaChat3-10B-A1.8B",
    "unsloth-mistral-Devstral-Small-2507",
]
STATES = {
    "Qwen3.5-4B": ("open", "closed"),
    "Qwen-Qwen3-0.6B": ("left", "closed"),
    "GLM-4.7-Flash": ("open", "closed"),
    "google-gemma-4-31B-it": ("left", "closed"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("left", "left"),
    "openai-gpt-oss-120b": ("left", "left"),
    "Kimi-K3": ("open", "closed"),
    "Apriel-1.6-15b-Thinker-fixed": ("open", "open"),
}


def served(client, schema, switch):
    """The thought and the values in the server's reply."""
    fields = (
        {"guided_json": COUNT} if schema is COUNT else {"guided_choice": ["technical", "billing"]}
    )
    if isinstance(schema, constrain.Tools):
        fields = {"tools": [TOOL]}
    fields["chat_template_kwargs"] = switch
    [choice] = client.chat.completions.create(
        model="tiny", messages=CHAT, temperature=0, max_tokens=300, extra_body=fields
    ).choices
    message = choice.message
    texts = [call.function.arguments for call in message.tool_calls or ()] or [message.content]
    values = texts if schema is LABELS else list(map(json.loads, texts))
    return getattr(message, "reasoning", None), values


def test_real_templates(downloaded):
    """Each one that thinks gives its own shape back, from `generate` and from the server."""
    found, wrong = {}, []
    for path in sorted((downloaded / "templates").glob("*.jinja")):
        text = path.read_text("utf-8")
        if (thinking := thinking_of((text, ()))) is None:
            continue
        source = tokenizer_with(text, special=True)
        model, kinds = RecitingModel(source), [(COUNT, '{"n": 7}'), (LABELS, "billing")]
        with contextlib.suppress(constrain.UnsupportedTokenizer):
            form = constrain.call_format(source)
            arguments = write_object(form.style, {"n": 7}) if form.style else '{"n": 7}'
            kinds.append((constrain.Tools([TOOL]), form.written([("rm", arguments)])))
        with serving(source, model, chat_template=None) as client:
            for thinks in (True, False):
                switch = dict.fromkeys(["enable_thinking", "thinking"], thinks)
                turn = thinking.turn_after(rendered((text, ()), [QUESTION], **switch), is_new=True)
                state = "closed" if not turn.closer else "left" if turn.opener else "open"
                found[path.stem] = (*found.get(path.stem, ()), state)
                thought = f"{turn.opener}Hm.{turn.closer}" if turn.closer else ""
                for schema, answer in kinds:
                    is_call = isinstance(schema, constrain.Tools)
                    model.recite(
                        thought + (answer if is_call else turn.begins[0] + answer + turn.ends[0])
                    )
                    [result] = constrain.generate(
                        model, source, CHAT, schema, chat_template_kwargs=switch, max_new_tokens=300
                    )
                    value = result.value
                    value = [call.arguments for call in value.calls] if is_call else [value]
                    is_same = (result.text, result.reasoning) == (
                        model.text,
                        "Hm." if thought else None,
                    )
                    if not (is_same and value in ([{"n": 7}], ["billing"])):
                        wrong.append((path.stem, model.text, result.text, result.reasoning))
                    if (got := served(client, schema, switch)) != (result.reasoning, value):
                        wrong.append((path.stem, model.text, "served", got))
    assert not wrong, "\n".join(map(repr, wrong))
    assert found.items() >= STATES.items() and not found.keys() & THOUGHTLESS and len(found) > 45


def test_free_text_ends_at_the_marker_that_closes_an_answer():
    form = replace(FORMATS["hermes"], answer_begins=("<b>", ""), answer_ends=("<e>", ""))
    matcher = constrain.compile_tools([TOOL], byte_vocabulary(), format=form).matcher()
    assert matcher.count_valid(b"<b>Hi<e> more") == len("<b>Hi<e>")
