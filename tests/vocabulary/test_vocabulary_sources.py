"""Slow tokenizers whose pieces are bytes, and the EOS that a folder's configuration names."""

import json
from functools import cache

import pytest
import tiktoken
import tokenizers
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from transformers import PreTrainedTokenizer

import constrain
from constrain import UnsupportedTokenizer, Vocabulary

LEARNED = 1500
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "[gMASK]", "<sop>"]


@cache
def encoding():
    source = Llama3.get_instance().model
    ranks = {source.decode_single_token_bytes(token): token for token in range(LEARNED)}
    special = {name: token for token, name in enumerate(SPECIAL, start=LEARNED)}
    return tiktoken.Encoding(
        "small", pat_str=Llama3.pat_str, mergeable_ranks=ranks, special_tokens=special
    )


class BytePieces(PreTrainedTokenizer):
    vocab_size = LEARNED

    def get_vocab(self):
        return {self._convert_id_to_token(token): token for token in range(LEARNED)}

    def _convert_id_to_token(self, token):
        return encoding().decode_single_token_bytes(token)

    def _convert_token_to_id(self, piece):
        return encoding().encode_single_token(piece)

    def convert_tokens_to_string(self, pieces):
        data = (piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
        return b"".join(data).decode(errors="replace")


class LikeGlm(BytePieces):
    """Its special tokens are added ones."""

    def __init__(self):
        super().__init__()
        self.add_tokens(SPECIAL, special_tokens=True)
        self.eos_token = SPECIAL[0]

    def get_vocab(self):
        return super().get_vocab() | self.added_tokens_encoder


class LikeQwen(BytePieces):
    """It neither lists nor flags its special tokens, names no EOS, and lets tiktoken decode."""

    def __len__(self):
        return encoding().n_vocab

    def _convert_id_to_token(self, token):
        return super()._convert_id_to_token(token) if token < LEARNED else SPECIAL[token - LEARNED]

    def _decode(self, token_ids, **options):
        return encoding().decode(token_ids)


@pytest.mark.parametrize(("kind", "ends"), [(LikeGlm, [0]), (LikeQwen, [0, 2])])
def test_pieces_that_are_bytes(kind, ends):
    vocabulary = Vocabulary.from_tokenizer(kind())
    assert vocabulary.eos == tuple(LEARNED + end for end in ends)
    assert vocabulary._spelling == Vocabulary.from_tokenizer(encoding())._spelling
    assert list(vocabulary._special) == SPECIAL
    matcher = constrain.compile({"type": "string"}, vocabulary).matcher()
    assert all(map(matcher.accept, encoding().encode('"東京 🙂"'))) and matcher.is_complete


@pytest.mark.parametrize("shown", [True, False])
def test_a_token_added_to_bytes_is_text_if_it_decodes(shown):
    class Forgetful(LikeGlm):
        def convert_tokens_to_string(self, pieces):
            return super().convert_tokens_to_string(p for p in pieces if isinstance(p, bytes))

    tokenizer = LikeGlm() if shown else Forgetful()
    tokenizer.add_tokens(["<b>"])
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.decode([LEARNED + len(SPECIAL)]) == "<b>" * shown


NAMES = ["a", "b", "<|endoftext|>", "<|end|>", "<|stop|>", "<|tool|>"]


def folder_with(folder, names=NAMES, **files):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, []))
    backend.decoder = tokenizers.decoders.Fuse()
    backend.add_special_tokens(names[2:])
    backend.save(str(folder / "tokenizer.json"))
    for name, fields in files.items():
        text = fields if isinstance(fields, str) else json.dumps(fields)
        (folder / f"{name}.json").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("files", "eos"),
    [
        ({}, (2, 3)),
        ({"tokenizer_config": {"eos_token": None}, "config": {"eos_token_id": None}}, (2, 3)),
        ({"tokenizer_config": {"eos_token": "<|stop|>"}}, (4,)),
        ({"tokenizer_config": {"eos_token": {"content": "<|stop|>"}}}, (4,)),
        ({"tokenizer_config": {}, "special_tokens_map": {"eos_token": "<|stop|>"}}, (4,)),
        ({"generation_config": {"eos_token_id": 4}, "config": {"eos_token_id": 2}}, (4,)),
        ({"generation_config": {"eos_token_id": [-1, 5, 50256]}}, (5,)),
        ({"generation_config": {}, "config": {"eos_token_id": [1, 5]}}, (5,)),
        ({"config": {"eos_token_id": None, "text_config": {"eos_token_id": 5}}}, (5,)),
        (
            {
                "tokenizer_config": {"eos_token": "<|stop|>"},
                "generation_config": {"eos_token_id": [2, 4, 5]},
            },
            (4, 2, 5),
        ),
    ],
)
def test_a_folder_names_its_eos(tmp_path, files, eos):
    folder = folder_with(tmp_path, **files)
    assert Vocabulary.from_tokenizer(folder).eos == eos
    assert Vocabulary.from_tokenizer(str(folder / "tokenizer.json")).eos == eos
    renamed = (folder / "tokenizer.json").rename(folder / "other.json")
    assert Vocabulary.from_tokenizer(renamed).eos == (2, 3)


@pytest.mark.parametrize("text", ["{", "[]", '{"eos_token": "</s>"}', '{"eos_token": 2}'])
def test_a_broken_configuration_is_named_unless_eos_is_given(tmp_path, text):
    folder = folder_with(tmp_path, tokenizer_config=text)
    with pytest.raises(UnsupportedTokenizer, match=r"tokenizer_config\.json.*eos="):
        Vocabulary.from_tokenizer(folder)
    assert Vocabulary.from_tokenizer(folder, eos=5).eos == (5,)


def test_the_end_of_a_harmony_message_is_not_the_end_of_the_reply(tmp_path):
    folder = folder_with(tmp_path, [*NAMES[:4], "<|return|>", "<|call|>"])
    assert Vocabulary.from_tokenizer(folder).eos == (4, 2, 5)
