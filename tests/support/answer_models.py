"""Stand-ins for a model's wishes, for the tests of what `generate` reports."""

import contextlib
import functools
import os

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import constrain

long_only = pytest.mark.skipif(
    os.environ.get("CONSTRAIN_LONG") != "1", reason="runs a real model; set CONSTRAIN_LONG=1"
)

T5 = {"d_ff": 8, "decoder_start_token_id": 0, "num_decoder_layers": 2}
_MERGED = ['",', '":', ' "', '"}', '{"', " true", " false", "true", "false", "12", "yes", " yes"]


@functools.cache
def small_tokenizer():
    """Every byte, and a few tokens that span a value and its punctuation."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = ["</s>", *sorted(splitter.alphabet())]
    merges = []
    for word in _MERGED:
        [(word, _)] = splitter.pre_tokenize_str(word)
        for end in range(2, len(word) + 1):
            if word[:end] not in pieces:
                pieces.append(word[:end])
                merges.append((word[: end - 1], word[end - 1]))
    backend = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer, backend.decoder = splitter, decoders.ByteLevel()
    source = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    source.chat_template = (
        "{% for m in messages %}({{ m.role }} {{ m.content }}){% endfor %}"
        "{% if enable_thinking is false %}(no thinking){% endif %}"
    )
    return source


@functools.cache
def small_model(kind="llama", **settings):
    """A random model of any architecture, in float64 so that no two tokens tie."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8}
    tokens = {"bos_token_id": None, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(small_tokenizer()),
        **{**sizes, **tokens, "initializer_range": 0.5, **settings},
    )
    auto = transformers.AutoModelForSeq2SeqLM
    auto = auto if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return auto.from_config(config).eval().double()


@contextlib.contextmanager
def counted_passes(model):
    """A list that gains an entry at each pass."""
    passes = []
    with model.register_forward_pre_hook(lambda *_: passes.append(None)):
        yield passes


class Wishes:
    """A logits processor that takes over from the model.

    Each step is a dict from the text of a token to its probability. After the last comes EOS.
    """

    def __init__(self, *steps):
        self._steps = [step if isinstance(step, dict) else {step: 1} for step in steps]
        self._start = None

    def __call__(self, input_ids, scores):
        self._start = self._start or input_ids.shape[1]
        position = input_ids.shape[1] - self._start
        wished = torch.full_like(scores, -40)
        step = self._steps[position] if position < len(self._steps) else {"</s>": 1}
        for text, probability in step.items():
            token = small_tokenizer().convert_tokens_to_ids(text.replace(" ", "Ġ"))
            wished[:, token] = torch.tensor(probability).log()
        return wished


class Copier:
    """A logits processor that wants `text`, a character at a time.

    Where a string was cut short, it goes on from that string's end, as a real model would.
    """

    def __init__(self, text):
        self._text = text
        self._start = None

    def __call__(self, input_ids, scores):
        source = small_tokenizer()
        self._start = self._start or input_ids.shape[1]
        wished = torch.full_like(scores, -40)
        wished[:, source.encode('"')] = -20
        for row, tokens in enumerate(input_ids[:, self._start :]):
            place = 0
            for character in source.decode(tokens):
                place = self._text.find(character, place) + 1 or place
            wished[row, source.encode(self._text[place : place + 1] or "</s>")] = 0
            if self._text[place : place + 1] == " ":
                wished[row, source.encode(self._text[place + 1])] = -10
        return wished


def answer(schema, wishes, **options):
    options = {"max_new_tokens": 200, "on_limit": "accept", "logits_processor": [wishes], **options}
    return constrain.generate(small_model(), small_tokenizer(), "Go:\n", schema, **options)[0]
