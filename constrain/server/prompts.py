"""From a request's messages and tools to token ids, through the model's chat template."""

import threading
from contextlib import nullcontext
from typing import Any

from constrain.framing.chats import Chat, LeftOut, fit_chat
from constrain.server.calls import guess_call_format
from constrain.server.errors import ApiError
from constrain.server.protocol import ChatRequest, Message
from constrain.server.settings import Settings


class Prompter:
    """What the template would drop is written into the messages as text."""

    def __init__(self, tokenizer: Any, settings: Settings) -> None:
        self._tokenizer = tokenizer
        self._template = settings.chat_template
        if not (self._template or tokenizer.chat_template):
            raise ValueError("the tokenizer has no chat template; give one with --chat-template")
        # Tokenizers written in Python make no promise about threads.
        self._lock = nullcontext() if tokenizer.is_fast else threading.Lock()
        self.call_format = settings.call_format or guess_call_format(
            tokenizer, str(self._template or tokenizer.chat_template)
        )
        self._encode(self._text(Chat([{"role": "user", "content": "Hello"}])))  # or fail now

    def encode(self, request: ChatRequest, context: int) -> list[int]:
        try:
            text = self._text(
                Chat(list(map(_for_template, request.messages)), request.offered_tools)
            )
        except LeftOut as error:
            raise ApiError(str(error), param="messages") from error
        except Exception as error:  # templates raise for roles out of turn, and whatever they like
            message = f"the chat template refuses these messages: {error}"
            raise ApiError(message, param="messages") from error
        try:
            text.encode()
        except UnicodeEncodeError as error:
            message = "the prompt has a lone surrogate, which is not text"
            raise ApiError(message, param="messages") from error
        self._refuse_if_far_too_long(text, context)
        return self._encode(text)

    def _refuse_if_far_too_long(self, text: str, context: int) -> None:
        """Megabytes take seconds to encode, and much memory, while their beginning settles it."""
        length = 8 * context
        while length < len(text):
            # A cut can add a few tokens, hence the wide margin.
            if len(self._encode(text[:length])) > 2 * context:
                message = f"the prompt is much longer than the context of {context} tokens"
                raise ApiError(message, param="messages", code="context_length_exceeded")
            length *= 2

    def _text(self, chat: Chat) -> str:
        return self._render(fit_chat(chat, self._render, self.call_format))

    def _render(self, chat: Chat) -> str:
        text: str = self._tokenizer.apply_chat_template(
            chat.messages,
            tools=chat.tools or None,
            chat_template=self._template,
            add_generation_prompt=True,
            tokenize=False,
        )
        return text

    def _encode(self, text: str) -> list[int]:
        # Every call asks for the same padding and truncation, so none disturbs another.
        with self._lock:
            return list(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _for_template(message: Message) -> dict[str, Any]:
    fields = message.model_dump(exclude_none=True)
    if message.role == "developer":
        fields["role"] = "system"
    if not message.tool_calls:
        del fields["tool_calls"]  # templates test for the key
    return fields
