"""What a template writes is read back equal, or a narrowing says that it is not."""

import json
import warnings

import pytest

import constrain
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS
from constrain.replies.calls.probes import VALUES, probe_of, probes
from constrain.replies.styles import reading
from tests.replies.test_call_formats import check_stream, vocabulary
from tests.replies.test_chat_templates import PAIRS, RAW, template, tokenizer_with
from tests.support.schemas import STRING, closed
from tests.support.walks import accepts, byte_vocabulary, check_walks, is_valid, mask_equals_accept

STRINGS = [
    *("one\ntwo", "\nlead and trail\n", "  spaces  ", "", 'say "hi"', "it's", "C:\\new\\"),
    *("<b>a & b</b> &amp;", "a </parameter> b", "x]]>y </param> <![CDATA[z]]>", "tab\t\r\n\x01"),
    *("é 日本 😀 \xa0", "5", "null", "True", '{"a": 1}', "a, b: {c}", "a\n</parameter>\nb"),
]
AWKWARD = [
    *(("a", STRING, text) for text in STRINGS),
    ("a", {"type": ["string", "null"]}, None),
    ("a", {"type": "boolean"}, False),
    ("a", {"type": "number"}, -1.5e-7),
    ("a", {"type": "array"}, []),
    ("a", {"type": "object"}, {}),
    ("a", {"items": {"type": ["boolean", "null"]}}, [True, False, None]),
    ("a", {"items": STRING}, ["a\nb", "it's", '"q"', "<&>", "\xa0\u200b\x01\\", "both ' \""]),
    ("a", {"type": "object"}, {"a b": {"c": [False, {"d": "x\ny"}]}}),
    *((key, STRING, "x") for key in ("Unit Price", "from", "a-b.c", "filter[a]", "dc:title")),
]
CDATA = "{% if v is string and ('<' in v or '\n' in v) %}<![CDATA[{{ v }}]]>"
CDATA += "{% else %}{{ v }}{% endif %}"
UNESCAPED = (
    "{{ k }}={% if v is string %}'{{ v }}'{% elif v is mapping %}{{ v | tojson }}"
    "{% else %}{{ v }}{% endif %}{% if not loop.last %}, {% endif %}"
)


def in_tags(value):
    pairs = PAIRS.replace("BODY", '<param name="{{ k }}">' + value + "</param>")
    return template('<function name="{{ c.name }}">' + pairs + "</function>")


INVENTED = {
    "cdata": in_tags(CDATA),
    "padded": in_tags("\n" + RAW + "\n"),
    "unescaped": template(
        "{{ c.name }}(" + PAIRS.replace("BODY", UNESCAPED) + ")", "<calls>[", "]</calls>", ", "
    ),
}


