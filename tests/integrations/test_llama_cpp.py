"""Generation with llama-cpp-python from real GGUF files. tests/scripts/llama_cpp.sh runs this."""

# ruff: noqa: E402

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pydantic
import pytest

from tests.stacks import PERSON, require

require("llama_cpp", "test-llama-cpp")
require("gguf", "test-llama-cpp")

import llama_cpp
from llama_cpp.llama_speculative import LlamaDraftModel

import constrain
from constrain.integrations.llama_cpp import LogitsProcessor, model_vocabulary
from tests.support import gguf_models, vocabularies
from tests.support.models import BUNDLED, assert_valid
from tests.support.walks import needed

# An exception that escapes into a ctypes callback is reported only in this way.
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def load(path, **options):
    options = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False, **options}
    return llama_cpp.Llama(str(path), **options)


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "smollm2.gguf"
    gguf_models.write_smollm2(path)
    yield load(path)
    path.unlink()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "random.gguf"
    gguf_models.write_random_model(path)
    return load(path)


def complete(model, processor, prompt="Hello", **options):
    options = {"max_tokens": 40, "seed": 0, **options}
    return model(prompt, logits_processor=processor, **options)["choices"][0]["text"]


def assert_person(text):
    jsonschema.validate(json.loads(text), PERSON)


def test_the_example_in_the_manual(smollm2, capsys):
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text("utf-8")
    example = re.search(r"```python\n(from llama_cpp.*?)```", page, re.DOTALL)[1]
    exec(example.replace("model.gguf", smollm2.model_path), {})
    assert "Paris" in capsys.readouterr().out


def test_smollm2_streams_a_pydantic_model(smollm2):
    class City(pydantic.BaseModel):
        city: str
        population: int

    processor = LogitsProcessor(City, smollm2, max_tokens=30)
    chunks = smollm2.create_chat_completion(
        [{"role": "user", "content": "Describe Tokyo in JSON."}],
        logits_processor=processor,
        max_tokens=30,
        temperature=0,
        stream=True,
    )
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert processor.validate(text).city == "Tokyo"


@pytest.mark.parametrize(("name", "family"), [("smollm2", "smollm2"), ("model", "sentencepiece")])
def test_the_vocabulary_agrees_with_the_tokenizer_and_with_detokenize(request, name, family):
    loaded, original = request.getfixturevalue(name), vocabularies.vocabulary(family)
    vocabulary = model_vocabulary(loaded)
    assert vocabulary is model_vocabulary(loaded)
    assert set(original.eos) <= set(vocabulary.eos)
    dropped = 0
    for token, data in enumerate(original._spelling.tokens):
        ours = vocabulary._spelling.tokens[token]
        if data and len(data) > 32:
            assert ours is None
            assert loaded.detokenize([token]) != data
            dropped += 1
        else:
            assert ours == data
            assert data is None or loaded.detokenize([token]) == data
    assert dropped or family == "sentencepiece"


@pytest.mark.parametrize("name", BUNDLED)
def test_random_weights_write_valid_documents_in_time(model, name):
    grammar = constrain.compile(BUNDLED[name], model_vocabulary(model))
    limit = needed(grammar) + 15
    processor = LogitsProcessor(grammar, model, max_tokens=limit)
    for options in ({"temperature": 0}, {"temperature": 2, "top_k": 0}, {"mirostat_mode": 2}):
        text = complete(model, processor, max_tokens=limit, repeat_penalty=1.5, **options)
        assert_valid(text, BUNDLED[name])
        processor.validate(text)


def test_patterns_and_choices_are_bare_text(model):
    vocabulary = model_vocabulary(model)
    pattern = LogitsProcessor(constrain.compile_regex("[😀-😎]{2}é", vocabulary), model)
    assert re.fullmatch("[😀-😎]{2}é", complete(model, pattern))
    choice = LogitsProcessor(constrain.compile_choice(["yes", "no"], vocabulary), model)
    for seed in range(8):
        assert complete(model, choice, seed=seed) in ("yes", "no")


def test_a_prompt_may_extend_the_last_reply(model):
    processor, prompt = LogitsProcessor(PERSON, model, max_tokens=40), "Hello"
    for _ in range(3):
        text = complete(model, llama_cpp.LogitsProcessorList([processor]), prompt)
        assert_person(text)
        prompt += text + " Again"


def test_the_context_is_a_limit(model):
    processor = LogitsProcessor(PERSON, model)
    assert_person(complete(model, processor, [1] + [400] * 220, max_tokens=None))

    assert complete(model, processor, [1] + [400] * 250) == ""
    with pytest.raises(constrain.TokenLimitTooSmall):
        processor.validate("")


