"""The `Vocabulary` itself: options, bad input, decoding, pickling and sharing."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from constrain.vocabulary import Vocabulary, shared_vocabulary
from tests.support import vocabularies


def test_decode_uses_first_tokens_for_the_first_text_token_only():
    vocabulary = Vocabulary(
        [None, b" a", b" ", None], eos=[3], first_tokens=[None, b"a", b"", None]
    )
    assert vocabulary.decode([1, 1]) == "a a"
    assert vocabulary.decode([0, 1, 0, 1, 3]) == "a a"
    assert vocabulary.decode([2, 1]) == " a"
    assert vocabulary.decode([]) == ""


def test_decode_joins_split_characters_and_marks_a_cut_one():
    vocabulary = Vocabulary([b"\xe6\x9d", b"\xb1", None], eos=2)
    assert vocabulary.decode(np.array([0, 1, 0])) == "東\ufffd"


def test_eos_and_special_tokens_are_never_text():
    vocabulary = Vocabulary([b"a", b"</s>", b"<end>", b"<tool>"], eos=[1, 2, 1], special={"t": 3})
    assert vocabulary.eos == (1, 2)
    assert vocabulary.decode([0, 1, 2, 3]) == "a"


@pytest.mark.parametrize("size", [49_000, 49_152, 49_216])
def test_logits_may_be_narrower_or_wider_than_the_tokenizer(size):
    tokenizer = vocabularies.tokenizer("smollm2")
    vocabulary = Vocabulary.from_tokenizer(tokenizer, size=size, eos=[0, 2])
    assert (vocabulary.size, len(vocabulary), vocabulary.eos) == (size, size, (0, 2))
    last = "" if size > len(tokenizer) else tokenizer.decode([size - 1])
    assert vocabulary.decode([size - 1]) == last
    text = tokenizer.decode([49_100])
    assert vocabulary.decode(vocabulary._encode(text)) == text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tokens": [b"a", "b"]}, TypeError, r"tokens\[1\] must be bytes or None, not str"),
        ({"first_tokens": [b"a"]}, ValueError, "first_tokens has 1 entries, but tokens has 2"),
        ({"eos": []}, ValueError, "at least one"),
        ({"eos": [2]}, ValueError, "eos holds 2, but there are only 2 tokens"),
        ({"eos": [-1]}, ValueError, "at least 0"),
        ({"eos": None}, TypeError, "an id in eos must be an integer"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"special": {"<a>": "1"}}, TypeError, r"special\['<a>'\]"),
        ({"encode": "gpt2"}, TypeError, "encode must be a function"),
        ({"cache_bytes": -1}, ValueError, "cache_bytes"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        Vocabulary(**{"tokens": [b"a", None], "eos": [1], **options})


@pytest.mark.parametrize("token", [-100, 2])
def test_decode_names_an_id_out_of_range(token):
    with pytest.raises(ValueError, match=rf"token_ids\[1\] is {token}"):
        Vocabulary([b"a", None], eos=[1]).decode([0, token])


@pytest.mark.parametrize("name", ["sentencepiece", "mecab", "metaspace-bpe"])
def test_a_pickled_vocabulary_decodes_and_encodes_alike(name):
    original = vocabularies.vocabulary(name)
    restored = pickle.loads(pickle.dumps(original))
    token_ids = original._encode('"name": true :-)')
    assert restored._encode('"name": true :-)') == token_ids
    assert (restored.decode(token_ids), restored.eos) == (original.decode(token_ids), original.eos)


def test_an_encode_that_cannot_be_pickled_is_dropped():
    original = Vocabulary([b"a", None], eos=[1], encode=lambda text: [0] * len(text))
    restored = pickle.loads(pickle.dumps(original))
    assert restored._encode is None
    assert restored.decode([0, 0]) == "aa"


def test_importing_loads_no_model_library():
    program = (
        "import sys, constrain.vocabulary;"
        "print(sorted({'torch', 'transformers', 'tokenizers'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.fixture(params=["metaspace-bpe", "mecab"])
def own_tokenizer(request):
    return copy.deepcopy(vocabularies.tokenizer(request.param))


def test_threads_share_one_vocabulary_per_tokenizer_and_options(own_tokenizer):
    with ThreadPoolExecutor(8) as pool:
        built = list(pool.map(lambda _: shared_vocabulary(own_tokenizer, eos=[1]), range(16)))
    assert all(vocabulary is built[0] for vocabulary in built)
    assert shared_vocabulary(own_tokenizer, eos=[1], size=1024).size == 1024
    assert shared_vocabulary(own_tokenizer, eos=[2]).eos == (2,)
    assert shared_vocabulary(own_tokenizer, eos=1) is built[0]


def test_a_shared_vocabulary_follows_changes_to_the_tokenizer(own_tokenizer):
    before = shared_vocabulary(own_tokenizer)
    own_tokenizer.add_tokens(["novelty"])
    assert shared_vocabulary(own_tokenizer).decode([before.size]) == "novelty"
    own_tokenizer.add_special_tokens({"eos_token": "novelty"})
    assert shared_vocabulary(own_tokenizer).eos == (before.size,)


@pytest.mark.parametrize("name", ["metaspace-bpe", "mecab"])
def test_a_shared_vocabulary_goes_with_its_tokenizer(name):
    tokenizer = copy.deepcopy(vocabularies.tokenizer(name))
    reference = weakref.ref(shared_vocabulary(tokenizer))
    gc.collect()
    assert reference() is not None
    del tokenizer
    gc.collect()
    assert reference() is None
