"""Models without weights, for the parsers that need a family's own tokenizer or template.

The tokenizer of gpt-oss and the chat templates of Cohere and Hy3 are the real ones.
"""

import functools
import io
import json
import re
from typing import NamedTuple

from tests.stacks import tokenizer_for_parsers

_MARKER = re.compile(r"(<[^<>\s]+>)")
_JSON = '{"city": "Oslo", "days": 77}'
_NEXT = "<|end|><|start|>assistant"
_THOUGHT = f"<|channel|>analysis<|message|>Hm.{_NEXT}"
_HARMONY_ENDS = "<|return|>", "<|call|>"


def _hy(sep, gap):
    pairs = "".join(
        f"<arg_key:opensource>{key}</arg_key:opensource>{gap}"
        f"<arg_value:opensource>{value}</arg_value:opensource>{gap}"
        for key, value in json.loads(_JSON).items()
    )
    call = f"<tool_call:opensource>trip{sep}{gap}{pairs}</tool_call:opensource>"
    return f"<tool_calls:opensource>{gap}{call}{gap}</tool_calls:opensource>"


class Family(NamedTuple):
    call: str
    """A reply with a valid call."""
    answer: str
    ends: tuple[str, ...]
    """The names of the tokens that end a reply."""
    template: str
    architecture: str = "LlamaForCausalLM"


_COHERE_CALL = (
    '<|START_ACTION|>[\n    {"tool_call_id": "0", "tool_name": "trip", "parameters": '
    f"{_JSON}}}\n]<|END_ACTION|>"
)
FAMILIES = {
    "gpt_oss": Family(
        f"{_THOUGHT}<|channel|>commentary to=functions.trip <|constrain|>json<|message|>"
        f"{_JSON}<|call|>",
        f"{_THOUGHT}<|channel|>final<|message|>Hello.<|return|>",
        _HARMONY_ENDS,
        "openai-gpt-oss-120b",
        "GptOssForCausalLM",
    ),
    "beam": Family(
        f"{_THOUGHT} to=trip<|channel|>analysis <|constrain|>xml<|message|>"
        '<rfl:parameter name="city">\nOslo\n</rfl:parameter>\n'
        '<rfl:parameter name="days">\n77\n</rfl:parameter><|call|>',
        f"{_THOUGHT}<|channel|>final<|message|>Hello.<|return|>",
        _HARMONY_ENDS,
        "",
    ),
    "command_r": Family(
        _COHERE_CALL,
        "<|START_RESPONSE|>Hello.<|END_RESPONSE|>",
        ("<|END_OF_TURN_TOKEN|>",),
        "CohereForAI-c4ai-command-r7b-12-2024-tool_use",
        "Cohere2ForCausalLM",
    ),
    "command_a": Family(
        f"Hm.<|END_THINKING|>{_COHERE_CALL}",
        "Hm.<|END_THINKING|><|START_TEXT|>Hello.<|END_TEXT|>",
        ("<|END_OF_TURN_TOKEN|>",),
        "Cohere2MoE",
        "Cohere2MoeForCausalLM",
    ),
    "hy3": Family(
        _hy("<tool_sep:opensource>", "\n"), "Hello.", ("<｜hy_eos:opensource｜>",), "tencent-Hy3"
    ),
    "hy4": Family(_hy("", ""), "Hello.", ("<｜hy_eos:opensource｜>",), "tencent-Hy3"),
    "gemma4": Family(
        '<|channel>thought\nHm.<channel|><|tool_call>call:trip{city:<|"|>Oslo<|"|>,days:77}'
        "<tool_call|>",
        "Hello.",
        ("<turn|>",),
        "google-gemma-4-31B-it",
    ),
    "qwen3": Family(
        f'<tool_call>\n{{"name": "trip", "arguments": {_JSON}}}\n</tool_call>',
        "<think></think>Hello.",
        ("<|im_end|>",),
        "Qwen-Qwen3-0.6B",
    ),
    "ergo": Family(
        f'Hm.<ctrl2><ctrl3>{{"name":"trip","arguments":{_JSON}}}<ctrl4>',
        "Hm.<ctrl2>Hello.",
        ("<ctrl100>",),
        "",
        "ErgoForCausalLM",
    ),
}
PARSED_IN_VLLM = {
    "beam": ("beam", "beam"),
    "cohere_command3": ("command_r", "cohere_command3"),
    "cohere_command4": ("command_a", "cohere_command4"),
    "ergo": ("ergo", "ergo"),
    "hf": ("gemma4", "hf"),
    "hy_v3": ("hy3", None),
    "hy_v4": ("hy4", None),
    "openai": ("gpt_oss", "openai_gptoss"),
}
"""For each of these tool parsers, its family and its reasoning parser."""
PARSED_IN_SGLANG = {
    "beam": ("beam", "beam"),
    "ergo": ("ergo", "ergo"),
    "gpt-oss": ("gpt_oss", "gpt-oss"),
    "response_template": ("gemma4", "response_template"),
}
_ERGO_MARKERS = [f"<ctrl{number}>" for number in (0, 1, 2, 3, 4, 100)]
_BEAM_CHAT = (
    "{% for one in messages %}<|start|>{{ one.role }}<|message|>{{ one.content }}<|end|>"
    "{% endfor %}<|start|>assistant"
)
_BEAM_RESPONSE = {
    "start_anchor": "<|start|>assistant",
    "fields": {
        "thinking": {"open": "<|channel|>analysis<|message|>", "close": _NEXT},
        "content": {"open": "<|channel|>final<|message|>", "close": ["<|return|>", "<|end|>"]},
        "tool_calls": {
            "open_pattern": r" to=(?P<name>[^\s<]+)<\|channel\|>analysis <\|constrain\|>xml"
            r"<\|message\|>",
            "close": [_NEXT, "<|call|>"],
            "repeats": True,
            "content": "xml-inline",
            "content_args": {
                "tag_pattern": r'<rfl:parameter name="(?P<key>[^"]+)">\n(?P<value>.*?)\n'
                "</rfl:parameter>",
                "value_parser": {"name": "text", "args": {"strip": False}},
            },
            "transform": {
                "type": "function",
                "function": {"name": "{name}", "arguments": "{content}"},
            },
        },
    },
}


