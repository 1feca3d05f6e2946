"""Time each public call at two sizes: `python -m benchmarks.public_calls`."""

import gc
import json
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer
from rich.console import Console

import constrain
from benchmarks.llama3 import llama3_tokenizer
from benchmarks.tables import figure, table
from constrain.replies.calls.call_text import write_calls
from constrain.replies.calls.formats import FORMATS

_SIZES = (30, 300)
_STRING = {"type": "string"}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _inputs(size: int) -> Iterator[tuple[str, Any, str]]:
    """Each constraint with a valid text. One or both grow with the size."""
    names = [f"field_{size}_{number}" for number in range(size)]
    words, members = " ".join(names), dict.fromkeys(names, "some text")
    rows = [{"id": number, "tags": [name]} for number, name in enumerate(names)]
    row = _object(id={"type": "integer"}, tags={"type": "array", "items": _STRING})
    yield "many keys", _object(**dict.fromkeys(names, _STRING)), json.dumps(members)
    yield "optional keys", {"properties": dict.fromkeys(names, _STRING)}, json.dumps(members)
    yield "a map", {"type": "object", "additionalProperties": _STRING}, json.dumps(members)
    yield "many rows", {"type": "array", "items": row}, json.dumps(rows)
    yield "unique rows", {"type": "array", "items": row, "uniqueItems": True}, json.dumps(rows)
    yield "a long constant", {"const": words}, json.dumps(words)
    yield "a pattern", constrain.Regex(r"\w+( \w+)*"), words
    yield "a choice", constrain.Choice(names), names[-1]
    listed = 'start: NAME+\nNAME: {}\n%ignore " "'.format(" | ".join(map(json.dumps, names)))
    yield "many words", constrain.ContextFree(listed), words
    yield "counted words", constrain.ContextFree('root ::= ([a-z0-9_]+ " "?){1,1000}'), words
    nested = 'root ::= "(" root ")" | "x"'
    yield "deep brackets", constrain.ContextFree(nested), "(" * size + "x" + ")" * size
    tools = [{"name": name, "parameters": _object(**{name: _STRING})} for name in names]
    calls = [{"name": name, "arguments": {name: "some text"}} for name in names]
    wide = [{"name": "f", "parameters": _object(**dict.fromkeys(names, _STRING))}]
    for format in ("hermes", "qwen_xml"):
        text = write_calls(calls, FORMATS[format])
        yield f"many tools, {format}", constrain.Tools(tools, format=format), text
        text = write_calls([{"name": "f", "arguments": members}], FORMATS[format])
        yield f"many arguments, {format}", constrain.Tools(wide, format=format), text


def _milliseconds(
    constraint: Any, text: str, tokens: list[int], vocabulary: constrain.Vocabulary
) -> dict[str, float]:
    times = {}

    def timed(name: str, call: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = call()
        times[name] = 1000 * (time.process_time() - start)
        return result

    def walk(ask: Callable[[constrain.Matcher], object], reserve: bool = False) -> None:
        matcher = grammar.matcher(max_tokens=len(tokens) + 4000, reserve=reserve)
        for token in tokens:
            ask(matcher)
            if not matcher.accept(token):
                raise RuntimeError(f"{text:.40} is not taken")

    mask = constrain.allocate_mask(1, vocabulary)
    grammar = timed("compile", lambda: constrain.compile(constraint, vocabulary))
    timed("masks", lambda: walk(lambda matcher: matcher.fill_mask(mask)))
    timed("with a reserve", lambda: walk(lambda matcher: matcher.fill_mask(mask), reserve=True))
    timed("spare_tokens", lambda: walk(lambda matcher: matcher.spare_tokens))
    timed("forced_tokens", lambda: walk(lambda matcher: matcher.forced_tokens()))
    timed("count_valid", lambda: grammar.matcher().count_valid(tokens))
    timed("validate", lambda: grammar.validate(text))
    return times


def main(
    only: Annotated[str, typer.Option(help="Take the inputs whose name contains this.")] = "",
) -> None:
    """A matcher's calls are made after every token of the text. The vocabulary is Llama 3's."""
    warnings.simplefilter("ignore")
    tokenizer = llama3_tokenizer()
    vocabulary = constrain.Vocabulary.from_tokenizer(tokenizer)
    gc.freeze()  # or a full collection would walk all of transformers
    rows = []
    for pair in zip(*map(_inputs, _SIZES), strict=True):
        if only not in pair[0][0]:
            continue
        small, large = (
            _milliseconds(one, text, tokenizer.encode(text, add_special_tokens=False), vocabulary)
            for _, one, text in pair
        )
        cells = (f"{figure(large[call])} (×{large[call] / small[call]:.0f})" for call in large)
        rows.append([pair[0][0], *cells])
    title = f"Milliseconds at a size of {_SIZES[1]:,}, and the growth from {_SIZES[0]}"
    Console(width=180).print(table(title, ["", *large], rows))


if __name__ == "__main__":
    typer.run(main)