def compiled(parameters, format, known=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return constrain.compile_tools(
            [{"name": "qzfirst", "parameters": parameters}],
            known or byte_vocabulary(),
            format=format,
            tool_choice="required",
            **options,
        )


def lost_values(text):
    """The awkward values that are not read back equal, each with the narrowings of its tool."""
    format = constrain.call_format(tokenizer_with(text))
    manners = (probe.manner for probe in probes((text, ())) if probe.names)
    manner = next(one for one in manners if one.calls == 1)
    for key, schema, value in AWKWARD:
        arguments = {key: value, "qzb": VALUES["qzb"]}
        grammar = compiled(closed(**{key: schema, "qzb": {"type": "integer"}}), format)
        data = probe_of((text, ()), manner, arguments).text.encode()
        ends = range(grammar.matcher().count_valid(data), data.index(b"4817"), -1)
        whole = next(
            (one for end in ends if accepts(grammar, one := data[:end].decode("u8", "ignore"))),
            None,
        )
        read = whole and grammar.validate(whole).calls[0].arguments
        if json.dumps(read, sort_keys=True) != json.dumps(arguments, sort_keys=True):
            assert read is None, (value, read)
            yield value, grammar.narrowings


def test_each_real_template_s_own_awkward_arguments(downloaded):
    read = 0
    for path in sorted((downloaded / "templates").glob("*.jinja")):
        try:
            lost = list(lost_values(path.read_text("utf-8")))
        except constrain.UnsupportedTokenizer:
            continue
        read += 1
        assert len(lost) <= 2 and all(narrowings for _, narrowings in lost), (path.stem, lost)
    assert read >= 59


@pytest.mark.parametrize("name", INVENTED)
def test_a_format_is_mended_for_the_way_its_template_wraps_strings(name):
    lost = list(lost_values(INVENTED[name]))
    assert not lost
    format = constrain.call_format(tokenizer_with(INVENTED[name]))
    hard = {"enum": ["a</param>", "<![CDATA[", "it', s", "a')", "<", "'"]}
    schema = closed(a=STRING, b=hard, c={**STRING, "minLength": 2}, d={"type": "array"})
    grammar = compiled(schema, format, vocabulary())
    check = mask_equals_accept(grammar.vocabulary)
    for text in check_walks(grammar, range(2), slack=(0, 40), check=check):
        check_stream(grammar, text)


def test_a_format_that_would_change_a_value_is_refused():
    escaping = in_tags("{{ v | replace('<', '&lt;') if v is string else v | tojson }}")
    with pytest.raises(constrain.UnsupportedTokenizer, match="cannot be read back.*&lt;"):
        constrain.call_format(tokenizer_with(escaping))


def test_what_the_template_itself_loses_is_a_narrowing():
    trimming = in_tags("{{ v | trim if v is string else v | tojson }}")
    format = constrain.call_format(tokenizer_with(trimming))
    assert any("spaced" in one.reason for one in compiled(closed(a=STRING), format).narrowings)
    assert not compiled(closed(a={"type": "integer"}), format).narrowings


@pytest.mark.parametrize(
    ("format", "schema", "reason"),
    [
        ("glm", STRING, "cannot hold '</arg_value>'"),
        ("glm", {"type": ["string", "null"], "maxLength": 5}, "such as 5 or null"),
        ("minimax_m3", {"type": ["array", "null"], "items": False}, "any of array, null"),
        ("gemma", {"type": "object", "additionalProperties": {"type": "null"}}, "delimiters"),
        ("glm", {"type": "string", "pattern": "^[a-z]+$"}, None),
        ("deepseek_v4", {"type": ["string", "null"], "maxLength": 5}, None),
        ("pythonic", True, None),
    ],
)
def test_what_a_format_cannot_write_or_tell_apart_is_a_narrowing(format, schema, reason):
    narrowings = compiled(closed(a=schema), format, exact=True).narrowings
    assert [reason in one.reason for one in narrowings] == [True] * bool(reason)


@pytest.mark.parametrize("format", ["gemma", "functiongemma", "minimax", "minimax_m3"])
def test_a_key_may_have_spaces_and_any_letters(format):
    arguments = {"Unit Price": 4, "row": {"größe in cm": 1, "a[0]": True}}
    grammar = compiled(
        closed(**{"Unit Price": {"type": "integer"}, "row": {"type": "object"}}), format
    )
    text = write_calls([{"name": "qzfirst", "arguments": arguments}], FORMATS[format])
    assert accepts(grammar, text) and grammar.validate(text).calls[0].arguments == arguments


def test_a_tool_that_cannot_be_written_does_not_stop_the_others():
    tools = [{"name": "odd", "parameters": closed(**{"a,b": STRING})}, {"name": "plain"}]
    with pytest.warns(UserWarning, match="odd cannot be called.*'a,b'"):
        grammar = constrain.compile_tools(
            tools, byte_vocabulary(), format="gemma", tool_choice="required"
        )
    assert [one.pointer for one in grammar.narrowings] == ["/tools/0/parameters"]
    texts = check_walks(grammar, range(4), slack=(0, 90))
    assert {call.name for text in texts for call in grammar.validate(text).calls} == {"plain"}
    for listed, exact in ((tools[:1], False), (tools, True)):
        with pytest.raises(constrain.UnsupportedSchema, match="'a,b'"):
            constrain.compile_tools(listed, byte_vocabulary(), format="gemma", exact=exact)


def test_a_pythonic_parameter_that_is_a_keyword_is_written_and_reported():
    grammar = compiled(closed(**{"from": STRING, "to": True}), "pythonic")
    assert ["'from'" in one and "not Python" in one for one in grammar.warnings] == [True]
    assert accepts(grammar, text := """[qzfirst(from="a", to={"b": false, 'c': None})]""")
    assert grammar.validate(text).calls[0].arguments == {"from": "a", "to": {"b": False, "c": None}}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("\n5</parameter> is how\n", "5</parameter> is how"),
        ("\n<parameter>a</parameter>\nb</parameter>\n", "<parameter>a</parameter>\nb</parameter>"),
        ("\nOslo", "Oslo"),
        ("Oslo", "Oslo"),
        ("\na\n</parameter> b\n", None),
    ],
)
def test_qwen_s_closer_counts_at_the_start_of_a_line_or_before_the_next_tag(written, value):
    grammar = compiled(closed(a=STRING, b=STRING), "qwen_xml")
    members = "".join(f"<parameter={key}>{written}</parameter>\n" for key in "ab")
    text = f"<tool_call>\n<function=qzfirst>\n{members}</function>\n</tool_call>"
    assert accepts(grammar, text) == is_valid(grammar, text) == bool(value)
    if value:
        assert grammar.validate(text).calls[0].arguments == {"a": value, "b": value}
        check_stream(grammar, text)


