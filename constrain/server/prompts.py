"""From a request's messages and tools to token ids, through the model's chat template."""

import threading
from contextlib import nullcontext
from typing import Any

from constrain.server.calls import describe_tools, guess_call_format, write_calls, write_result
from constrain.server.errors import ApiError
from constrain.server.protocol import ChatRequest, Message
from constrain.server.settings import Settings

_Messages = list[dict[str, Any]]

# A template drops what it does not know without a word, so it is asked to render this.
_PROBE = "probe_5f0c"
_QUESTION = {"role": "user", "content": "Hello"}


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
        self._encode(self._render([_QUESTION], []))  # a broken template fails now

        definition = {
            "name": _PROBE,
            "description": "",
            "parameters": {"type": "object", "properties": {}},
        }
        tools = [{"type": "function", "function": definition}]
        function = {"name": f"{_PROBE}_call", "arguments": {}}
        call = {"id": "a1b2c3d4e", "type": "function", "function": function}
        history: _Messages = [
            _QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": f"{_PROBE}_result", "tool_call_id": call["id"]},
        ]
        self._knows_system = self._shows([{"role": "system", "content": _PROBE}, _QUESTION], [])
        self._knows_tools = self._shows([_QUESTION], tools)
        self._knows_calls = all(self._shows(history, [], part) for part in ("_call", "_result"))

    def encode(self, request: ChatRequest, context: int) -> list[int]:
        messages, tools = self._messages(request.messages), request.offered_tools
        if tools and not self._knows_tools:
            messages, tools = _with_system(messages, describe_tools(tools, self.call_format)), []
        if not self._knows_system:
            messages = _as_user(messages, "system")
        try:
            text = self._render(messages, tools)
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

    def _messages(self, given: list[Message]) -> _Messages:
        messages = []
        for each in given:
            message = each.model_dump(exclude_none=True)
            if each.role == "developer":
                message["role"] = "system"
            if not (each.tool_calls and self._knows_calls):
                del message["tool_calls"]  # templates test for the key
            if each.tool_calls and not self._knows_calls:
                calls = [call.function.model_dump() for call in each.tool_calls]
                message["content"] += write_calls(calls, self.call_format)
            if each.role == "tool" and not self._knows_calls:
                message["content"] = write_result(each.content)
            messages.append(message)
        return messages if self._knows_calls else _as_user(messages, "tool")

    def _shows(self, messages: _Messages, tools: _Messages, suffix: str = "") -> bool:
        try:
            return _PROBE + suffix in self._render(messages, tools)
        except Exception:
            return False

    def _render(self, messages: _Messages, tools: _Messages) -> str:
        text: str = self._tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            chat_template=self._template,
            add_generation_prompt=True,
            tokenize=False,
        )
        return text

    def _encode(self, text: str) -> list[int]:
        # Every call asks for the same padding and truncation, so none disturbs another.
        with self._lock:
            return list(self._tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _with_system(messages: _Messages, text: str) -> _Messages:
    first, *rest = messages
    if first["role"] == "system":
        return [first | {"content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": text}, *messages]


def _as_user(messages: _Messages, role: str) -> _Messages:
    """Give a role's messages to the user, joined to their neighbours so that turns alternate."""
    result: _Messages = []
    last_was_moved = False
    for message in messages:
        is_moved = message["role"] == role
        if is_moved:
            message = {"role": "user", "content": message["content"]}
        follows_user = bool(result) and result[-1]["role"] == message["role"] == "user"
        if follows_user and (is_moved or last_was_moved):
            result[-1]["content"] += "\n\n" + message["content"]
        else:
            result.append(message)
        last_was_moved = is_moved
    return result
