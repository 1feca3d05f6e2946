"""`call_format` reads a format from a chat template, or says that it cannot."""

import copy
import json
import pickle
from functools import cache

import pytest
from transformers import PreTrainedTokenizerFast

import constrain
from tests.support import vocabularies
from tests.support.schemas import STRING, closed
from tests.support.walks import accepts, byte_vocabulary, check_walks

ARGUMENTS = {"place": 'São "Paulo" centre', "days": 3}
SCHEMA = closed(
    place={**STRING, "description": "Where."}, days={"type": "integer", "description": "How long."}
)
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Tells it.", "parameters": SCHEMA},
    }
]
QUESTION = {"role": "user", "content": "The weather?"}


def template(call, before="", after="", between="", checks=""):
    return (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>"
        "{{ m.content }}{% if m.tool_calls %}"
        f"{checks}{before}{{% for each in m.tool_calls %}}{{% set c = each.function %}}{call}"
        f"{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}"
        f"{after}{{% endif %}}<|done|>{{% endfor %}}"
        "{% if add_generation_prompt %}<|assistant|>{% endif %}"
    )


JSON = "{{ c.arguments | tojson }}"
PAIRS = "{% for k, v in c.arguments.items() %}BODY{% endfor %}"
RAW = "{{ v if v is string else v | tojson }}"
ONLY_ONE = "{% if m.tool_calls | length > 1 %}{{ raise_exception('one') }}{% endif %}"
INVENTED = {
    "hermes": template(
        '<tool_call>{"name": "{{ c.name }}", "arguments": ' + JSON + "}</tool_call>"
    ),
    "llama3": template('{"name": "{{ c.name }}", "parameters": ' + JSON + "}", checks=ONLY_ONE),
    "markers": template("<run>{{ c.name }}<with>" + JSON + "</run>", "<work>", "</work>"),
    "numbered list": template(
        '{"n": {{ loop.index }}, "do": "{{ c.name }}", "on": ' + JSON + "}", "ACTIONS: [", "]", ", "
    ),
    "name last": template("<f>" + JSON + " for {{ c.name }} #{{ each.id }}</f>"),
    "tags": template(
        "<use {{ c.name }}>" + PAIRS.replace("BODY", "<set {{ k }}>" + RAW + "</set>") + "</use>"
    ),
}


@cache
def _base():
    return copy.deepcopy(vocabularies.tokenizer("metaspace-bpe"))


def tokenizer_with(text):
    made = copy.copy(_base())
    made.chat_template = text
    return made


def call_text(source, count=1):
    """All from the question on, as the template writes it. None if it writes no call."""
    for arguments in (ARGUMENTS, json.dumps(ARGUMENTS)):
        for more in ({"content": ""}, {"content": None}, {"content": "", "thinking": ""}):
            function = {"name": "get_weather", "arguments": arguments}
            calls = [
                {"id": f"a1b2c3d4{n}", "type": "function", "function": function}
                for n in range(count)
            ]
            messages = [QUESTION, {"role": "assistant", "tool_calls": calls, **more}]
            try:
                text = source.apply_chat_template(messages, tools=TOOLS, tokenize=False)
            except Exception:
                continue
            if "centre" in text:
                return text.rpartition(QUESTION["content"])[2]
    return None


def calls_within(text, format):
    """The most calls that any stretch of the text is, by the masks and by validation."""
    grammar = constrain.compile_tools(
        TOOLS, byte_vocabulary(), format=format, tool_choice="required"
    )
    data, found = text.encode(), [()]
    for start in range(data.index(b"centre")):
        reach = start + grammar.matcher().count_valid(data[start:])
        for end in range(reach, max(start, reach - 40), -1):
            if accepts(grammar, stretch := data[start:end].decode(errors="ignore")):
                found.append(grammar.validate(stretch).calls)
                break
    return [(call.name, call.arguments) for call in max(found, key=len)]


