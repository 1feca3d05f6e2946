"""An optional member that the masks led the model to, and that it made up, is left out."""

import json
import math
import random
import re
from decimal import Decimal

import pydantic
import pytest
import torch
from transformers.modeling_outputs import CausalLMOutputWithPast

import constrain
from constrain.core._native import Ban
from constrain.generation.inputs.outlines import outline
from constrain.generation.outputs.transcript import Step
from constrain.generation.revision.inventions import Inventions
from tests.support.answer_models import counted_passes, small_tokenizer
from tests.support.scripted_model import ScriptedModel
from tests.support.serving import serving
from tests.support.vocabularies import tokenizer

PROMPT = "Ann lives in Oslo.\n"
# At a `?` the model wants another key or value. At a `~` it is in doubt, and at a `^` it is lost.
MARKS = {"?": ("$", 3), "~": ("123", -0.01), "^": ("123456789ABCDEF", -0.01)}


class LedModel(ScriptedModel):
    """It follows its script for as long as that begins with what has been written."""

    def __init__(self, script):
        super().__init__("")
        self.script = script

    def forward(self, input_ids, attention_mask=None, **options):
        source = small_tokenizer()
        logits = torch.full((*input_ids.shape, len(source)), -60.0)
        for row, tokens in enumerate(input_ids.tolist()):
            written = source.decode(tokens, skip_special_tokens=True).partition("\n")[2]
            pattern = "".join(f"[?~^]?{re.escape(one)}" for one in written) + "([?~^]?)([^?~^]*)"
            mark, rest = match.groups() if (match := re.match(pattern, self.script)) else ("", "")
            others, logit = MARKS.get(mark, ("", 0))
            logits[row, -1, source.convert_tokens_to_ids(list(others))] = logit
            logits[row, -1, [*source.encode(rest), source.eos_token_id][0]] = 0
        return CausalLMOutputWithPast(logits=logits)


def optional(**keywords):
    properties = {key: {} for key in ("who", "town", "job", "pet", "lives_in")}
    properties["size"] = {"enum": ["big", "small", 1]}
    return {"type": "object", "properties": properties, "additionalProperties": False, **keywords}


def written(script, schema=None, prompt=PROMPT, **options):
    options = {"max_new_tokens": 120, "on_conflict": "accept", **options}
    arguments = LedModel(script), small_tokenizer(), prompt, schema or optional()
    [result] = constrain.generate(*arguments, **options)
    *partial, streamed = constrain.stream(*arguments, **options)
    assert (streamed, streamed.confidence) == (result, result.confidence)
    assert partial[-1] == result.value
    for value in partial if isinstance(result.value, dict) else ():
        assert value.keys() <= result.value.keys()
    assert streamed.left_out == result.left_out
    assert small_tokenizer().decode(result.token_ids) == result.text
    return result


def plain(script):
    return re.sub("[?~^]", "", script)


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ('{"who": "Ann", "?job": "~cook"}', '{"who": "Ann"}'),
        ('{"who": "Ann", "?job": "~cook", "town": "Oslo"}', '{"who": "Ann", "town": "Oslo"}'),
        ('{"who":"Ann","?job":~7,"?pet":~true,"town":1}', '{"who":"Ann","town":1}'),
        ('{\n "who": "Ann",\n "town": 5,\n "?job": "~x"\n}', '{\n "who": "Ann",\n "town": 5\n}'),
        ('{"who": ["Ann"], "?job": "^Oslo"}', '{"who": ["Ann"]}'),
        ('{"who": "Ann", "j?ob": "~cook"}', '{"who": "Ann"}'),
    ],
)
def test_a_member_that_was_made_up_is_left_out(script, text):
    result = written(script)
    assert (result.text, result.conflicts, result.forced) == (text, {}, ())
    assert min(result.confidence.values()) > 0.99
    whole = json.loads(plain(script))
    assert result.left_out == {f"/{key}": whole[key] for key in whole.keys() - result.value.keys()}