@pytest.mark.parametrize("value", ["5</parameter> is how", "a</parameter>\nb", "a</parameter>"])
def test_minimax_s_closer_counts_at_the_end_of_a_line_or_before_a_tag(value):
    grammar, arguments = compiled(closed(a=STRING, b=STRING), "minimax"), {"a": value, "b": value}
    text = write_calls([{"name": "qzfirst", "arguments": arguments}], FORMATS["minimax"])
    assert accepts(grammar, text) == is_valid(grammar, text) == value.endswith("how")
    if value.endswith("how"):
        assert grammar.validate(text).calls[0].arguments == arguments
        check_stream(grammar, text)


@pytest.mark.parametrize("channel", ["analysis", "commentary"])
@pytest.mark.parametrize("kind", ["", " json", " code", " <|constrain|>json", "<|constrain|>code"])
def test_a_harmony_call_may_be_on_either_channel_and_of_either_type(channel, kind):
    grammar, recipient = compiled(closed(), "harmony"), " to=functions.qzfirst"
    for head in (f"<|channel|>{channel}{recipient}", f"{recipient}<|channel|>{channel}"):
        assert accepts(grammar, text := f"{head}{kind}<|message|>{{}}<|call|>")
        assert len(grammar.validate(text).calls) == 1
        check_stream(grammar, text)


@pytest.mark.parametrize("format", ["qwen_xml", "glm", "minimax"])
@pytest.mark.parametrize(
    "strings", [("[" * 400, '{"a":' * 400), ('["', '"]'), ('{"name": "', '"}')], ids=range(3)
)
def test_strings_that_begin_as_containers_do_stay_strings(format, strings):
    tools = [{"name": "f", "parameters": closed(a=STRING, b=STRING)}]
    grammar = constrain.compile_tools(tools, byte_vocabulary(), format=format)
    first, second = strings
    for given in [{"a": first, "b": second}], [{"a": "", "b": first}, {"a": second, "b": ""}]:
        text = write_calls([{"name": "f", "arguments": one} for one in given], FORMATS[format])
        assert accepts(grammar, text)
        assert [call.arguments for call in grammar.validate(text).calls] == given


def test_other_readings_are_not_listed_if_the_hinted_one_is_valid(monkeypatch):
    monkeypatch.setattr(reading, "product", lambda *_: pytest.fail("they were listed"))
    tools = [{"name": "f", "parameters": closed(a={"type": "array"})}]
    grammar = constrain.compile_tools(tools, byte_vocabulary(), format="minimax_m3")
    text = write_calls([{"name": "f", "arguments": {"a": [[[1]]]}}], FORMATS["minimax_m3"])
    assert is_valid(grammar, text)
