"""How often a model's function calls are right, and how long they take, under each engine."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import process_time
from typing import Annotated, Any

import jsonschema
import torch
import transformers
import typer
from rich.console import Console
from rich.progress import track

import constrain
from benchmarks.guidance import Guidance
from benchmarks.tables import figure, table
from constrain.generation.inputs.descriptions import describe_grammar
from constrain.generation.inputs.prompts import with_description
from constrain.vocabulary import byte_vocabulary

Call = dict[str, Any]
Engine = Callable[[Sequence[Call]], list[list[int]]]

_PLAIN, _DRAFTED = "constrain, no drafts", "constrain"
_IGNORED = re.compile(r"[\s,./\-_*^]")


def _messages(call: Call) -> list[dict[str, str]]:
    text = (
        f"Function: {call['name']}. {call['description']}\nRequest: {call['question']}\n"
        "Write the function's arguments as JSON."
    )
    return [{"role": "user", "content": text}]


class _Engines:
    def __init__(self, name: str, dtype: str, describe: bool, limit: int) -> None:
        import llguidance.hf

        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.passes = 0
        self.reported: dict[bool, list[bool]] = {True: [], False: []}
        """For the right values and for the wrong ones, whether each was among the conflicts."""
        self.model.register_forward_pre_hook(self._count)
        self._describe = describe
        self._options = {"max_new_tokens": limit, "do_sample": False}
        width = self.model.config.vocab_size
        guidance = partial(Guidance, llguidance.hf.from_tokenizer(self.tokenizer, width))
        self.by_name: dict[str, Engine] = {
            "free": partial(self._transformers, None),
            "llguidance": partial(self._transformers, guidance),
            _PLAIN: partial(self._constrain, draft=False),
            _DRAFTED: self._constrain,
            "constrain, any tokens": partial(self._constrain, canonical_tokens=False),
        }
        # The vocabulary is built once for a model, as llguidance's was above.
        constrain.generate(self.model, self.tokenizer, "Is it?", bool)

    def _count(self, *_: Any) -> None:
        self.passes += 1

    def _constrain(self, calls: Sequence[Call], **options: bool) -> list[list[int]]:
        results = constrain.generate(
            self.model,
            self.tokenizer,
            list(map(_messages, calls)),
            [call["schema"] for call in calls],
            describe=self._describe,
            on_limit="accept",
            on_conflict="accept",
            **self._options,
            **options,
        )
        if not options:
            for call, result in zip(calls, results, strict=True):
                answers = call["answers"]
                for key, is_right in zip(answers, _fields(result.value, answers), strict=True):
                    is_reported = any(one.split("/")[1:2] == [key] for one in result.conflicts)
                    self.reported[is_right] += [is_reported] * (key in result.value)
        return [result.token_ids for result in results]

    def _transformers(self, masks: Any, calls: Sequence[Call]) -> list[list[int]]:
        chats: list[Any] = list(map(_messages, calls))
        for index, call in enumerate(calls if self._describe else ()):
            description = describe_grammar(constrain.compile(call["schema"], byte_vocabulary()))
            chats[index] = with_description(chats[index], description, self.tokenizer)
        inputs = self.tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        processors = [masks(calls)] if masks else []
        output = self.model.generate(**inputs, logits_processor=processors, **self._options)
        special = set(self.tokenizer.all_special_ids)
        rows = output[:, inputs["input_ids"].shape[1] :].tolist()
        return [[token for token in row if token not in special] for row in rows]


def _first_object(text: str) -> Any:
    """Free generation may put prose or a Markdown fence around its answer."""
    try:
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except ValueError:
        return None


def _is_right(value: Any, answer: Any) -> bool:
    if isinstance(answer, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= answer.keys()
            and all(_fields(value, answer))
        )
    if isinstance(answer, list):
        is_as_long = isinstance(value, list) and len(value) == len(answer)
        return is_as_long and all(map(_is_right, value, answer))
    if isinstance(answer, str) and isinstance(value, str):
        return _IGNORED.sub("", value).lower() == _IGNORED.sub("", answer).lower()
    return bool(value == answer) and isinstance(value, bool) == isinstance(answer, bool)


def _fields(value: dict[str, Any], answers: dict[str, Any]) -> list[bool]:
    """Each key has a list of right values, in which "" says that it may be left out."""
    lists = {key: each if isinstance(each, list) else [each] for key, each in answers.items()}
    return [
        any(_is_right(value[key], one) for one in right) if key in value else "" in right
        for key, right in lists.items()
    ]


def _marks(call: Call, text: str) -> dict[str, int]:
    value = _first_object(text)
    is_valid = jsonschema.Draft202012Validator(call["schema"]).is_valid(value)
    return {
        "valid": is_valid,
        "right": is_valid and _is_right(value, call["answers"]),
        "fields": len(call["answers"]),
        "right fields": sum(_fields(value, call["answers"])) if isinstance(value, dict) else 0,
    }


def main(
    path: Annotated[Path, typer.Argument(help="JSON Lines of calls with their right answers.")],
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    dtype: str = "float32",
    every: Annotated[int, typer.Option(min=1, help="Take one call in this many.")] = 4,
    describe: Annotated[bool, typer.Option(help="Show every engine's model the schema.")] = False,
    batch_size: Annotated[int, typer.Option(min=1)] = 1,
    max_new_tokens: int = 128,
    skip: Annotated[list[str] | None, typer.Option(help="An engine to leave out.")] = None,
    texts: Annotated[Path | None, typer.Option(help="Write each output here.")] = None,
) -> None:
    """Decode greedily on one CPU thread. The engines take turns, a batch at a time."""
    torch.set_num_threads(1)
    calls = [json.loads(line) for line in path.read_text("utf-8").splitlines()][::every]
    engines = _Engines(model, dtype, describe, max_new_tokens)
    names = [name for name in engines.by_name if name not in (skip or ())]
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    written: dict[str, list[str]] = defaultdict(list)
    for start in track(range(0, len(calls), batch_size), console=Console(stderr=True)):
        batch = calls[start : start + batch_size]
        names.reverse()  # so that neither of ours always finds the other's masks in the cache
        for name in names:
            passes, began = engines.passes, process_time()
            outputs = engines.by_name[name](batch)
            seconds = process_time() - began
            totals[name].update({"seconds": seconds, "passes": engines.passes - passes})
            for call, tokens in zip(batch, outputs, strict=True):
                written[name].append(engines.tokenizer.decode(tokens))
                totals[name].update({"tokens": len(tokens), **_marks(call, written[name][-1])})
        if texts:
            texts.write_text(json.dumps(written, indent=1, ensure_ascii=False), "utf-8")

    headers = ["", "valid", "right", "fields right", "passes", "tokens a pass", "CPU seconds"]
    lines = [
        [
            *(name, str(total["valid"]), str(total["right"])),
            f"{total['right fields'] / total['fields']:.1%}",
            f"{total['passes']:,}",
            *(figure(total["tokens"] / total["passes"]), figure(total["seconds"])),
        ]
        for name in engines.by_name
        if (total := totals[name])
    ]
    console = Console(width=110)
    console.print(table(f"{len(calls)} calls in batches of {batch_size}", headers, lines))
    for is_right, marks in engines.reported.items():
        kind = "right" if is_right else "wrong"
        console.print(f"Of {len(marks)} {kind} values, {sum(marks)} are reported as conflicts.")
    if _PLAIN in names and _DRAFTED in names:
        same = sum(map(str.__eq__, written[_PLAIN], written[_DRAFTED]))
        speed = totals[_PLAIN]["seconds"] / totals[_DRAFTED]["seconds"]
        console.print(f"Drafts are {speed:.2f} times as fast, and {same} texts are the same.")


if __name__ == "__main__":
    typer.run(main)