def save_family(name, folder, downloaded):
    import transformers

    family = FAMILIES[name]
    if name == "ergo":
        vocabulary = _save_sentencepiece(folder)
    else:
        tokenizer = _tokenizer(name, downloaded)
        tokenizer.save_pretrained(folder)
        vocabulary = tokenizer.get_vocab()
    ends = [vocabulary[one] for one in family.ends]
    kind = transformers.GptOssConfig if name == "gpt_oss" else transformers.LlamaConfig
    kind(
        architectures=[family.architecture],
        vocab_size=len(vocabulary),
        max_position_embeddings=16_384,
        bos_token_id=None,
        eos_token_id=ends,
    ).save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=ends).save_pretrained(folder)


def _tokenizer(name, downloaded):
    import transformers
    from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS

    family, template = FAMILIES[name], _BEAM_CHAT
    if family.template:
        template = (downloaded / "templates" / f"{family.template}.jinja").read_text()
    if name == "hy4":  # Its calls are those of Hy3 without the separator and the line breaks.
        for marker in ("toolcalls_begin", "toolcall_end", "argkey_end", "argvalue_end", "toolsep"):
            template = template.replace(f"{marker}_token + '\\n'", f"{marker}_token")
            template = template.replace(f"{marker}_token ~ '\\n'", f"{marker}_token")
        template = template.replace("'<tool_sep{}>'.format(HYTK)", "''")
    if name == "gpt_oss":
        file = str(downloaded / "gptoss.json")
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=file)
    else:
        tokenizer = tokenizer_for_parsers()
        text = family.call + family.answer + "".join(family.ends)
        text += "<|START_THINKING|><|END_THINKING|><|CHATBOT_TOKEN|><|START_OF_TURN_TOKEN|>"
        tokenizer.add_tokens(sorted(set(_MARKER.findall(text))))
    tokenizer.add_special_tokens(
        {"eos_token": family.ends[0], "bos_token": "<s>", "extra_special_tokens": list(family.ends)}
    )
    tokenizer.chat_template = template
    if name == "hy3":
        tokenizer.init_kwargs["token_suffix"] = ":opensource"
    templates = {"beam": _BEAM_RESPONSE, "gemma4": _RESPONSE_TEMPLATE_FALLBACKS["gemma4",]}
    if name in templates:
        tokenizer.response_template = templates[name]
    return tokenizer


def _save_sentencepiece(folder):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["name arguments city Oslo days trip Hello"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=True,
        control_symbols=_ERGO_MARKERS,
        pad_id=3,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {processor.id_to_piece(token): token for token in range(len(processor))}


def tokens_of(text, name, tokenizer):
    """Those of a whole reply, with its end. SentencePiece never encodes a marker."""
    ends = FAMILIES[name].ends
    parts = _MARKER.split(text if text.endswith(ends) else text + ends[0])
    vocabulary = _vocabulary(tokenizer)
    return [
        token
        for part in filter(None, parts)
        for token in (
            [vocabulary[part]]
            if part in vocabulary
            else tokenizer.encode(part, add_special_tokens=False)
        )
    ]


@functools.cache
def _vocabulary(tokenizer):
    return tokenizer.get_vocab()


def wrong_calls(call):
    """A value out of its range, one that is not listed, and a missing argument."""
    return [call.replace("77", "999"), call.replace("Oslo", "Rome"), call.replace("days", "daze")]
