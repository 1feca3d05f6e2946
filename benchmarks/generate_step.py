"""The logits processor's share of a decoding step."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any
from unittest.mock import patch

import torch
import transformers
import typer
from rich.console import Console

import constrain
from benchmarks.tables import figure, table
from constrain.generation.loop import loop

_SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 40},
        "population": {"type": "integer", "minimum": 0},
        "coastal": {"type": "boolean"},
        "sights": {"type": "array", "items": {"type": "string"}, "minItems": 8},
    },
    "required": ["city", "population", "coastal", "sights"],
}
_PROMPT = "A city and its sights, as JSON:\n"

_GRAMMARS = Path(__file__).parent.parent / "grammars"
_RECIPE = {
    "type": "object",
    "properties": {
        "dish": {"type": "string"},
        "servings": {"type": "integer", "minimum": 1, "maximum": 12},
        "steps": {"type": "array", "items": {"type": "string"}, "minItems": 3},
    },
    "required": ["dish", "servings", "steps"],
}
# Each prompt has a schema, or the name of one in `grammars/`.
_MIXED_BATCH: dict[str, Any] = {
    "Describe Lisbon and its sights.": _SCHEMA,
    "How do I make pancakes for four?": _RECIPE,
    "Schedule a 45-minute budget meeting for 3 May 2027 at 10:30.": "event",
    "List the places in this text: 東京から京都へ行きました。": "extraction",
    "Write a catalogue entry for an imported glass vase at 49.90.": "product",
    'Is "The battery lasts for days" a positive review? Say why.': "review",
    "What is the weather in Oslo?": "tool_call",
    "Outline a short talk about bees.": "tree",
}
_MIXED_LIMIT = 100


def _one_schema(model: Any, tokenizer: Any, batch: int, tokens: int) -> None:
    processor = constrain.LogitsProcessor(_SCHEMA, tokenizer, max_new_tokens=tokens, model=model)
    model.generate(
        **tokenizer([_PROMPT] * batch, return_tensors="pt").to(model.device),
        logits_processor=[processor],
        max_new_tokens=tokens,
        do_sample=True,
    )


def _mixed_schemas(model: Any, tokenizer: Any, *, as_plug_in: bool) -> None:
    prompts = [[{"role": "user", "content": prompt}] for prompt in _MIXED_BATCH]
    schemas = [
        json.loads((_GRAMMARS / f"{schema}.json").read_bytes())
        if isinstance(schema, str)
        else schema
        for schema in _MIXED_BATCH.values()
    ]
    if as_plug_in:
        processor = constrain.LogitsProcessor(
            schemas, tokenizer, max_new_tokens=_MIXED_LIMIT, model=model
        )
        tokenizer.padding_side = "left"
        inputs = tokenizer.apply_chat_template(
            prompts, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        model.generate(
            **inputs, logits_processor=[processor], max_new_tokens=_MIXED_LIMIT, do_sample=True
        )
        return
    constrain.generate(
        model,
        tokenizer,
        prompts,
        schemas,
        max_new_tokens=_MIXED_LIMIT,
        do_sample=True,
        draft=False,
        on_limit="accept",
    )


def _measure(run: Callable[[], None], owner: Any, name: str) -> tuple[float, float]:
    """The mean seconds of a step, and of `owner.name` in it. Reading the prompt is left out."""
    calls: list[tuple[float, float]] = []
    untimed = getattr(owner, name)

    def timed(*arguments: Any, **options: Any) -> Any:
        start = perf_counter()
        returned = untimed(*arguments, **options)
        calls.append((start, perf_counter()))
        return returned

    torch.manual_seed(0)
    with patch.object(owner, name, timed):
        run()
    steps = len(calls) - 1
    return (calls[-1][1] - calls[0][0]) / steps, sum(end - start for start, end in calls) / steps


def main(
    model: Annotated[str, typer.Option()] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    tokens: Annotated[
        int, typer.Option(min=48, help="The limit where all rows share a schema.")
    ] = 64,
) -> None:
    """Sample batches of 1 and 32, and one of eight schemas, on one CPU thread, in float32."""
    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    runs = {
        "batch of 1": partial(_one_schema, network, tokenizer, 1, tokens),
        "batch of 32": partial(_one_schema, network, tokenizer, 32, tokens),
        f"eight schemas, {_MIXED_LIMIT} tokens": partial(
            _mixed_schemas, network, tokenizer, as_plug_in=True
        ),
        "the same in generate, with sampling": partial(
            _mixed_schemas, network, tokenizer, as_plug_in=False
        ),
    }
    lines = []
    for name, run in runs.items():
        is_plug_in = run.keywords.get("as_plug_in", True)
        place = (constrain.LogitsProcessor, "__call__") if is_plug_in else (loop, "take_steps")
        step, processor = _measure(run, *place)
        times = (figure(step * 1e6), figure(processor * 1e6))
        lines.append([name, *times, f"{processor / step:.2%}"])
    Console(width=100).print(table("Microseconds", ["", "step", "processor", "share"], lines))


if __name__ == "__main__":
    typer.run(main)
