"""A Llama of random weights that is made to write real documents.

Each prompt ends in a special token of its own. The first attention head of the first layer carries
that token to every later position, so the model can tell its rows apart in any decoding loop, and
with any cache. A bonus on one logit then makes it write that row's text. All of this is arithmetic
on tensors, which CUDA graphs and `torch.compile` can hold.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import constrain
from benchmarks.maskbench.corpus import read_records
from constrain.schema.warning import Collected
from constrain.vocabulary import shared_vocabulary

HEAD_SIZE = 128  # So many scripts can be told apart.
LIMIT = 256  # tokens of an output
_POSITIONS = 1024
_FIRST_MARK = 128_020  # Llama 3 reserves the special tokens from here on.
_BONUS = 100.0

SHAPES = {
    "8B": {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "160M": {
        "hidden_size": 576,
        "intermediate_size": 1152,
        "num_hidden_layers": 30,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
    },
    "tiny": {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    },
}


class Script(NamedTuple):
    prompt: str
    schema: Any
    text: str


def calls(path: Path) -> Iterator[Script]:
    """The right arguments of function calls. Most of their values stand in the prompt."""
    for call in map(json.loads, path.read_text("utf-8").splitlines()):
        value = {
            key: right[0] for key, right in call["answers"].items() if right and right[0] != ""
        }
        prompt = f"Function: {call['name']}. {call['description']}\nRequest: {call['question']}\n"
        yield Script(prompt, call["schema"], json.dumps(value, ensure_ascii=False))


def documents(path: Path, tokenizer: Any) -> Iterator[Script]:
    """Documents of 60 to 200 tokens from MaskBench, with nothing in the prompt to copy."""
    for record in read_records(path, every=7):
        for test in islice((test for test in record["tests"] if test["valid"]), 1):
            text = json.dumps(test["data"])
            if (
                60 <= len(tokenizer.encode(text)) <= 200
                and len(json.dumps(record["schema"])) < 4000
            ):
                yield Script("Write an example document as JSON.\n", record["schema"], text)


def is_writable(script: Script, tokenizer: Any) -> bool:
    """Whether the defaults of `generate` allow its text."""
    try:
        with Collected(pass_on=False):
            vocabulary = shared_vocabulary(tokenizer)
            grammar = constrain.compile(script.schema, vocabulary, extra_keys=False)
        matcher = grammar.matcher(max_tokens=LIMIT, reserve=True)
    except constrain.ConstrainError:
        return False
    return all(map(matcher.accept, tokenizer.encode(script.text))) and matcher.is_complete


def scripted_model(
    scripts: Sequence[Script], tokenizer: Any, shape: str, device: str
) -> tuple[Any, list[Script]]:
    """The model, and the scripts with the prompts that make it write them."""
    marked, table = [], torch.full((HEAD_SIZE, _POSITIONS), tokenizer.eos_token_id)
    for number, script in enumerate(scripts):
        prompt = script.prompt + tokenizer.convert_ids_to_tokens(_FIRST_MARK + number) + "\n"
        start, tokens = len(tokenizer.encode(prompt)) - 1, tokenizer.encode(script.text)
        table[number, start : start + len(tokens)] = torch.tensor(tokens)
        marked.append(script._replace(prompt=prompt))
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        head_dim=HEAD_SIZE,
        max_position_embeddings=_POSITIONS,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        # Small weights keep attention nearly even, so that the mark is never lost.
        initializer_range=0.005,
        **SHAPES[shape],
    )
    with torch.device(device):
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    _follow_table(model, table.to(device))
    return model, marked


def _follow_table(model: Any, table: torch.Tensor) -> None:
    marks = torch.arange(HEAD_SIZE, device=table.device) + _FIRST_MARK
    seen: dict[str, torch.Tensor] = {}

    def note_tokens(module: Any, inputs: Any) -> None:
        seen["tokens"] = inputs[0]

    def send_mark(module: Any, inputs: Any, values: torch.Tensor) -> torch.Tensor:
        mark = (seen["tokens"][..., None] == marks).to(values.dtype)
        return torch.cat([mark, values[..., HEAD_SIZE:]], dim=-1)

    def note_script(module: Any, inputs: Any) -> None:
        seen["script"] = inputs[0][..., :HEAD_SIZE].argmax(dim=-1)

    def add_bonus(module: Any, inputs: Any, options: Any, output: Any) -> None:
        wanted, kept = table[seen["script"], options["position_ids"]], options["logits_to_keep"]
        wanted = wanted[:, slice(-kept, None) if isinstance(kept, int) else kept, None]
        output.logits.scatter_add_(2, wanted, torch.full_like(wanted, _BONUS, dtype=model.dtype))

    attention = model.model.layers[0].self_attn
    model.model.embed_tokens.register_forward_pre_hook(note_tokens)
    attention.v_proj.register_forward_hook(send_mark)
    attention.o_proj.register_forward_pre_hook(note_script)
    model.register_forward_hook(add_bonus, with_kwargs=True)
