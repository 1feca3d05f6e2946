"""The processor, stepped by hand and compared with a fresh matcher for each row."""

import copy
import gc
import pickle
import random
import tracemalloc
import warnings
from types import SimpleNamespace

import pytest
import torch
import transformers

import constrain
from constrain.errors import TokenLimitTooSmall
from tests.support.models import BUNDLED, REVIEW, assert_valid, tiny_model
from tests.support.vocabularies import tokenizer

EOS = 256
VOCABULARY = constrain.Vocabulary([bytes([byte]) for byte in range(256)] + [None], eos=[EOS])
GRAMMAR = constrain.compile(REVIEW, VOCABULARY)
TREE = constrain.compile(BUNDLED["tree"], VOCABULARY)
PROMPT = list(b"Prompt")


def allowed(processor, rows, width=257):
    scores = processor(torch.tensor(rows, dtype=torch.long), torch.zeros(len(rows), width))
    return [row.isfinite().nonzero().flatten().tolist() for row in scores]


def expected(grammar, output, limit=None):
    if grammar is None:
        return list(range(257))
    matcher = grammar.matcher(max_tokens=limit)
    if not all(map(matcher.accept, output)):
        return [EOS]
    return [token for token in range(257) if matcher.count_valid([token])]


def step_through(processor, prompt, text, grammar=GRAMMAR):
    """Check one step each time this is resumed."""
    for length in range(len(text) + 1):
        output = list(text[:length])
        assert allowed(processor, [prompt + output]) == [expected(grammar, output)]
        yield


def run_through(*arguments):
    list(step_through(*arguments))


@pytest.fixture(params=["shared", "for_call"])
def make(request):
    def make(*arguments, **options):
        processor = constrain.LogitsProcessor(*arguments, **options)
        return processor if request.param == "shared" else processor.for_call()

    return make


