"""The HTTP routes."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from constrain.server.errors import ApiError
from constrain.server.protocol import parse_request
from constrain.server.responses import Responder, encode, event
from constrain.server.service import Job, Service

_HUNG_UP = 499  # as nginx logs it
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]

_logger = logging.getLogger(__name__)


def make_application(service: Service) -> FastAPI:
    application = FastAPI(openapi_url=None)
    card = {
        "id": service.settings.model_name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "constrain",
        "max_model_len": service.engine.context,
    }

    @application.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @application.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        service.check_model(name)
        return card

    @application.get("/health")
    async def health() -> dict[str, str]:
        if not service.engine.is_running:
            raise ApiError("the model has stopped", status=503, code="unavailable")
        return {"status": "ok"}

    @application.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @application.exception_handler(ApiError)
    async def refuse(request: Request, error: ApiError) -> Response:
        return _error_response(error)

    @application.exception_handler(HTTPException)
    async def refuse_route(request: Request, error: HTTPException) -> Response:
        message = f"{request.method} {request.scope['path']}: {error.detail}"
        return _error_response(ApiError(message, status=error.status_code))

    chat: Any = _ChatCompletions(service)
    application.add_route("/v1/chat/completions", chat, methods=["POST"])
    if service.settings.api_key is not None:
        application.add_middleware(_RequireKey, key=service.settings.api_key)
    return application


def _error_response(error: ApiError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(error.status)
    return Response(encode(error.body()), error.status, headers, "application/json")


class _RequireKey:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self._application = app
        self._key = key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        has_key = secrets.compare_digest(key.encode("latin-1"), self._key)
        if scope["path"] == "/health" or (has_key and scheme.lower() == "bearer"):
            await self._application(scope, receive, send)
        else:
            error = ApiError("the API key is missing or wrong", status=401, code="invalid_api_key")
            await _error_response(error)(scope, receive, send)


class _ChatCompletions:
    """Plain ASGI, so that one scope holds a request's place from admission to its last byte."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self._service
        with service.metrics.request_seconds.time():
            try:
                body = await _read_body(Request(scope, receive), service.settings.max_body_bytes)
                request = await asyncio.to_thread(parse_request, body)
                async with service.admit(request) as job:
                    status = await _unless_hung_up(self._reply(job, scope, receive, send), receive)
            except ClientDisconnect:
                status = _HUNG_UP
            except Exception as raised:
                error = _as_api_error(raised)
                status = error.status
                await _error_response(error)(scope, receive, send)
        service.metrics.requests.labels(status).inc()

    async def _reply(self, job: Job, scope: Scope, receive: Receive, send: Send) -> int:
        name, warnings = self._service.settings.model_name, job.constraint.grammar.warnings
        responder = Responder(job.request, name, len(job.prompt), warnings)
        with self._service.generate(job) as deltas:
            if not job.request.stream:
                body = await responder.completion(deltas)
                await Response(body, media_type="application/json")(scope, receive, send)
                return 200
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            status, ending = 200, b""
            try:
                async for chunk in responder.chunks(deltas):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            except OSError:  # how some ASGI servers report a closed connection
                return _HUNG_UP
            except Exception as raised:  # the status has gone out, so the error is an event
                error = _as_api_error(raised)
                status, ending = error.status, event(error.body())
            await send({"type": "http.response.body", "body": ending})
            return status


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    _logger.error("A request failed", exc_info=error)
    return ApiError(f"the server failed with {type(error).__name__}; see its log", status=500)


async def _read_body(request: Request, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            message = f"the body is larger than {limit:,} bytes"
            raise ApiError(message, status=413, code="request_too_large")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        check(len(body))
    return bytes(body)


async def _unless_hung_up(reply: Coroutine[Any, Any, int], receive: Receive) -> int:
    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    replying, listening = asyncio.create_task(reply), asyncio.create_task(hang_up())
    try:
        await asyncio.wait([replying, listening], return_when=asyncio.FIRST_COMPLETED)
    finally:
        listening.cancel()
        replying.cancel()
    await asyncio.wait([replying])
    return _HUNG_UP if replying.cancelled() else replying.result()
