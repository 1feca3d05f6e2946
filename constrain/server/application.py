"""The HTTP routes."""

import asyncio
import logging
import secrets
import time
from collections.abc import Coroutine, Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from constrain.server.bodies import encode, parse_body
from constrain.server.errors import ApiError
from constrain.server.jobs import Order
from constrain.server.routes import ROUTES, Route
from constrain.server.service import Service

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
        "max_model_len": service.context,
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
        service.check_health()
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

    for path, route in ROUTES.items():
        endpoint: Any = _Endpoint(service, route)
        application.add_route(path, endpoint, methods=["POST"])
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


class _Endpoint:
    """Plain ASGI, so that one scope holds a request's place from admission to its last byte."""

    def __init__(self, service: Service, route: type[Route]) -> None:
        self._service = service
        self._route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, settings = self._service, self._service.settings

        async def send_in_time(message: Message) -> None:
            try:
                async with asyncio.timeout(settings.stall_seconds):
                    await send(message)
            except OSError as error:  # a timeout, or how some ASGI servers report a hang-up
                raise ClientDisconnect from error

        with service.metrics.request_seconds.time():
            try:
                body = await _read_body(Request(scope, receive), settings.max_body_bytes)
                route = await service.work(
                    lambda: self._route(parse_body(body), settings.model_name)
                )
                async with service.admit(route.request) as job:
                    reply = self._reply(route, job, scope, receive, send_in_time)
                    status = await _unless_hung_up(reply, receive)
            except ClientDisconnect:
                status = _HUNG_UP
            except Exception as raised:
                error = self._route.in_own_terms(_as_api_error(raised))
                status = error.status
                await _error_response(error)(scope, receive, send)
        service.metrics.requests.labels(status).inc()

    async def _reply(
        self, route: Route, job: Order, scope: Scope, receive: Receive, send: Send
    ) -> int:
        async with self._service.generate(job) as deltas:
            if not job.request.stream:
                body = route.whole(job, [delta async for delta in deltas])
                await Response(encode(body), media_type="application/json")(scope, receive, send)
                return 200

            async def send_events(events: Iterable[bytes], *, more: bool = True) -> None:
                if (data := b"".join(events)) or not more:
                    await send({"type": "http.response.body", "body": data, "more_body": more})

            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            try:
                await send_events(route.first_events(job))
                async for delta in deltas:
                    await send_events(route.events(job, delta))
                status, last = 200, route.last_events(job)
            except ClientDisconnect:
                raise
            except Exception as raised:  # the status has gone out, so the error is an event
                error = _as_api_error(raised)
                status, last = error.status, route.error_events(error)
            await send_events(last, more=False)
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
