"""The bytes of each token, against the `decode` of real tokenizers of every family and library."""

import copy
import io
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sentencepiece
import tokenizers
from tokenizers import decoders

from constrain.errors import UnsupportedTokenizer
from constrain.vocabulary import Vocabulary
from tests.support import vocabularies

MIDDLE_TEXTS = ['"name": "value", "answer": true}', ' "a b"', "name", ": [1, 20]", ' "東京 😀 é"']


def transformers_decode(tokenizer):
    return partial(tokenizer.decode, clean_up_tokenization_spaces=False)


def assert_decodes_alike(vocabulary, decode, *, count=1500):
    """Compare on random sequences of text tokens that form well-formed UTF-8."""
    spelling = vocabulary._spelling
    text = [token for token, data in enumerate(spelling.tokens) if data]
    short = [token for token in text if len(spelling.tokens[token]) < 3]
    plain = [token for token in short if not spelling.tokens[token].strip(b" .,'#")]
    pools = [pool for pool in (text, text[-20:], short, plain) if pool]
    generator = random.Random(1)
    compared = 0
    for _ in range(count):
        length = generator.randint(1, 6)
        sequence = [generator.choice(generator.choice(pools)) for _ in range(length)]
        seen = vocabulary.decode(sequence)
        if spelling.first_tokens[sequence[0]] is not None and "\ufffd" not in seen:
            assert seen == decode(sequence), sequence
            compared += 1
    assert compared > count // 10


def assert_spells_split_characters(vocabulary, decode):
    by_bytes = {data: token for token, data in enumerate(vocabulary._spelling.tokens)}
    sequence = [by_bytes[bytes([byte])] for byte in "a東▁😀é".encode()]
    assert vocabulary.decode(sequence) == decode(sequence) == "a東▁😀é"


@pytest.mark.parametrize("name", vocabularies.FAMILIES)
def test_any_sequence_decodes_as_the_tokenizer_does(name):
    decode = transformers_decode(vocabularies.tokenizer(name))
    assert_decodes_alike(vocabularies.vocabulary(name), decode)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "tekken", "sentencepiece"])
def test_single_bytes_spell_any_character(name):
    decode = transformers_decode(vocabularies.tokenizer(name))
    assert_spells_split_characters(vocabularies.vocabulary(name), decode)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("smollm2", 17),
        ("gpt2", 1),
        ("llama3", 256),
        ("tekken", 1000),
        ("sentencepiece", 3),
        ("xlm-roberta", 5),
        ("flan-t5", 103),
        ("mbert", 104),  # with 99 `[unused]` tokens that the tokenizer does not flag
        ("mecab", 5),
        ("metaspace-bpe", 7),
    ],
)
def test_the_markers_and_nothing_else_are_not_text(name, count):
    tokenizer, vocabulary = vocabularies.tokenizer(name), vocabularies.vocabulary(name)
    silent = {token for token, data in enumerate(vocabulary._spelling.tokens) if data is None}
    assert len(vocabulary) == len(tokenizer)
    assert silent == set(vocabulary._special.values()) >= set(tokenizer.all_special_ids)
    assert len(silent) == count
    assert {vocabulary.decode([token]) for token in silent} <= {
        "",
        "<|python_tag|>",
        "[TOOL_CALLS]",
    }


def test_sep_ends_a_document_where_there_is_no_eos():
    assert vocabularies.vocabulary("mbert").eos == (vocabularies.tokenizer("mbert").sep_token_id,)


@pytest.mark.parametrize("name", ["gpt2", "sentencepiece", "character-wordpiece", "mecab"])
def test_added_tokens_are_text(name):
    tokenizer = copy.deepcopy(vocabularies.tokenizer(name))
    added = ["<think>", "two words", "wait , do not", "Ωmega", "京都府", "   "]
    tokenizer.add_tokens(added)
    tokenizer.add_tokens(["<|tool|>"], special_tokens=True)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.decode(tokenizer.convert_tokens_to_ids(["<think>", "<|tool|>"])) == "<think>"
    decode = transformers_decode(tokenizer)
    letter = tokenizer.convert_tokens_to_ids("a")
    for token in tokenizer.convert_tokens_to_ids(added):
        assert vocabulary.decode([letter, token, letter]) == decode([letter, token, letter])


@pytest.mark.parametrize("name", vocabularies.FAMILIES)
def test_encode_spells_the_middle_of_a_document(name):
    vocabulary = vocabularies.vocabulary(name)
    tokens = vocabulary._spelling.tokens
    for text in ['"name": "value", "answer": true', ' "a b"', "name", '"/s [SEP] [MASK]"']:
        assert b"".join(tokens[token] for token in vocabulary._encode(text)) == text.encode()
    for text in ["a</s>", "a<|endoftext|>", "a<unk>", "a\ue000b"]:
        assert text.encode().startswith(b"".join(tokens[t] for t in vocabulary._encode(text)))


