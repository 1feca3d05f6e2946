"""Whole generations. The model is made to write given texts, so every way does the same work."""

import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import httpx2
import xgrammar.contrib.hf
from rich.table import Table

import constrain
from benchmarks.gpu.timing import seconds_of
from benchmarks.scripted import LIMIT, Script
from benchmarks.tables import figure, table
from constrain.cli.models import vocabulary_of
from constrain.cli.serve import SWITCH_SECONDS
from constrain.server import Server, Settings, bind

Way = Callable[[Sequence[Script]], list[str]]

SLOTS = 64
_STATIC_CACHE = {"cache_implementation": "static", "max_cache_len": 512}


def measure_generations(
    model: Any, tokenizer: Any, compiler: Any, runs: Mapping[str, Sequence[Sequence[Script]]]
) -> Table:
    """Each run is some batches, one after another. It is timed when it runs for the second time."""
    device, seconds = str(model.device), {name: [] for name in runs}

    def measure(way: Way) -> None:
        for name, batches in runs.items():
            if [way(batch) for batch in batches] != [
                [one.text for one in each] for each in batches
            ]:
                raise SystemExit(f"{name}: the model did not write its texts")
            seconds[name].append(seconds_of(partial(list, map(way, batches)), device))

    measure(partial(_xgrammar, model, tokenizer, compiler, {}))
    measure(partial(_xgrammar, model, tokenizer, compiler, _STATIC_CACHE))
    measure(partial(_constrain, partial(constrain.generate, model, tokenizer)))
    with constrain.Engine(model, tokenizer, slots=SLOTS) as engine:
        measure(partial(_constrain, engine.generate))
    with _served(model, tokenizer) as ask, ThreadPoolExecutor(SLOTS) as clients:
        measure(lambda batch: list(clients.map(ask, batch)))

    headers = ["", "xgrammar, eager", "compiled", "generate", "Engine", "server"]
    headers += ["Engine: times faster", "server: share of its speed"]
    lines = [
        [name, *map(figure, [*own, min(own[:2]) / own[3], own[3] / own[4]])]
        for name, own in seconds.items()
    ]
    return table("Seconds", headers, lines)


def _xgrammar(
    model: Any, tokenizer: Any, compiler: Any, options: Mapping[str, Any], batch: Sequence[Script]
) -> list[str]:
    grammars = [compiler.compile_json_schema(json.dumps(one.schema)) for one in batch]
    prompts = [one.prompt for one in batch]
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    output = model.generate(
        **inputs.to(model.device),
        logits_processor=[xgrammar.contrib.hf.LogitsProcessor(grammars)],
        max_new_tokens=LIMIT,
        **options,
    )
    return tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def _constrain(generate: Any, batch: Sequence[Script]) -> list[str]:
    prompts, schemas, _ = map(list, zip(*batch, strict=True))
    return [result.text for result in generate(prompts, schemas, max_new_tokens=LIMIT)]


@contextmanager
def _served(model: Any, tokenizer: Any) -> Iterator[Callable[[Script], str]]:
    """The server shares this process, since the model is too large to load twice."""
    template = "{{ messages[0].content }}"
    settings = Settings(
        model_name="scripted", chat_template=template, batch_size=SLOTS, cache_tokens=2**15
    )
    ready, usual_switch = threading.Event(), sys.getswitchinterval()
    vocabulary = vocabulary_of(model, tokenizer)
    server = Server(model, tokenizer, vocabulary, settings, on_ready=ready.set)
    with bind("127.0.0.1", 0) as claimed, httpx2.Client(timeout=300, trust_env=False) as client:
        url = f"http://127.0.0.1:{claimed.getsockname()[1]}/v1/completions"

        def ask(script: Script) -> str:
            body = {"prompt": script.prompt, "guided_json": script.schema, "max_tokens": LIMIT}
            reply = client.post(url, json=body | {"temperature": 0}).raise_for_status()
            return reply.json()["choices"][0]["text"]

        sys.setswitchinterval(SWITCH_SECONDS)
        thread = threading.Thread(target=server.run, args=([claimed],))
        thread.start()
        try:
            ready.wait(60)
            yield ask
        finally:
            server.should_exit = True
            thread.join()
            sys.setswitchinterval(usual_switch)
