"""The arguments of one call, checked and ready to run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, get_args

from constrain.generation.inputs.media import tokenizer_of
from constrain.generation.inputs.prompts import Encoded, split_prompts
from constrain.generation.inputs.requests import Task, Tasks
from constrain.generation.inputs.schemas import COMPILE_OPTIONS, list_schemas, with_call_formats
from constrain.generation.inputs.settings import GenerationOptions
from constrain.generation.loop.rows import Caller, News, Row, drafter_for
from constrain.generation.outputs.results import Reaction, Result, document_result, text_result
from constrain.generation.outputs.transcript import Step
from constrain.generation.revision.reviser import Revisions
from constrain.generation.rules import Rules
from constrain.generation.searches.search import Search
from constrain.grammar.grammar import description_of
from constrain.grammar.room import Room, checked_reasoning_tokens
from constrain.replies.chats.messages import count_calls


class Call:
    """It takes the arguments of `generate`. Either `rules` or `search` says how it is run."""

    def __init__(
        self,
        model: Any,
        preprocessor: Any,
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
    ) -> None:
        for name, value in {"on_limit": on_limit, "on_conflict": on_conflict}.items():
            if value not in get_args(Reaction):
                raise ValueError(f"{name} is 'warn', 'raise' or 'accept', not {value!r:.60}")
        self.on_limit, self.on_conflict = on_limit, on_conflict
        self.tokenizer = tokenizer_of(preprocessor)
        self._draft = draft
        self._room = Room(None, reserve, checked_reasoning_tokens(reasoning_tokens))
        self._canonical_tokens = canonical_tokens
        given = split_prompts(prompts, preprocessor)
        schemas = with_call_formats(list_schemas(schema, len(given)), preprocessor)
        compile_options = {name: options.pop(name) for name in COMPILE_OPTIONS if name in options}
        self.settings = settings = GenerationOptions(model, options)
        self._earlier_calls = list(map(count_calls, given))
        self.copies: int = settings["num_return_sequences"] or 1
        self.requests: Sequence[Task] = []
        self.rules: Rules | None = None
        self.search: Search | None = None
        if not given:
            return

        self._inputs = Tasks(
            model,
            preprocessor,
            given,
            schemas,
            settings=settings,
            compile_options=compile_options,
            template_options=chat_template_kwargs or {},
            describe=describe,
            fetch_urls=fetch_urls,
            seed=seed,
        )
        self.requests, self.eos = self._inputs.all, self._inputs.eos
        if settings.suits_own_loop(len(given)):
            is_masked = any(request.grammar for request in self.requests)
            options = settings.for_transformers(self.tokenizer, self.eos, is_masked=is_masked)
            self.rules = Rules(model, options)
            return
        self.search = Search(
            model=model,
            tokenizer=self.tokenizer,
            settings=settings,
            eos=self.eos,
            room=self._room,
            canonical_tokens=canonical_tokens,
            is_seeded=seed is not None,
        )

    def caller(self, deliver: Callable[[News], object]) -> Caller:
        assert self.rules is not None
        has_streamer = self.settings["streamer"] is not None
        return Caller(
            eos=self.eos,
            deliver=deliver,
            is_watching=has_streamer,
            sampling=self.rules.sampling,
            callbacks_for=self.rules.callbacks_for if self.rules.has_callbacks else None,
            keeps_state=self.rules.keeps_state,
            canonical_tokens=self._canonical_tokens,
            asks_which_eos=has_streamer,
            model_options=self.rules.model_options,
            is_one_batch=bool(self.rules.model_options) and self.settings.has_input_for_each_prompt,
        )

    def rows(self, caller: Caller, revisions: Revisions) -> Iterator[tuple[Task, Row]]:
        """For our loop, in the order of the results. Each is made only when it is asked for."""
        for request in self.requests:
            prompt, grammar = self._inputs.prompt(request.prompt_index), request.grammar
            for copy in range(self.copies):
                row = Row(
                    caller=caller,
                    prompt=prompt,
                    limit=request.limit,
                    seed=request.seed + copy,
                    matcher=None,
                    drafter=drafter_for(grammar, prompt.tokens, caller)
                    if grammar and self._draft
                    else None,
                )
                if grammar is not None:
                    revisions.begin(row, grammar, self._room)
                yield request, row

    def batches(self, size: int) -> Iterator[tuple[Sequence[Task], Sequence[Encoded]]]:
        """For a search: some requests that can be one batch, and their prompts."""
        if self.settings.is_tied_to_batch:
            size = len(self.requests)
        elif self.settings.is_assisted:  # transformers assists one at a time
            size = 1
        for start in range(0, len(self.requests), size):
            # A prompt that nearly fills the context runs apart, so as not to cut others short.
            batches = defaultdict(list)
            for request in self.requests[start : start + size]:
                prompt = self._inputs.prompt(request.prompt_index)
                batches[request.limit, prompt.form].append((request, prompt))
            for batch in batches.values():
                yield [request for request, _ in batch], [prompt for _, prompt in batch]

    def result(self, request: Task, steps: Sequence[Step]) -> Result:
        place: dict[str, Any] = {"prompt_index": request.prompt_index, "limit": request.limit}
        if request.grammar is None:
            return text_result(self.tokenizer, steps, eos=self.eos, **place)
        earlier_calls = self._earlier_calls[request.prompt_index]
        return document_result(
            request.grammar, steps, eos=self.eos, earlier_calls=earlier_calls, **place
        )

    def search_results(self, request: Task, sequences: Sequence[Sequence[Step]]) -> list[Result]:
        results = (self.result(request, steps) for steps in sequences)
        if not self.settings.uses_beams:
            return list(results)
        # Beams may cut one text into tokens in several ways, or differ in the space before it.
        is_bare = (
            request.grammar is not None and description_of(request.grammar).layout.thought is None
        )
        distinct: dict[Hashable, Result] = {}
        for result in results:
            is_label = is_bare and result.error is None and isinstance(result.value, str)
            distinct.setdefault(result.value if is_label else result.text, result)
            if len(distinct) == self.copies:
                break
        return list(distinct.values())