@pytest.mark.parametrize("name", ["smollm2", "llama3", "tekken", "sentencepiece"])
def test_encode_cuts_as_the_tokenizer_does(name):
    tokenizer, vocabulary = vocabularies.tokenizer(name), vocabularies.vocabulary(name)
    # A digit is a token of its own here, which takes any prefix space.
    lead = tokenizer.encode("123", add_special_tokens=False)
    for text in MIDDLE_TEXTS:
        whole = tokenizer.encode("123" + text, add_special_tokens=False)
        assert lead + vocabulary._encode(text) == whole


def test_encode_keeps_added_tokens_whole_and_ignores_later_settings():
    tokenizer = copy.deepcopy(vocabularies.tokenizer("metaspace-bpe"))
    encode = Vocabulary.from_tokenizer(tokenizer)._encode
    tokenizer("a", padding="max_length", truncation=True, max_length=2)
    expected = tokenizer.convert_tokens_to_ids(["x", "^_^", "y", ":-)"])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(encode, ["x^_^y:-)"] * 64)) == [expected] * 64


def test_a_bare_tokenizer_json(tmp_path):
    backend = vocabularies.tokenizer("smollm2").backend_tokenizer
    backend.save(str(tmp_path / "tokenizer.json"))
    for source in (backend, tmp_path, str(tmp_path / "tokenizer.json")):
        vocabulary = Vocabulary.from_tokenizer(source)
        assert vocabulary.eos == (0, 2)
        assert vocabulary._spelling == vocabularies.vocabulary("smollm2")._spelling


def test_tiktoken():
    from llama_models.llama3.tokenizer import Tokenizer

    encoding = Tokenizer.get_instance().model
    vocabulary = Vocabulary.from_tokenizer(encoding)
    assert vocabulary.eos == (128_001, 128_009, 128_008)
    assert vocabulary._spelling == vocabularies.vocabulary("llama3")._spelling
    assert [*map(vocabulary._encode, MIDDLE_TEXTS)] == [*map(encoding.encode, MIDDLE_TEXTS)]


@pytest.mark.parametrize(
    ("name", "path"),
    [("tekken", vocabularies.TEKKEN_FILE), ("sentencepiece", vocabularies.SENTENCEPIECE_FILE)],
)
def test_mistral_common(name, path):
    from transformers import MistralCommonBackend

    wrapper = MistralCommonBackend(path)
    vocabulary, converted = Vocabulary.from_tokenizer(wrapper), vocabularies.vocabulary(name)
    assert vocabulary.eos == (2,)
    assert vocabulary._spelling.tokens == converted._spelling.tokens
    assert [*map(vocabulary._encode, MIDDLE_TEXTS)] == [*map(converted._encode, MIDDLE_TEXTS)]
    assert_decodes_alike(vocabulary, wrapper.tokenizer.decode)
    assert_spells_split_characters(vocabulary, wrapper.tokenizer.decode)


@pytest.mark.parametrize("add_dummy_prefix", [False, True])
@pytest.mark.parametrize("remove_extra_whitespaces", [False, True])
def test_sentencepiece_under_each_space_rule(add_dummy_prefix, remove_extra_whitespaces):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(MIDDLE_TEXTS * 3),
        model_writer=model,
        model_type="bpe",
        vocab_size=310,
        byte_fallback=True,
        control_symbols=["<stop>"],
        user_defined_symbols=["<b>"],
        add_dummy_prefix=add_dummy_prefix,
        remove_extra_whitespaces=remove_extra_whitespaces,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocabulary = Vocabulary.from_tokenizer(processor)
    assert vocabulary.decode(processor.piece_to_id(["<unk>", "<stop>", "<b>"])) == "<b>"
    assert_decodes_alike(vocabulary, processor.decode)
    assert_spells_split_characters(vocabulary, processor.decode)


def test_a_slow_tokenizer_of_raw_bytes():
    from transformers import ByT5Tokenizer

    tokenizer = ByT5Tokenizer()
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert_decodes_alike(vocabulary, transformers_decode(tokenizer))
    assert_spells_split_characters(vocabulary, transformers_decode(tokenizer))


