"""`generate` and `stream`, which run a loop of their own for the length of one call."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from heapq import nlargest
from typing import Any

from constrain.generation.call import Call
from constrain.generation.job import Job
from constrain.generation.loop.loop import Loop
from constrain.generation.models.pace import pace_of
from constrain.generation.models.pages import PAGE_TOKENS
from constrain.generation.outputs.results import Reaction, Result
from constrain.generation.stream import Stream
from constrain.generation.worker import Worker

_USUAL_OUTPUT = 256  # tokens. If many rows write more, some wait for room in the cache.


def generate(
    model: Any,
    tokenizer: Any,
    prompts: Any,
    schema: Any,
    *,
    draft: bool = True,
    reserve: bool = True,
    canonical_tokens: bool = True,
    reasoning_tokens: int | None = None,
    on_limit: Reaction = "warn",
    on_conflict: Reaction = "warn",
    describe: bool = False,
    fetch_urls: bool = False,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **options: Any,
) -> list[Result]:
    """Generate documents that are complete within the token limit and valid under `schema`.

    For many calls, for several threads, or on a GPU, an `Engine` is faster.

    Args:
        tokenizer: The model's tokenizer, or for images and audio its processor.
        prompts: A string, a list of chat messages, or a list of any number of either.
        schema: Anything that `compile` takes or returns, or a list with one for each prompt (None
            for free text).
        draft: Guess ahead from the grammar, and check the guess. It never changes what is chosen.
        reserve: If a value rambles up to the token limit, end it in time for those after it.
        canonical_tokens: Write what the grammar forces, such as a key, in the tokenizer's own
            tokens.
        reasoning_tokens: The most that a thought before the answer may take.
        on_limit: Whether to "warn", "raise" or "accept" when a limit overruled the model.
        on_conflict: The same for when the schema overruled it in a value.
        describe: Show the model the schema, with its descriptions.
        fetch_urls: Fetch the images, audio and video whose addresses the messages hold.
        chat_template_kwargs: Options of the chat template, such as `enable_thinking`.
        seed: Makes sampling repeatable.
        options: Those of `compile`, with `extra_keys=False` by default, and of `model.generate`.
            `source` may be a list with one for each prompt. By default, quotes come from the
            user's last message, or from a prompt that is a string.

    Returns:
        The results, in the order of their prompts.
    """
    call = Call(
        model,
        tokenizer,
        prompts,
        schema,
        draft=draft,
        reserve=reserve,
        canonical_tokens=canonical_tokens,
        reasoning_tokens=reasoning_tokens,
        on_limit=on_limit,
        on_conflict=on_conflict,
        describe=describe,
        fetch_urls=fetch_urls,
        chat_template_kwargs=chat_template_kwargs,
        seed=seed,
        **options,
    )
    if not call.requests:
        return []
    return Job(call, _loop_for(model, call)).run_here()


def stream(model: Any, tokenizer: Any, prompt: Any, schema: Any, **options: Any) -> Iterator[Any]:
    """Yield the value each time that it grows, and last the `Result`.

    It takes one prompt and the options of `generate`. Partial values are plain dicts, lists and
    strings, and are not validated. Closing the iterator stops the model.
    """
    growing = Stream(model, tokenizer, prompt, schema, **options)

    def values() -> Iterator[Any]:
        with closing(Worker(_loop_for(model, growing.call))) as worker:
            yield from growing.values(Job(growing.call, worker.loop))

    return values()


def _loop_for(model: Any, call: Call) -> Loop:
    """One with a cache that is just large enough."""
    rows = len(call.requests) * call.copies
    slots = rows if call.settings.is_tied_to_batch else min(rows, pace_of(model.device).rows)
    longest = nlargest(slots, call.requests, key=lambda request: request.length)
    usual = [one.length + min(one.limit, _USUAL_OUTPUT) + 2 * PAGE_TOKENS for one in longest]
    tokens = sum(sorted(usual * min(call.copies, slots))[-slots:])
    tokens += min(max(request.limit for request in longest), 2**15)
    return Loop(model, slots=slots, cache_tokens=tokens, may_shrink=True)