@pytest.mark.filterwarnings("error")
def test_it_is_given_by_its_pointer_without_a_warning():
    schema = {"type": "array", "items": optional(properties={"who": {}, "x/y": {}})}
    script = '[{"who": "Ann"}, {"who": "Ann", "?x/y": "~c\\nd"}]'
    assert written(script, schema, on_conflict="raise").left_out == {"/1/x~1y": "c\nd"}


@pytest.mark.parametrize(
    "script",
    [
        '{"who": "Ann", "job": "~cook"}',  # The model chose the key.
        '{"who": "Ann", "tow?n": "~Rome"}',  # It chose most of it.
        '{"who": "Ann", "?job": "cook"}',  # It is sure of the value.
        '{"who": "Ann", "?town": "~Oslo"}',  # The prompt has the value.
        '{"who": "Ann", "?lives_in": "~Rome"}',  # The prompt mentions the key.
        '{"who": "Zed", "?job": "~cook"}',  # Everything is made up.
        '{"who": "Ann", "pet": "Rex", "?job": "~cook"}',
        '{"who": "Ann", "?job": "~she has much to say of this"}',
        '{"who": "Ann", "?job": ~null}',
    ],
)
def test_any_other_member_stays(script):
    assert written(script).text == plain(script)


@pytest.mark.parametrize("key", ["%", "名前", "Größe"])
@pytest.mark.parametrize("is_escaped", [False, True])
def test_a_schema_in_the_prompt_names_any_key(key, is_escaped):
    schema = optional(properties={"who": {}, key: {}})
    script = f'{{"who": "Ann", "?{key}": "~cook"}}'
    assert written(script, schema).left_out == {f"/{key}": "cook"}
    prompt = json.dumps(schema, ensure_ascii=is_escaped) + PROMPT
    assert written(script, schema, prompt).text == plain(script)


@pytest.mark.parametrize(
    "keywords", [{"additionalProperties": optional()}, {"patternProperties": {"k": optional()}}]
)
def test_describe_names_the_keys_within_the_values_of_a_mapping(keywords):
    said = outline({"type": "object", **keywords}, None)
    assert all(key in said for key in optional()["properties"])


@pytest.mark.parametrize("rest", ['12~, "?job": ~7}', '12, "?job": ~7~}'])
def test_a_number_before_the_cut_keeps_its_confidence(rest):
    script = '{"who": "Ann", "town": ' + rest
    cut, whole = written(script), written(script, prompt=f"A job. {PROMPT}")
    assert (cut.left_out, whole.left_out) == ({"/job": 7}, {})
    assert cut.confidence["/town"] == pytest.approx(whole.confidence["/town"])


def test_a_conflict_is_not_lost_with_its_member():
    result = written('{"who": "Ann", "?size": "?big"}')
    assert (result.value["size"], list(result.conflicts)) == ("big", ["/size"])


@pytest.mark.parametrize("keywords", [{"required": ["job"]}, {"minProperties": 2}])
def test_a_member_that_the_schema_needs_stays(keywords):
    script = '{"who": "Ann", "?job": "~cook"}'
    assert written(script, optional(**keywords)).text == plain(script)


class Person(pydantic.BaseModel):
    who: str
    job: str = ""
    type: Decimal | pydantic.HttpUrl | None = None

    @pydantic.field_validator("who")
    @classmethod
    def strip(cls, who):
        return who.strip()


class CheckedWhole(Person):
    @pydantic.model_validator(mode="after")
    def check(self):
        assert self.job
        return self


class CheckedByField(Person):
    town: str = pydantic.Field("", validate_default=True)

    @pydantic.field_validator("town")
    @classmethod
    def check(cls, town, info):
        assert info.data["job"]
        return town


@pytest.mark.parametrize(
    ("kind", "job"), [(Person, ""), (CheckedWhole, "cook"), (CheckedByField, "cook")]
)
def test_a_member_that_a_validator_may_need_stays(kind, job):
    model = LedModel('[{"who": "Ann", "?job": "~cook"}]')
    [result] = constrain.generate(model, small_tokenizer(), PROMPT, list[kind], max_new_tokens=60)
    assert result.value[0].job == job


