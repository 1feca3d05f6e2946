"""From a request's messages and tools to token ids, through the model's chat template."""

import inspect
import logging
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

from constrain.errors import InvalidSchema, UnsupportedTokenizer
from constrain.generation.inputs.prompts import with_description
from constrain.replies.calls.detection import WritesNoCall, call_format, format_of_template
from constrain.replies.calls.formats import FORMATS, CallFormat, named_format
from constrain.replies.calls.probes import shows_tools
from constrain.replies.chats.chats import Chat, LeftOut, fit_chat
from constrain.replies.thoughts.detection import thinking_of
from constrain.server.errors import ApiError
from constrain.server.protocol import ChatRequest, Message
from constrain.server.settings import Settings
from constrain.support.pausing import may_pause
from constrain.vocabulary.templates import template_of

_logger = logging.getLogger(__name__)


class Prompter:
    """What the template would drop is written into the messages as text."""

    def __init__(self, tokenizer: Any, settings: Settings) -> None:
        self._tokenizer = tokenizer
        self._own_template = settings.chat_template
        self._template = template_of(tokenizer, settings.chat_template)
        if not (self._template or tokenizer.chat_template):
            raise ValueError("the tokenizer has no chat template; give one with --chat-template")
        # Tokenizers written in Python make no promise about threads.
        self._lock = nullcontext() if tokenizer.is_fast else threading.Lock()
        # These say how the prompt is made, and are not the client's to set.
        self._reserved = {"messages", *inspect.signature(tokenizer.apply_chat_template).parameters}
        self._reserved.discard("documents")
        self.thinking = thinking_of(self._template)
        self.why_no_calls: str | None = None
        self.call_format = self._call_format(settings.call_format)
        hello = ChatRequest.from_fields({"messages": [{"role": "user", "content": "Hello"}]})
        self._encode(self.text(hello), False)  # or fail now

    def _call_format(self, name: str | None) -> CallFormat:
        tokens = self._tokenizer.get_vocab()
        try:
            if name is not None:
                return named_format(name, tokens)
            return (
                format_of_template(self._template)
                if self._template
                else call_format(self._tokenizer)
            )
        except WritesNoCall:
            pass
        except UnsupportedTokenizer as error:
            self.why_no_calls = str(error).replace("format=", "--call-format")
            _logger.warning("Requests with tools will be refused: %s", self.why_no_calls)
            return FORMATS["hermes"]
        # The prompt will teach the model this format. Hermes needs no token of its own.
        places = (self._template[0] if self._template else "", tokens)
        names = (
            one
            for place in places
            for one in ("hermes", "mistral", "llama3")
            if FORMATS[one].opener in place
        )
        found = named_format(next(names, "hermes"), tokens)
        if self._template and shows_tools(self._template):
            _logger.warning(
                "The chat template writes no call, so %s is a guess; see --call-format", found.name
            )
        return found

    def text(self, request: ChatRequest, description: str | None = None) -> str:
        if request.offered_tools and self.why_no_calls:
            raise ApiError(self.why_no_calls, param="tools", code="invalid_constraint")
        render = partial(self._render, self._options(request))
        try:
            messages: Any = list(map(_for_template, request.messages))
            if description:
                messages = with_description(messages, description, self._tokenizer)
            return render(fit_chat(Chat(messages, request.shown_tools), render, self.call_format))
        except InvalidSchema as error:
            raise ApiError(error.reason, param="tools", code="invalid_constraint") from error
        except LeftOut as error:
            raise ApiError(str(error), param="messages") from error
        except Exception as error:  # templates raise for roles out of turn, and whatever they like
            message = f"the chat template refuses these messages: {error}"
            raise ApiError(message, param="messages") from error

    def warnings(self, request: ChatRequest) -> Iterator[str]:
        """One for each option that the chat template does not read."""
        text = self._template[0] if self._template else ""
        for name in request.chat_template_kwargs:
            if name not in text:
                yield f"the chat template has no option {name!r:.60}"
        is_switch = request.reasoning_effort is not None and "enable_thinking" in text
        if request.reasoning_effort and "reasoning_effort" not in text and not is_switch:
            yield "the chat template has no use for reasoning_effort"

    def encode(self, text: str, context: int, *, param: str = "messages") -> list[int]:
        """A text for the parameter `prompt` has been through no template, and gets its BOS here."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ApiError(
                "the prompt has a lone surrogate, which is not text", param=param
            ) from error
        # Megabytes take seconds to encode, and much memory, while their beginning settles it.
        length = 8 * context
        while length < len(text):
            # A cut can add a few tokens, hence the wide margin.
            if len(self._encode(text[:length], False)) > 2 * context:
                message = f"the prompt is much longer than the context of {context} tokens"
                raise ApiError(message, param=param, code="context_length_exceeded")
            length *= 2
        return self._encode(
            text, param == "prompt" and not text.startswith(self._tokenizer.bos_token or "\0")
        )

    def decode(self, tokens: list[int]) -> str:
        with self._lock:
            return str(self._tokenizer.decode(tokens))

    def _options(self, request: ChatRequest) -> dict[str, Any]:
        if refused := sorted(self._reserved & request.chat_template_kwargs.keys()):
            raise ApiError(
                f"chat_template_kwargs cannot hold {refused[0]!r}", param="chat_template_kwargs"
            )
        continues = request.continue_final_message
        if continues and (request.add_generation_prompt or request.offered_tools):
            message = "continue_final_message goes with neither add_generation_prompt nor tools"
            raise ApiError(message, param="continue_final_message")
        options: dict[str, Any] = {
            "add_generation_prompt": not continues and request.add_generation_prompt is not False,
            "continue_final_message": continues,
        }
        if effort := request.reasoning_effort:
            options |= {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        return options | request.chat_template_kwargs

    def _render(self, options: dict[str, Any], chat: Chat) -> str:
        may_pause()
        text: str = self._tokenizer.apply_chat_template(
            chat.messages,
            tools=chat.tools or None,
            chat_template=self._own_template,
            tokenize=False,
            **options,
        )
        return text

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        # Every call asks for the same padding and truncation, so none disturbs another.
        with self._lock:
            return list(
                self._tokenizer(
                    text, add_special_tokens=add_special_tokens, verbose=False
                ).input_ids
            )


def _for_template(message: Message) -> dict[str, Any]:
    may_pause()
    fields = message.model_dump(exclude_none=True)
    if message.role == "developer":
        fields["role"] = "system"
    if not message.tool_calls:
        del fields["tool_calls"]  # templates test for the key
    return fields