def test_logit_bias_does_not_drop_the_processor(model):
    (letter,) = [
        token for token in model.tokenize(b"\nX", False) if model.detokenize([token]) == b"X"
    ]
    grammar = constrain.compile_regex("[A-Z]{4}", model_vocabulary(model))
    processor = LogitsProcessor(grammar, model)
    assert complete(model, processor, logit_bias={letter: 50, model.token_eos(): 99}) == "XXXX"
    for listed in ([processor], llama_cpp.LogitsProcessorList([processor])):
        assert complete(model, listed, logit_bias={letter: 50, model.token_eos(): 99}) == "XXXX"
        assert len(listed) == 1
    assert complete(model, processor) != "XXXX"


def test_an_earlier_processor_cannot_leave_nothing(model):
    processors = [llama_cpp.MinTokensLogitsProcessor(9, model.token_eos())]
    processors.append(LogitsProcessor({"const": None}, model, whitespace="compact"))
    assert complete(model, llama_cpp.LogitsProcessorList(processors)) == "null"


def test_drafts_change_nothing(model):
    options = {"temperature": 0, "max_tokens": 40}
    processor = LogitsProcessor(PERSON, model, max_tokens=40)
    prompt = model.tokenize(b"Hello")
    expected = complete(model, processor, prompt, **options)
    tokens = model.input_ids[: model.n_tokens].copy()

    class Drafter(LlamaDraftModel):
        """Right twice, then wrong."""

        def __call__(self, input_ids, /, **_):
            return np.array([*tokens[len(input_ids) :][:2], 400, 401], np.intc)

    drafting = load(model.model_path, draft_model=Drafter(), logits_all=True)
    processor = LogitsProcessor(PERSON, drafting, max_tokens=40)
    assert complete(drafting, processor, prompt, **options) == expected
    assert_person(complete(drafting, processor, [*tokens.tolist(), 400, 400], **options))


def test_a_loop_of_eval_and_sample(model):
    fresh = load(model.model_path)
    processor, tokens = LogitsProcessor(PERSON, fresh, max_tokens=40), []
    fresh.eval([1, 400])
    while (token := fresh.sample(logits_processor=processor)) != fresh.token_eos():
        tokens.append(token)
        fresh.eval([token])
    assert_person(fresh.detokenize(tokens))


@pytest.mark.parametrize("marker", ["</think>", "[/THINK]", "Answer:"])
def test_reasoning_comes_first_and_leaves_room(model, marker):
    processor = LogitsProcessor(PERSON, model, max_tokens=40, after=marker)
    text = complete(model, processor)
    assert not text.lstrip().startswith("{")
    jsonschema.validate(processor.validate(text), PERSON)


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_exception_ends_the_reply(model, monkeypatch, error):
    grammar = constrain.compile_regex("(X,){9}", model_vocabulary(model))
    processor, steps = LogitsProcessor(grammar, model), iter(range(99))

    def fail_once(*arguments):
        if next(steps) == 2:
            raise error
        constrain.apply_mask(*arguments)

    monkeypatch.setattr("constrain.integrations.llama_cpp.apply_mask", fail_once)
    assert complete(model, processor) == "X,"
    with pytest.raises(error):
        processor.validate("X,")
    assert processor.validate(complete(model, processor)) == "X," * 9


def test_a_token_forced_past_the_mask_ends_the_reply(model):
    def force(input_ids, scores):
        if len(input_ids) == 2:
            scores[400] = 1e4
        return scores

    processor = LogitsProcessor(PERSON, model)
    text = complete(model, llama_cpp.LogitsProcessorList([processor, force]), [1, 400])
    assert text == model.detokenize([400]).decode()
    with pytest.raises(constrain.InvalidOutput, match="in spite of the mask"):
        processor.validate(text)


def test_mistakes_are_raised_before_generation(model):
    with pytest.raises(constrain.InvalidSchema):
        LogitsProcessor({"type": "text"}, model)
    with pytest.raises(constrain.TokenLimitTooSmall):
        LogitsProcessor(PERSON, model, max_tokens=3)
    with pytest.raises(ValueError, match="model_vocabulary"):
        LogitsProcessor(constrain.compile(True, constrain.Vocabulary([b"1", None], eos=1)), model)
    with pytest.raises(TypeError, match="whitespace"):
        LogitsProcessor(
            constrain.compile(True, model_vocabulary(model)), model, whitespace="compact"
        )
    closed = load(model.model_path)
    closed.close()
    with pytest.raises(ValueError, match="closed"):
        model_vocabulary(closed)