def test_the_rest_is_written_again_if_a_later_member_needs_the_one_that_went():
    script = '{"who": "Ann", "?job": "~cook", "%s": 1}'
    schema = optional(dependentRequired={"lives_in": ["job"]})
    assert written(script % "size", schema).value.keys() == {"who", "size"}
    result = written(script % "lives_in", schema)
    assert (result.text, result.left_out) == (plain(script % "lives_in"), {})


@pytest.mark.parametrize(("mark", "keys"), [("", {"who", "town"}), ("~", {"who"})])
def test_a_quote_needs_more_confidence_since_the_prompt_has_it_anyway(mark, keys):
    schema = optional(properties={"who": {}, "town": {"type": "string", "x-quote": True}})
    script = f'{{"who": "Ann", "?town": "{mark}Oslo"}}'
    assert written(script, schema, source="Oslo 1 2 3").value.keys() == keys


def test_a_thought_counts_as_the_prompt_does():
    script = '%s.{"who": "Ann", "?job": "~cook"}'
    assert written(script % "A cook", after=".").value == {"who": "Ann", "job": "cook"}
    assert written(script % "Hm", after=".").value == {"who": "Ann"}


def test_it_costs_no_pass():
    counts = []
    for script in ('{"who": "Ann", "?job": "~cook"}', '{"who": "Ann", "?job": "cook"}'):
        with counted_passes(model := LedModel(script)) as passes:
            constrain.generate(model, small_tokenizer(), PROMPT, optional())
        counts.append(len(passes))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("stream", [False, True])
def test_the_server_ends_a_reply_that_took_its_last_token(stream):
    script = '{"who": "Ann", "?job": "~cook"}'
    limit = sum(len(small_tokenizer().encode(part)) for part in re.split("[?~]", script))
    fields = {"max_tokens": limit, "temperature": 0, "stream": stream}
    with serving(small_tokenizer(), LedModel(script)) as client:
        reply = client.completions.create(
            model="tiny", prompt=PROMPT, extra_body={"guided_json": optional()}, **fields
        )
        choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    assert "".join(choice.text for choice in choices) == '{"who": "Ann"}'
    assert choices[-1].finish_reason == "stop"
    assert choices[-1].left_out == {"/job": "cook"}


@pytest.mark.parametrize("family", ["sentencepiece", "small"])
def test_random_documents_lose_just_those_members_however_their_steps_come(family):
    source = small_tokenizer() if family == "small" else tokenizer(family)
    vocabulary = constrain.Vocabulary.from_tokenizer(source)
    grammar = constrain.compile({"type": "array", "items": optional()}, vocabulary)
    other, draw = source.encode("$", add_special_tokens=False)[-1], random.Random(0)
    for _ in range(60):
        keys = [draw.sample(["job", "pet", "town"], draw.randrange(4)) for _ in range(3)]
        values = ["é", 'x"y', 12, -1.5, True, ""]
        items = [
            {"who": "Ann"} | {key: "Kim" if key == "town" else draw.choice(values) for key in own}
            for own in keys
        ]
        style = draw.choice([{}, {"indent": 1}, {"separators": ",:"}]) | {"ensure_ascii": False}
        text = json.dumps(items, **style)
        encoded = source(text, add_special_tokens=False, return_offsets_mapping=True)
        led = [match.start() for match in re.finditer("job|pet", text)]
        steps = [Step(token, math.log(0.8)) for token in encoded.input_ids]
        for place, (start, end) in enumerate(encoded.offset_mapping):
            if any(start <= one < end for one in led):
                steps[place] = steps[place]._replace(ban=Ban.GRAMMAR, banned_favourite=other)
        kept = [{key: one[key] for key in one if key in ("who", "town")} for one in items]

        outputs = []
        for size in (1, 3, len(steps)):
            inventions = Inventions(grammar, grammar.matcher(), lambda: "Ann, Kim")
            pieces = [steps[start : start + size] for start in range(0, len(steps), size)]
            taken = [inventions.take(one, has_ended=one is pieces[-1]) for one in pieces]
            outputs.append([step.token for piece in taken for step in piece])
        assert outputs[0] == outputs[1] == outputs[2]
        assert vocabulary.decode(outputs[0]).strip() == json.dumps(kept, **style)
