"""One real tokenizer of each family, loaded once per process.

Each is a transformers tokenizer, so it can drive `generate`. They are shared between tests:
change only a copy.
"""

import functools
import shutil
import string
import tempfile
from importlib.resources import files
from pathlib import Path

import tokenizers

from benchmarks.llama3 import llama3_tokenizer
from constrain.vocabulary import Vocabulary

TEKKEN_FILE = Path(str(files("mistral_common") / "data" / "tekken_240718.json"))
SENTENCEPIECE_FILE = Path(str(files("mistral_common") / "data" / "tokenizer.model.v1"))

_BERT_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_ASCII = string.ascii_letters + string.digits + string.punctuation
_KANA = "".join(map(chr, [*range(0x3041, 0x3097), *range(0x30A1, 0x30FB)])) + "ー。、"
_JAPANESE_WORDS = ["東京", "大阪", "名前", "日本", "天気", "です", "ます", "住所", "年齢"]
_ENGLISH_WORDS = ["true", "false", "null", "name", "answer", "value", "the", "is"]
_KOREAN_LINES = [
    "안녕하세요 오늘 날씨가 좋습니다",
    "이름 나이 주소 서울 부산 긍정 부정 중립",
    "한국어 문장을 토큰으로 나눕니다",
    '{"이름": "홍길동", "나이": 20, "answer": true, "value": [false, null]}',
]


def _pretrained(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def _tekken():
    from transformers.integrations.mistral import convert_tekken_tokenizer

    return convert_tekken_tokenizer(str(TEKKEN_FILE))


def _sentencepiece():
    from transformers import LlamaTokenizer

    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(SENTENCEPIECE_FILE, Path(folder) / "tokenizer.model")
        return LlamaTokenizer.from_pretrained(folder)


def _word_pieces(words):
    """BERT's special tokens, then each word both as the start of a word and as its rest."""
    words = list(dict.fromkeys(words))
    return [*_BERT_SPECIAL, *words, *(f"##{word}" for word in words)]


def _mecab():
    from transformers import BertJapaneseTokenizer

    characters = _ASCII + _KANA + "".join(_JAPANESE_WORDS)
    pieces = _word_pieces([*characters, *_JAPANESE_WORDS, *_ENGLISH_WORDS])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocab.txt"
        path.write_text("\n".join(pieces) + "\n", encoding="utf-8")
        return BertJapaneseTokenizer(
            str(path), word_tokenizer_type="mecab", mecab_kwargs={"mecab_dic": "unidic_lite"}
        )


def _character_wordpiece():
    from transformers import BertTokenizer

    pieces = _word_pieces(_ASCII + _KANA + "".join(_JAPANESE_WORDS))
    vocab = {piece: index for index, piece in enumerate(pieces)}
    return BertTokenizer(vocab=vocab, do_lower_case=False, tokenize_chinese_chars=False)


def _metaspace_bpe():
    """Shaped like KoGPT2: no byte fallback, reserved tokens, and emoticons as added tokens."""
    from transformers import PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>", "<pad>", "<unk>", "<mask>", "<unused0>", "<unused1>"],
        initial_alphabet=list(_ASCII),
        show_progress=False,
    )
    backend.train_from_iterator(_KOREAN_LINES, trainer)
    backend.add_tokens([":-)", "^_^"])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        unk_token="<unk>",
        mask_token="<mask>",
    )


_LOADERS = {
    "smollm2": lambda: _pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpt2": lambda: _pretrained("openai-community/gpt2"),
    "llama3": llama3_tokenizer,
    "tekken": _tekken,
    "sentencepiece": _sentencepiece,
    "xlm-roberta": lambda: _pretrained("FacebookAI/xlm-roberta-base"),
    "flan-t5": lambda: _pretrained("google/flan-t5-small"),
    "mbert": lambda: _pretrained("google-bert/bert-base-multilingual-cased"),
    "mecab": _mecab,
    "character-wordpiece": _character_wordpiece,
    "metaspace-bpe": _metaspace_bpe,
}

FAMILIES = tuple(_LOADERS)


@functools.cache
def tokenizer(name):
    return _LOADERS[name]()


@functools.cache
def vocabulary(name):
    return Vocabulary.from_tokenizer(tokenizer(name))