def test_a_slow_tokenizer_over_sentencepiece():
    from transformers.tokenization_utils_sentencepiece import SentencePieceBackend

    tokenizer = SentencePieceBackend(
        vocab_file=str(vocabularies.SENTENCEPIECE_FILE), eos_token="</s>", unk_token="<unk>"
    )
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.decode(tokenizer.convert_tokens_to_ids(["<s>", "<0x41>", "▁a", "▁"])) == "a "
    # It trims the end of a text, so a letter is put there and taken off again.
    decode, letter = transformers_decode(tokenizer), tokenizer.convert_tokens_to_ids("a")
    assert_decodes_alike(vocabulary, lambda sequence: decode([*sequence, letter])[:-1])


def test_a_slow_tokenizer_that_marks_continuing_pieces_is_refused(tmp_path):
    from transformers import CTRLTokenizer

    (tmp_path / "vocab.json").write_text('{"<unk>": 0, "a": 1, "b": 2, "a@@": 3, "b@@": 4}')
    (tmp_path / "merges.txt").write_text("#version\n")
    tokenizer = CTRLTokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    with pytest.raises(UnsupportedTokenizer, match="together they decode to"):
        Vocabulary.from_tokenizer(tokenizer, eos=0)


def backend_with(*steps, pieces=None):
    pieces = pieces or [
        *("</s>", "<unk>", "a", "▁", "▁▁", "▁a", "a▁b", "▁▁a", "Ġa", "##", "##a", "#", ".", "'s"),
        *(" ", "<0x20>", "<0x61>", "<0xE2>", "<0x96>", "<0x81>", "<0xC3>", "<0xA9>"),
    ]
    vocab = {piece: token for token, piece in enumerate(pieces) if piece}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab, unk_token="<unk>"))
    if steps:
        backend.decoder = decoders.Sequence(list(steps))
    return backend


SPACES = decoders.Replace("▁", " ")


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [decoders.Fuse()],
        [decoders.ByteLevel(), decoders.Strip(" ", left=1)],
        [decoders.Metaspace()],
        [decoders.Metaspace(prepend_scheme="never")],
        [decoders.ByteFallback(), decoders.Metaspace()],
        [decoders.ByteFallback(), decoders.Fuse(), SPACES],
        [SPACES, decoders.ByteFallback(), decoders.Fuse()],
        [SPACES, decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=2)],
        [decoders.Strip("#", left=1), decoders.Replace("▁▁", "\t")],
        [decoders.WordPiece(cleanup=False)],
        [decoders.Sequence([decoders.WordPiece()])],
    ],
    ids=str,
)
def test_decoders_are_read_by_their_structure(steps):
    backend = backend_with(*steps)
    vocabulary = Vocabulary.from_tokenizer(backend, eos=0)
    assert_decodes_alike(vocabulary, backend.decode)
    split_mark = [backend.token_to_id(piece) for piece in ("a", "<0xE2>", "<0x96>", "<0x81>")]
    is_text = all(vocabulary._spelling.tokens[token] for token in split_mark)
    assert not is_text or vocabulary.decode(split_mark) == backend.decode(split_mark)


@pytest.mark.parametrize(
    ("steps", "culprit"),
    [
        ([decoders.BPEDecoder()], "BPEDecoder"),
        ([decoders.CTC()], "CTC"),
        ([decoders.Replace(tokenizers.Regex("a+"), "a")], "Replace"),
        ([decoders.Fuse(), decoders.Replace("aa", "a")], "Replace"),
        ([decoders.Fuse(), decoders.Strip(" ", right=1)], "Strip"),
        ([decoders.Fuse(), decoders.WordPiece()], "WordPiece"),
    ],
)
def test_a_decoder_that_looks_across_tokens_is_refused(steps, culprit):
    with pytest.raises(UnsupportedTokenizer, match=f"{culprit} step"):
        Vocabulary.from_tokenizer(backend_with(*steps), eos=0)


def test_unflagged_markers_and_gaps_in_the_ids_are_not_text():
    backend = backend_with(pieces=["<unk>", "[SEP]", None, None, "[MASK]", "<unused3>", "<s>", "a"])
    vocabulary = Vocabulary.from_tokenizer(backend)
    assert (vocabulary.size, vocabulary.eos) == (8, (1,))
    assert vocabulary.decode(range(8)) == "<s> a"


def test_what_cannot_be_read_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    for source, message in [
        (backend_with(), "neither an EOS nor a SEP"),
        ("openai-community/gpt2", "there is no file"),
        (tmp_path / "config.json", "is not a tokenizer.json"),
        (sentencepiece.SentencePieceProcessor(), "no model loaded"),
        (tokenizers.Tokenizer(tokenizers.models.BPE()), "has no tokens"),
        ({"a": 0}, "cannot read a dict"),
    ]:
        with pytest.raises(UnsupportedTokenizer, match=message):
            Vocabulary.from_tokenizer(source)