@pytest.mark.parametrize("name", INVENTED)
def test_a_format_is_known_or_read_off(name):
    source = tokenizer_with(INVENTED[name])
    format = pickle.loads(pickle.dumps(constrain.call_format(source)))
    assert format.name == (name if name in ("hermes", "llama3") else "derived")
    count = 1 if name == "llama3" else 2
    assert calls_within(call_text(source, count), format) == [("get_weather", ARGUMENTS)] * count
    grammar = constrain.compile_tools(
        TOOLS, byte_vocabulary(), format=format, tool_choice="required"
    )
    texts = check_walks(grammar, range(3), slack=(0, 150))
    assert count == 2 or all(len(grammar.validate(text).calls) == 1 for text in texts)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "no chat template"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "writes no tool call"),
        (
            template("<f>{{ c.name }}" + PAIRS.replace("BODY", " {{ k }} {{ v }}") + "</f>"),
            "cannot be read back",
        ),
        (template("{{ c.name }}" + JSON), "cannot be read back"),
    ],
)
def test_it_never_guesses(text, reason):
    with pytest.raises(constrain.UnsupportedTokenizer, match=f"{reason}.*format=.*hermes"):
        constrain.call_format(tokenizer_with(text))


def test_tools_take_the_format_that_a_vocabulary_was_made_with():
    known = constrain.Vocabulary.from_tokenizer(tokenizer_with(INVENTED["markers"]))
    for each in (known, pickle.loads(pickle.dumps(known))):
        [text] = check_walks(
            constrain.compile(constrain.Tools(TOOLS, "required"), each), [0], slack=(0,)
        )
        assert text.startswith("<work><run>get_weather<with>")
    with pytest.warns(UserWarning, match="no chat template is known"):
        constrain.compile(constrain.Tools(TOOLS), byte_vocabulary())


def test_mistral_s_own_tokenizers_say_their_version():
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    source = MistralTokenizer.from_file(str(vocabularies.TEKKEN_FILE))
    assert constrain.call_format(source).name == "mistral"


def test_real_templates(downloaded):
    refused, read = [], 0
    for path in sorted((downloaded / "templates").glob("*.jinja")):
        source = tokenizer_with(path.read_text("utf-8"))
        if (text := call_text(source)) is None:
            continue
        try:
            format = constrain.call_format(source)
        except constrain.UnsupportedTokenizer:
            refused.append(path.stem)
            continue
        read += 1
        assert calls_within(text, format) == [("get_weather", ARGUMENTS)], path.stem
        twice = call_text(source, 2)
        count = min(2, twice.count("centre")) if twice else 1
        assert (format.separator is not None) == (count == 2), path.stem
        assert count == 1 or len(calls_within(twice, format)) == 2, path.stem
        check_walks(
            constrain.compile_tools(TOOLS, byte_vocabulary(), format=format), [0], slack=(0, 200)
        )
        check_walks(
            constrain.compile_tools(
                TOOLS, byte_vocabulary(), format=format, tool_choice="required"
            ),
            [0, 1],
            slack=(0, 200),
        )
    print(f"{read} of {read + len(refused)} are read; not {refused}")
    assert read >= 4 * len(refused) and read > 40


CALL = '<tool_call>\n{"name": "get_weather", "arguments": ARGUMENTS}\n</tool_call>'


@pytest.mark.parametrize(
    ("name", "path", "after", "eos", "text", "count"),
    [
        (
            "qwen3",
            "Qwen-Qwen3-0.6B",
            "</think>",
            ["<|im_end|>"],
            f"<think>\nHm.\n</think>\n\n{CALL}\n{CALL}<|im_end|>",
            2,
        ),
        (
            "gptoss",
            "openai-gpt-oss-120b",
            None,
            ["<|return|>", "<|call|>"],
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
            "to=functions.get_weather <|constrain|>json<|message|>ARGUMENTS<|call|>",
            1,
        ),
    ],
)
def test_real_tokenizers(downloaded, name, path, after, eos, text, count):
    source = PreTrainedTokenizerFast(tokenizer_file=str(downloaded / f"{name}.json"))
    source.chat_template = (downloaded / "templates" / f"{path}.jinja").read_text("utf-8")
    known = constrain.Vocabulary.from_tokenizer(source, eos=source.convert_tokens_to_ids(eos))
    grammar = constrain.compile(constrain.Tools(TOOLS), known, after=after)
    tokens = source.encode(text.replace("ARGUMENTS", json.dumps(ARGUMENTS, ensure_ascii=False)))
    matcher, mask = grammar.matcher(max_tokens=len(tokens) + 5), constrain.allocate_mask(1, known)
    for token in tokens:
        matcher.fill_mask(mask)
        assert mask[0, token // 32] >> token % 32 & 1 and matcher.accept(token), source.decode(
            token
        )
    reply = grammar.validate(grammar.vocabulary.decode(tokens))
    assert (
        "Hm." in reply.reasoning and [call.arguments for call in reply.calls] == [ARGUMENTS] * count
    )
    assert check_walks(grammar, range(4), slack=(0, 5, 60))