@pytest.mark.parametrize("seed", range(4))
def test_rows_may_be_reordered_duplicated_killed_and_rolled_back(make, seed):
    generator = random.Random(seed)
    grammars = [GRAMMAR, None, TREE]
    processor = make(grammars, max_new_tokens=50)
    outputs = [[] for _ in range(9)]
    for _ in range(70):
        wanted = [expected(grammars[row // 3], outputs[row], 50) for row in range(9)]
        assert allowed(processor, [PROMPT + output for output in outputs]) == wanted
        if generator.random() < 0.1:
            length = max(0, len(outputs[0]) - generator.randint(1, 4))
            outputs = [output[:length] for output in outputs]
            if length == 0 or generator.random() < 0.5:
                continue
            wanted = [expected(grammars[row // 3], outputs[row], 50) for row in range(9)]
        # The first row of each prompt stays alive, as the best beam does.
        parents = [row if row % 3 == 0 else row - generator.randint(0, row % 3) for row in range(9)]
        outputs = [
            outputs[parent]
            + [0 if row % 3 and generator.random() < 0.2 else generator.choice(wanted[parent])]
            for row, parent in enumerate(parents)
        ]


def test_an_illegal_draft_does_not_lose_the_call(make):
    processor = make(GRAMMAR)
    run_through(processor, PROMPT, b'{"ans')
    for length in range(1, 60):
        allowed(processor, [PROMPT + list(b'{"ans' + (b"x{" * 30)[:length])])

    assert allowed(processor, [PROMPT + list(b'{"answ')]) == [[ord("e")]]


def test_calls_follow_one_another_with_no_reset():
    processor = constrain.LogitsProcessor(GRAMMAR)
    answer = b'{"answer":true,"descriptions":""}'
    follow_up = [*PROMPT, *answer, EOS, *b"More"]
    same_length = [0] * (len(follow_up) + len(answer) + 1)

    for prompt in (PROMPT, PROMPT, follow_up, same_length, PROMPT[:2], []):
        run_through(processor, prompt, answer)


def test_a_prompt_one_illegal_token_longer_than_the_last_is_a_new_call():
    processor = constrain.LogitsProcessor(GRAMMAR)
    for prompt in (b"Item 1", b"Item 10", b"Item 100", b"Item 11"):
        run_through(processor, list(prompt), b'{"answer"')


def test_a_prompt_one_legal_token_longer_needs_for_call():
    processor = constrain.LogitsProcessor(GRAMMAR)
    run_through(processor, PROMPT, b"")

    run_through(processor.for_call(), [*PROMPT, *b"{"], b'{"answer"')
    assert allowed(processor, [[*PROMPT, *b"{"]]) == [expected(GRAMMAR, b"{")]


def test_calls_may_be_interleaved_on_one_thread():
    processor = constrain.LogitsProcessor(GRAMMAR)
    texts = [b'{"answer":true,"descri', b'{ "answer": false,"des', b'{"answer":false,"descr']
    calls = [step_through(processor, prompt, text) for prompt in (PROMPT, [7]) for text in texts]
    assert len(list(zip(*calls, strict=True))) == 23


def test_for_call_takes_a_document_that_is_already_begun():
    processor = constrain.LogitsProcessor(GRAMMAR).for_call(prompt_length=len(PROMPT))

    assert allowed(processor, [PROMPT + list(b'{"answ')]) == [[ord("e")]]
    with pytest.raises(ValueError, match="one call only"):
        allowed(processor, [PROMPT[:2]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_legal_scores_are_kept_and_the_input_is_not_changed(make, dtype):
    scores = torch.randn(2, 400, generator=torch.Generator().manual_seed(0)).to(dtype)[:, :300]
    original = scores.clone()

    masked = make([GRAMMAR, None])(torch.tensor([PROMPT] * 2), scores)

    legal = expected(GRAMMAR, [])
    assert torch.equal(scores, original)
    assert masked[0].isfinite().nonzero().flatten().tolist() == legal
    assert torch.equal(masked[0, legal], scores[0, legal])
    assert torch.equal(masked[1], scores[1])


@pytest.mark.parametrize("ban", [-torch.inf, torch.finfo(torch.float32).min, torch.nan])
def test_the_schema_wins_where_every_legal_token_is_banned(make, ban):
    legal = expected(GRAMMAR, [])
    scores = torch.ones(2, 257)
    scores[0, legal] = ban

    masked = make(GRAMMAR)(torch.tensor([PROMPT] * 2), scores)

    assert masked[0].isfinite().nonzero().flatten().tolist() == legal
    assert (masked[0, legal] > -10).all()
    assert (masked[1, legal] == 1).all()


def test_the_ending_does_not_count_on_tokens_past_the_logits():
    source = copy.deepcopy(tokenizer("metaspace-bpe"))
    width = len(source)
    source.add_tokens(["1234567890123"])
    processor = constrain.LogitsProcessor({"const": 1234567890123}, source, max_new_tokens=2)

    assert allowed(processor, [[5]], width + 1)[0]
    with pytest.raises(TokenLimitTooSmall):
        allowed(processor, [[5]], width)


def test_eos_and_model_add_to_the_eos_of_the_tokenizer():
    source = tokenizer("metaspace-bpe")
    model = copy.deepcopy(tiny_model("metaspace-bpe"))
    model.generation_config.eos_token_id = [5, 6]
    output = source.convert_tokens_to_ids(list("null"))

    def ends(**options):
        processor = constrain.LogitsProcessor(
            {"type": "null"}, source, whitespace="compact", **options
        )
        return allowed(processor.for_call(0), [output], len(source))[0]

    assert ends() == [source.eos_token_id]
    assert ends(eos=5) == [source.eos_token_id, 5]
    assert ends(model=model) == [source.eos_token_id, 5, 6]


def test_a_follow_up_turn_through_the_model():
    model, source = tiny_model("metaspace-bpe"), tokenizer("metaspace-bpe")
    processor = constrain.LogitsProcessor(REVIEW, source, max_new_tokens=40)
    turn = source("name", return_tensors="pt").input_ids
    history = turn
    for _ in range(3):
        output = model.generate(history, logits_processor=[processor], max_new_tokens=40)
        assert_valid(source.decode(output[0, history.shape[1] :], True), REVIEW)
        history = torch.cat([output, turn], dim=1)


@pytest.fixture
def deferred_stop(monkeypatch):
    """transformers' way on MPS and with a compiled cache: one more step after the last token."""
    check = getattr(transformers.generation.utils, "DeferredStopCheck", None)
    if check is None:
        pytest.skip("this release of transformers stops at once")
    monkeypatch.setattr(check, "is_supported", lambda *_, **__: True)
    done = SimpleNamespace(record=lambda: None, synchronize=lambda: None)
    monkeypatch.setattr(torch, "Event", lambda **_: done)  # The CPU has no events.


@pytest.mark.parametrize("schemas", [[True], [True, True], [True, None]])
def test_a_step_past_the_end_does_not_claim_the_next_call(deferred_stop, schemas):
    model, source = tiny_model("metaspace-bpe"), tokenizer("metaspace-bpe")
    words = ["true", "a longer reply"]
    schemas = [one and constrain.Choice([word]) for one, word in zip(schemas, words, strict=False)]
    processor, lengths = constrain.LogitsProcessor(schemas, source), []

    def soon_end(input_ids, scores):
        lengths.append(input_ids.shape[1])
        return scores.index_fill(1, torch.tensor([source.eos_token_id]), 100)

    history = source(["name"] * len(schemas), return_tensors="pt").input_ids
    for _ in range(2):
        options = {"max_new_tokens": 40, "pad_token_id": source.unk_token_id}
        output = model.generate(history, logits_processor=[soon_end, processor], **options)
        assert lengths[-1] == output.shape[1]
        assert source.decode(output[0, history.shape[1] :], True) == "true"
        history = torch.cat([output, history[:, -1:]], dim=1)


def test_generate_drops_the_step_past_the_end(deferred_stop):
    model, source = tiny_model("metaspace-bpe"), tokenizer("metaspace-bpe")
    last_tokens = []

    def watch(input_ids, scores):  # With a processor and two rows, transformers' own loop runs.
        last_tokens[:] = input_ids[:, -1].tolist()
        return scores

    choice = constrain.Choice(["true"])
    results = constrain.generate(model, source, ["a", "b"], choice, logits_processor=[watch])
    assert last_tokens == [source.eos_token_id] * 2
    assert [result.text for result in results] == ["true", "true"]


def test_memory_does_not_grow_with_the_number_of_calls():
    processor = constrain.LogitsProcessor(GRAMMAR)

    def memory_after(calls):
        for call in calls:
            for output in (b"", b"{", b'{"', b"{"):
                allowed(processor, [[call % 200, call // 200, *PROMPT, *output]])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = memory_after(range(100))
        assert memory_after(range(100, 600)) < settled + 30_000
    finally:
        tracemalloc.stop()


def test_a_step_accepts_one_token_a_row_however_long_the_output(make, monkeypatch):
    processor = make(constrain.compile({"type": "string"}, VOCABULARY))
    accepted = []
    accept = constrain.Matcher.accept
    monkeypatch.setattr(
        constrain.Matcher,
        "accept",
        lambda self, token: accepted.append(token) or accept(self, token),
    )
    texts = [b'"' + b"a" * 199, b'"' + b"b" * 199]
    for length in range(201):
        texts.reverse()
        allowed(processor, [PROMPT + list(text[:length]) for text in texts])

    assert len(accepted) == 2 * 200


def test_a_used_processor_can_be_pickled():
    processor = constrain.LogitsProcessor(GRAMMAR)
    run_through(processor, PROMPT, b'{"a')
    run_through(pickle.loads(pickle.dumps(processor)), PROMPT, b'{"a')


def test_bad_use_is_named_and_leaves_the_processor_usable():
    with pytest.raises(TokenLimitTooSmall):
        constrain.LogitsProcessor(GRAMMAR, max_new_tokens=3)
    with pytest.raises(TypeError, match="needs a tokenizer"):
        constrain.LogitsProcessor(REVIEW)
    with pytest.raises(TypeError, match="max_tokens"):
        constrain.LogitsProcessor(GRAMMAR, max_tokens=50)
    with pytest.raises(ValueError, match="empty"):
        constrain.LogitsProcessor([])

    processor = constrain.LogitsProcessor([GRAMMAR, TREE])
    with pytest.raises(ValueError, match="2 schemas.*3 rows"):
        allowed(processor, [PROMPT] * 3)
    with pytest.raises(ValueError, match="shape"):
        processor(torch.tensor(PROMPT), torch.zeros(257))
    assert allowed(processor, [PROMPT] * 2) == [expected(GRAMMAR, []), expected(TREE, [])]


def test_a_limit_that_overrules_the_model_gives_a_warning():
    grammar = constrain.compile({"type": "string"}, VOCABULARY)

    def step(output, wanted):
        processor = constrain.LogitsProcessor(grammar, max_new_tokens=3).for_call(len(PROMPT))
        scores = torch.zeros(1, 257).index_fill(1, torch.tensor(ord(wanted)), 1.0)
        processor(torch.tensor([PROMPT + list(output)]), scores)

    with warnings.catch_warnings(action="error"):
        step(b'"', "a")
        step(b'"a', '"')
        step(b'"a', "\x00")  # The schema bans that with any limit.
    with pytest.warns(UserWarning, match="a limit overruled the model"):
        step(b'"a', "b")
