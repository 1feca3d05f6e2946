# mypy: disable-error-code="import-not-found"
"""Puts the arguments that the masks meant into what vLLM's parsers return."""

from typing import Any

from vllm.entrypoints.generate.base.protocol import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    FunctionCall,
)
from vllm.renderers.chat_utils import make_tool_call_id

from constrain.integrations.requests.rereading import CallReader, StreamedCalls


def reread(
    reader: CallReader, reply: str, reasoning: str | None, content: str | None, calls: Any
) -> tuple[str | None, str | None, Any]:
    """The last three are the parser's result."""
    answer = _after_thought(reply, reasoning or "")
    names = [call.name for call in calls or ()]
    read = reader.whole(answer, names) or []
    if read and [name for name, _ in read] != names:
        calls = [FunctionCall(name=name, arguments=text) for name, text in read]
        return reasoning, reader.start.split(content or "")[0] or None, calls
    for call, (_, text) in zip(calls or (), read, strict=False):
        call.arguments = text or call.arguments
    return reasoning, content, calls


def _after_thought(reply: str, thought: str) -> str:
    """A thought may try out a call, which must not pass for the real one."""
    return reply.partition(thought.strip())[2] if thought.strip() else reply


class Stream:
    def __init__(self, reader: CallReader) -> None:
        self._calls = StreamedCalls(reader)
        self._thought = ""
        self._has_calls = False

    def corrected(self, delta: Any, text: str, request: Any, is_finished: bool) -> Any:
        """`delta` is what the parser made of the next `text`, or None."""
        message, calls = delta or DeltaMessage(), self._calls
        pieces: list[Any] = []
        calls.answer += text
        self._thought += message.reasoning or ""
        if (message.tool_calls or is_finished) and not self._has_calls:
            calls.answer, self._has_calls = _after_thought(calls.answer, self._thought), True
        for call in message.tool_calls:
            if function := call.function:
                earlier, kept = calls.take(call.index, function.name, function.arguments or "")
                pieces += map(_piece, earlier)
                function.arguments = function.arguments and kept
            if call.id or (function and (function.name or function.arguments)):
                pieces.append(call)
        pieces += map(_piece, calls.more(is_last=is_finished))
        for index, name, arguments in calls.missed() if is_finished else ():
            function = DeltaFunctionCall(name=name, arguments=arguments)
            identifier = make_tool_call_id()
            pieces.append(
                DeltaToolCall(index=index, id=identifier, type="function", function=function)
            )
        if pieces or message.tool_calls:
            message.tool_calls = _joined(pieces)
        if message.reasoning and not request.include_reasoning:
            message.reasoning = None
        is_empty = not (message.reasoning or message.content or message.tool_calls)
        return None if is_empty else message


def _piece(piece: tuple[int, str]) -> Any:
    return DeltaToolCall(index=piece[0], function=DeltaFunctionCall(arguments=piece[1]))


def _joined(pieces: list[Any]) -> list[Any]:
    """Clients expect each index only once in a chunk."""
    firsts: dict[int, Any] = {}
    for piece in pieces:
        first = firsts.setdefault(piece.index, piece)
        if first is not piece and piece.function:
            function = first.function = first.function or DeltaFunctionCall()
            function.name = function.name or piece.function.name
            function.arguments = (function.arguments or "") + (piece.function.arguments or "")
    return list(firsts.values())
