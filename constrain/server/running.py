"""Start and stop the whole server."""

import asyncio
import math
import os
import socket
import threading
from collections.abc import Callable
from contextlib import closing
from types import FrameType
from typing import Any

import uvicorn

from constrain.server.application import make_application
from constrain.server.memory import return_freed_memory
from constrain.server.service import Service
from constrain.server.settings import Settings
from constrain.vocabulary import Vocabulary

_SECONDS_TO_SEND_ERRORS = 1  # Enough to tell every open request that it has failed.
_SECONDS_TO_EXIT = 0.4  # for the system to take back the memory of a model
_TICKS_BETWEEN_TRIMS = 50  # uvicorn ticks ten times a second
# Longer than clients keep an idle connection, or they would race the server to close it.
_KEEP_ALIVE_SECONDS = 75


def bind(host: str, port: int) -> socket.socket:
    """Claim an address, before a model takes its time to load. Nothing listens there yet."""
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    claimed = socket.socket(family, kind, protocol)
    try:
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claimed.bind(address)
    except OSError:
        claimed.close()
        raise
    return claimed


class Server(uvicorn.Server):
    """`run([socket])` serves until a signal comes, or until `should_exit` is set."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        vocabulary: Vocabulary,
        settings: Settings,
        *,
        on_ready: Callable[[], object] = lambda: None,
    ) -> None:
        self._service = Service(model, tokenizer, vocabulary, settings)
        self._on_ready = on_ready
        config = uvicorn.Config(
            make_application(self._service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=math.ceil(
                max(settings.shutdown_seconds, _SECONDS_TO_SEND_ERRORS)
            ),
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Neither a step nor a compile can be interrupted, so in the end the process exits."""
        seconds = max(self._service.settings.shutdown_seconds, _SECONDS_TO_SEND_ERRORS)
        last_resort = threading.Timer(seconds - _SECONDS_TO_EXIT, os._exit, [0])
        last_resort.daemon = True
        last_resort.start()
        super().handle_exit(sig, frame)

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        with closing(self._service):
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        if counter and counter % _TICKS_BETWEEN_TRIMS == 0:
            await asyncio.to_thread(return_freed_memory)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Requests that outlast the grace get an error that they can read, not a closed connection.
        seconds = max(0, self._service.settings.shutdown_seconds - _SECONDS_TO_SEND_ERRORS)
        deadline = asyncio.get_running_loop().call_later(seconds, self._service.refuse_all)
        await super().shutdown(sockets)
        deadline.cancel()
