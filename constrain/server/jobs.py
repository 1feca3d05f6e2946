"""Finds every fault of a request, and prepares all that its choices need."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from constrain.core.masking import allocate_mask
from constrain.errors import ConstrainError, TokenLimitTooSmall
from constrain.generation.inputs.descriptions import describe_grammar
from constrain.generation.loop.rows import Sampling
from constrain.replies.reading.parts import opening_tag
from constrain.replies.thoughts.thinking import turn_of
from constrain.server.constraints import CompiledRequest, compile_request
from constrain.server.errors import ApiError
from constrain.server.prompts import Prompter
from constrain.server.protocol import ApiRequest, ChatRequest, CompletionRequest
from constrain.server.sampling import default_sampling, sampling_of
from constrain.server.settings import Settings
from constrain.vocabulary import Vocabulary, contents


@dataclass(frozen=True, kw_only=True)
class Order:
    """A request that is known to be possible."""

    request: ApiRequest
    prompts: list[list[int]]
    """Each gets `request.n` choices."""
    echoes: list[str]
    """What comes before the text of each prompt's choices."""
    limit: int
    sampling: Sampling
    compiled: CompiledRequest
    warnings: tuple[str, ...]


class Preparer:
    def __init__(
        self, model: Any, tokenizer: Any, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self._vocabulary = vocabulary
        self._settings = settings
        self._embeddings = model.get_input_embeddings().num_embeddings
        self._sampling = default_sampling(model.generation_config)
        self._prompter = Prompter(tokenizer, settings)
        # A marker that the vocabulary cannot spell is the operator's fault, so it fails now.
        compile_request(
            ApiRequest.from_fields({}), vocabulary, settings, after=settings.reasoning_marker
        )

    @cached_property
    def _running_on(self) -> Vocabulary:
        """For text that goes on from the prompt, whose first token keeps its leading space."""
        known = contents(self._vocabulary)
        if known.spelling.distinct_first_tokens() is None:
            return self._vocabulary
        return Vocabulary(
            known.spelling.tokens,
            eos=self._vocabulary.eos,
            special=known.special,
            encode=known.encode,
        )

    def prepare(self, request: ApiRequest, context: int) -> Order:
        if max(request.logit_bias, default=0) >= self._vocabulary.size:
            message = f"logit_bias takes token ids below {self._vocabulary.size}"
            raise ApiError(message, param="logit_bias")
        prompter, warnings = self._prompter, []
        if isinstance(request, ChatRequest):
            prompt, compiled = self._chat(request, context)
            prompts, param, warnings = [prompt], "messages", list(prompter.warnings(request))
        else:
            assert isinstance(request, CompletionRequest)
            param = "prompt"
            prompts = [
                prompter.encode(one, context, param=param) if isinstance(one, str) else one
                for one in request.prompt
            ]
            compiled = compile_request(request, self._running_on, self._settings)
        # One request with such a token would stop the model for everyone.
        if not all(prompt and max(prompt) < self._embeddings for prompt in prompts):
            raise ApiError("the prompt is empty, or has a token the model lacks", param=param)
        echoes = [""] * len(prompts)
        if isinstance(request, CompletionRequest) and request.echo:
            echoes = [
                one if isinstance(one, str) else prompter.decode(one) for one in request.prompt
            ]
        limit = self._limit(request, max(map(len, prompts)), context, param)
        budget = request.thinking_token_budget
        wanted = replace(
            compiled.request, max_tokens=limit, reasoning_tokens=None if budget == -1 else budget
        )
        compiled = replace(compiled, request=wanted)
        _check_limit(request, compiled)
        return Order(
            request=request,
            prompts=prompts,
            echoes=echoes,
            limit=limit,
            sampling=sampling_of(request, self._sampling),
            compiled=compiled,
            warnings=(*compiled.grammar.warnings, *warnings),
        )

    def _chat(self, request: ChatRequest, context: int) -> tuple[list[int], CompiledRequest]:
        prompter, settings = self._prompter, self._settings
        text = prompter.text(request)
        prompt = prompter.encode(text, context)  # A prompt that is far too long needs no compile.
        marker, continues = settings.reasoning_marker, request.continue_final_message
        if marker and continues:
            # The marker is still needed only if the message has left its reasoning open.
            last = request.messages[-1].content
            marker = marker if opening_tag(marker) in last and marker not in last else None
        is_new = not continues and request.add_generation_prompt is not False
        compiled = compile_request(
            request,
            self._running_on if continues else self._vocabulary,
            settings,
            call_format=None if continues else prompter.call_format,
            after=turn_of(prompter.thinking, marker, text, is_new=is_new),
        )
        if settings.describe and not compiled.is_prose:
            try:
                description = describe_grammar(compiled.grammar)
            except ValueError:  # A structural tag is written for a prompt that describes it.
                return prompt, compiled
            prompt = prompter.encode(prompter.text(request, description), context)
        return prompt, compiled

    def _limit(self, request: ApiRequest, prompt_length: int, context: int, param: str) -> int:
        limits = {request.max_completion_tokens, request.max_tokens} - {None}
        if len(limits) > 1:
            raise ApiError("max_tokens and max_completion_tokens differ", param="max_tokens")
        wanted = limits.pop() if limits else None
        room = context - prompt_length
        if room < (wanted or 1):
            raise ApiError(
                f"the prompt has {prompt_length} tokens, which leaves no room for "
                f"{wanted or 'any'} more in the context of {context}",
                param=param if room < 1 else _limit_field(request),
                code="context_length_exceeded",
            )
        return wanted or min(room, self._settings.default_max_tokens)


def _check_limit(request: ApiRequest, compiled: CompiledRequest) -> None:
    try:
        matcher = compiled.request.matcher(compiled.grammar)
    except TokenLimitTooSmall as error:
        raise ApiError(str(error), param=_limit_field(request), code="limit_too_small") from error
    except ConstrainError as error:
        raise ApiError(str(error), code="invalid_constraint") from error
    # The first mask is often the slowest, and here nobody else waits for it.
    matcher.fill_mask(allocate_mask(1, compiled.grammar.vocabulary))


def _limit_field(request: ApiRequest) -> str:
    return "max_tokens" if request.max_tokens else "max_completion_tokens"
