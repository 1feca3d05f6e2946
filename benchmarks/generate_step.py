"""The logits processor's share of a decoding step in `model.generate`."""

from time import perf_counter
from typing import Annotated, Any

import torch
import transformers
import typer
from rich.console import Console

import constrain
from benchmarks.tables import figure, table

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


class _Timed(transformers.LogitsProcessor):
    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self.calls: list[tuple[float, float]] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        start = perf_counter()
        scores = self._processor(input_ids, scores)
        self.calls.append((start, perf_counter()))
        return scores


def _measure(model: Any, tokenizer: Any, batch: int, tokens: int) -> tuple[float, float]:
    """The mean seconds of a step, and of the processor in it. Reading the prompt is left out."""
    processor = constrain.LogitsProcessor(_SCHEMA, tokenizer, max_new_tokens=tokens, model=model)
    timed = _Timed(processor)
    torch.manual_seed(0)
    model.generate(
        **tokenizer([_PROMPT] * batch, return_tensors="pt").to(model.device),
        logits_processor=[timed],
        max_new_tokens=tokens,
        do_sample=True,
    )
    (_, begin), *steps = timed.calls
    spent = sum(end - start for start, end in steps)
    return (steps[-1][1] - begin) / len(steps), spent / len(steps)


def main(
    model: Annotated[str, typer.Option()] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    tokens: Annotated[int, typer.Option(min=48, help="The token limit of a row.")] = 64,
) -> None:
    """Sample one batch of 1 and one of 32 on one CPU thread, in float32."""
    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    lines = []
    for batch in (1, 32):
        step, processor = _measure(network, tokenizer, batch, tokens)
        times = (figure(step * 1e6), figure(processor * 1e6))
        lines.append([f"batch of {batch}", *times, f"{processor / step:.2%}"])
    Console(width=100).print(table("Microseconds", ["", "step", "processor", "share"], lines))


if __name__ == "__main__":
    typer.run(main)
