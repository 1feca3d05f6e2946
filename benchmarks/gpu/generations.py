"""Whole generations. The model is made to write given texts, so every way does the same work."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import httpx2

import constrain
from benchmarks.gpu.peers import Peers
from benchmarks.gpu.report import Seconds
from benchmarks.gpu.timing import seconds_of
from benchmarks.scripted import LIMIT, Script
from benchmarks.tables import figure
from constrain.cli.models import vocabulary_of
from constrain.cli.serve import SWITCH_SECONDS
from constrain.server import Server, Settings, bind

Way = Callable[[Sequence[Script]], list[str]]

SLOTS = 64
_STATIC_CACHE = {"cache_implementation": "static", "max_cache_len": 512}


def numbered(script: Script, number: int = 0) -> Script:
    """A new number, which is one token, keeps a prompt from being found in a cache."""
    return script._replace(prompt=f"{number}." + script.prompt.removeprefix("0."))


def measure_generations(
    model: Any, tokenizer: Any, peers: Peers, runs: Mapping[str, Sequence[Sequence[Script]]]
) -> Seconds:
    """Each run is some batches, one after another. Its first time is left out."""
    device, numbers = str(model.device), cycle(range(1000))

    def time_once(way: Way, batches: Sequence[Sequence[Script]]) -> float:
        batches = [[numbered(one, next(numbers)) for one in batch] for batch in batches]
        texts: list[list[str]] = []
        seconds = seconds_of(lambda: texts.extend(map(way, batches)), device)
        if texts != [[one.text for one in batch] for batch in batches]:
            raise SystemExit("the model did not write its texts")
        return seconds

    def measure(name: str, way: Way) -> None:
        seconds[name] = {
            run: [time_once(way, batches) for _ in range(2)][1] for run, batches in runs.items()
        }
        print(name, *map(figure, seconds[name].values()), file=sys.stderr)

    seconds: dict[str, dict[str, float]] = {}
    in_transformers = partial(_in_transformers, model, tokenizer)
    measure("xgrammar", partial(in_transformers, peers.xgrammar, {}))
    if device == "cpu":  # There, transformers compiles nothing.
        measure("llguidance", partial(in_transformers, peers.llguidance, {}))
    else:
        measure("xgrammar, compiled", partial(in_transformers, peers.xgrammar, _STATIC_CACHE))
        measure("llguidance, compiled", partial(in_transformers, peers.llguidance, _STATIC_CACHE))
    measure("generate", partial(_constrain, partial(constrain.generate, model, tokenizer)))
    with _served(model, tokenizer) as ask, ThreadPoolExecutor(SLOTS) as clients:
        measure("server", lambda batch: list(clients.map(ask, batch)))
    with constrain.Engine(model, tokenizer, slots=SLOTS) as engine:
        measure("Engine", partial(_constrain, engine.generate))
    return seconds


def _in_transformers(
    model: Any,
    tokenizer: Any,
    processor_for: Callable[[Sequence[Script]], Any],
    options: Mapping[str, Any],
    batch: Sequence[Script],
) -> list[str]:
    prompts = [one.prompt for one in batch]
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    output = model.generate(
        **inputs.to(model.device),
        logits_processor=[processor_for(batch)],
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
