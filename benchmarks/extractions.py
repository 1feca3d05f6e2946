"""How many fields a model extracts rightly from short texts, where every key is optional."""

import json
import lzma
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import transformers
import typer
from rich.console import Console

import constrain
from benchmarks.guidance import Guidance
from benchmarks.tables import table

Case = dict[str, Any]
Answer = tuple[dict[str, Any], dict[str, str]]
"""A document and its conflicts."""

_LIMIT = 128
_BATCH = 32
_OPTIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "schema order": {"key_order": "schema"},
    "any tokens": {"canonical_tokens": False},
    "all keys": {"all_keys": True},
    "describe": {"describe": True},
    "quotes": {},
}


def _messages(case: Case) -> list[dict[str, str]]:
    task = "Write what the text says as JSON. Leave out what it does not say."
    return [{"role": "user", "content": f"Text: {case['text']}\n\n{task}"}]


def _with_quotes(schema: Any) -> Any:
    if schema == {"type": "string"}:
        return {**schema, "x-quote": True, "minLength": 1}
    if isinstance(schema, dict):
        return {key: _with_quotes(value) for key, value in schema.items()}
    return list(map(_with_quotes, schema)) if isinstance(schema, list) else schema


def _by_constrain(model: Any, tokenizer: Any, cases: Sequence[Case], name: str) -> list[Answer]:
    results = constrain.generate(
        model,
        tokenizer,
        list(map(_messages, cases)),
        [_with_quotes(case["schema"]) if name == "quotes" else case["schema"] for case in cases],
        source=[case["text"] for case in cases],
        max_new_tokens=_LIMIT,
        on_limit="accept",
        on_conflict="accept",
        **_OPTIONS[name],
    )
    return [(result.value, result.conflicts) for result in results]


def _by_llguidance(model: Any, tokenizer: Any, cases: Sequence[Case]) -> list[Answer]:
    import llguidance.hf

    vocabulary = llguidance.hf.from_tokenizer(tokenizer, model.config.vocab_size)
    answers: list[Answer] = []
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        inputs = tokenizer.apply_chat_template(
            list(map(_messages, batch)),
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        )
        processors = [Guidance(vocabulary, batch)]
        output = model.generate(**inputs, logits_processor=processors, max_new_tokens=_LIMIT)
        for tokens in output[:, inputs["input_ids"].shape[1] :]:
            try:
                answers.append((json.loads(tokenizer.decode(tokens, skip_special_tokens=True)), {}))
            except ValueError:  # The limit has cut it.
                answers.append(({}, {}))
    return answers


def _pairs(document: dict[str, Any]) -> set[tuple[str, str]]:
    return {(key, str(value).lower()) for key, value in document.items() if value is not None}


def _scores(cases: Sequence[Case], answers: Sequence[Answer]) -> list[str]:
    counts: Counter[str] = Counter()
    for case, (document, conflicts) in zip(cases, answers, strict=True):
        written, wanted = _pairs(document), _pairs(case["answer"])
        counts["wanted"] += len(wanted)
        for pair in written:
            kind = "right" if pair in wanted else "wrong"
            counts.update({kind: 1, f"{kind} reported": f"/{pair[0]}" in conflicts})
    f1 = 200 * counts["right"] / (counts["right"] + counts["wrong"] + counts["wanted"])
    reported = (f"{counts[f'{kind} reported']} of {counts[kind]}" for kind in ("right", "wrong"))
    return [f"{f1:.1f}", *reported]


def main(
    path: Annotated[Path, typer.Argument(help="A .jsonl.xz file of texts with their answers.")],
    only: Annotated[str, typer.Option(help="Take the texts whose id begins with this.")] = "e2e",
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    every: Annotated[int, typer.Option(min=1, help="Take one text in this many.")] = 1,
    tuning: Annotated[bool, typer.Option(help="Take the half that is for tuning.")] = False,
    engines: str = ",".join(["llguidance", *_OPTIONS]),
) -> None:
    """Decode greedily, with prompts that name no key."""
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        cases = [case for case in map(json.loads, lines) if case["id"].startswith(only)]
    cases = cases[not tuning :: 2][::every]
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    passes: list[None] = []
    loaded.register_forward_pre_hook(lambda *_: passes.append(None))
    rows = []
    for name in engines.split(","):
        passes.clear()
        if name == "llguidance":
            answers = _by_llguidance(loaded, tokenizer, cases)
        else:
            answers = _by_constrain(loaded, tokenizer, cases, name)
        rows.append([name, *_scores(cases, answers), str(len(passes))])
    headers = ["", "field F1", "right values reported", "wrong values reported", "passes"]
    Console().print(table(f"{len(cases)} texts", headers, rows))


if __name__ == "__main__":
    typer.run(main)
