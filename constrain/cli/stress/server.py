"""A target behind an OpenAI-compatible chat completions endpoint."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Any, Self

import httpx2

from constrain.cli.stress.disturbances import bad_bodies
from constrain.cli.stress.requests import Response, StressRequest
from constrain.grammar.constraints import ContextFree

_LONGEST_RESPONSE = 2**24  # Bytes. Only a server that has run away sends more.
_LONGEST_QUOTATION = 300  # Enough to recognise an error page.
_REFUSALS = (400, 413, 422)
_LONGEST_PATIENCE = 0.5  # Seconds, so that a client hangs up while its reply is being written.


class SchemaField(StrEnum):
    """The field of a request that carries its schema."""

    RESPONSE_FORMAT = "response_format"
    STRUCTURED_OUTPUTS = "structured_outputs"
    GUIDED_JSON = "guided_json"


class ServerError(OSError):
    """The server could not be reached, or did not answer as the protocol says."""


class RemoteServer:
    """`url` is the API's base, such as `http://host:8000/v1`. Redirects are not followed.

    Without `model`, requests name the first model that the server lists. `bad_requests` and
    `disconnects` are the shares of requests whose client first sends something malformed, or asks
    and hangs up. `disturbances` counts those.
    """

    is_repeatable = False  # servers do not promise that a seed gives the same reply

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        field: SchemaField = SchemaField.RESPONSE_FORMAT,
        api_key: str | None = None,
        timeout: float = 120,
        bad_requests: float = 0,
        disconnects: float = 0,
    ) -> None:
        self.disturbances = Counter(bad_requests=0, disconnects=0)
        self._lock = threading.Lock()
        self._bad_requests = bad_requests
        self._disconnects = disconnects
        self._field = field
        self._timeout = timeout
        self._client = httpx2.Client(
            base_url=_base_url(url),
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None),  # the harness sets the concurrency
        )
        try:
            self._model = model or self._first_model()
        except ServerError:
            self._client.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self._client.close()

    def answer(self, requests: Sequence[StressRequest]) -> list[Response]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: StressRequest) -> Response:
        body = {
            "model": self._model,
            "messages": [{"role": "user", "content": request.prompt}],
            "max_tokens": request.max_tokens,
            "temperature": 1.0,
            "seed": request.seed,
            **self._constraint(request.schema_name, request.schema),
        }
        generator = random.Random(request.seed)
        try:
            if generator.random() < self._bad_requests:
                self._send_bad_request(body, generator)
            if generator.random() < self._disconnects:
                self._hang_up(body, generator)
            response = self._fetch("POST", "chat/completions", body)
        except ServerError as error:
            return Response(error=str(error))
        match response:
            case {"choices": [{"message": {"content": str() | None as text}} as choice, *_]}:
                return Response(text=text or "", hit_limit=choice.get("finish_reason") == "length")
        return Response(error=f"not a chat completion: {json.dumps(response)[:_LONGEST_QUOTATION]}")

    def _constraint(self, name: str, schema: Any) -> dict[str, Any]:
        if isinstance(schema, ContextFree):
            if self._field is SchemaField.GUIDED_JSON:
                return {"guided_grammar": schema.text}
            return {"structured_outputs": {"grammar": schema.text}}
        if self._field is SchemaField.GUIDED_JSON:
            return {self._field.value: schema}
        if self._field is SchemaField.STRUCTURED_OUTPUTS:
            return {self._field.value: {"json": schema}}
        name = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]
        wrapped = {"name": name, "schema": schema, "strict": True}
        return {self._field.value: {"type": "json_schema", "json_schema": wrapped}}

    def _send_bad_request(self, sound: dict[str, Any], generator: random.Random) -> None:
        self._count("bad_requests")
        bodies = bad_bodies(sound, lambda schema: self._constraint("bad", schema))
        name = generator.choice(list(bodies))
        headers = {"Content-Type": "application/json"}
        try:
            with self._client.stream(
                "POST", "chat/completions", content=bodies[name], headers=headers
            ) as response:
                status = response.status_code
        except httpx2.HTTPError as error:
            raise ServerError(f"{name} got {type(error).__name__}: {error}") from error
        if status not in _REFUSALS:
            raise ServerError(f"{name} got HTTP {status}, not a refusal")

    def _hang_up(self, sound: dict[str, Any], generator: random.Random) -> None:
        """Leave while the request waits or runs, or after the first few events of a stream."""
        self._count("disconnects")
        streams = generator.random() < 0.5
        patience = self._timeout if streams else generator.uniform(0.001, _LONGEST_PATIENCE)
        timeout = httpx2.Timeout(self._timeout, read=patience)
        with (
            suppress(httpx2.HTTPError),  # any harm shows in the requests that follow
            self._client.stream(
                "POST", "chat/completions", json=sound | {"stream": streams}, timeout=timeout
            ) as response,
        ):
            for _ in zip(range(generator.randrange(6)), response.iter_bytes(), strict=False):
                pass

    def _count(self, kind: str) -> None:
        with self._lock:
            self.disturbances[kind] += 1

    def _first_model(self) -> str:
        match self._fetch("GET", "models", None):
            case {"data": [{"id": str(model)}, *_]}:
                return model
        raise ServerError(f"{self._client.base_url}models lists no model; name one")

    def _fetch(self, method: str, path: str, body: Any) -> Any:
        place = f"{method} {self._client.base_url.copy_with(userinfo=b'')}{path}"
        deadline = time.monotonic() + self._timeout
        content = bytearray()
        try:
            with self._client.stream(method, path, json=body) as response:
                # The client's timeout is for each read, which an endless response never trips.
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > _LONGEST_RESPONSE or time.monotonic() > deadline:
                        raise ServerError(f"{place}: the response does not end")
        except httpx2.HTTPError as error:
            raise ServerError(f"{place}: {type(error).__name__}: {error}") from error
        quotation = content[:_LONGEST_QUOTATION].decode(errors="replace")
        if not response.is_success:
            raise ServerError(f"{place}: HTTP {response.status_code}: {quotation}")
        try:
            return json.loads(content)
        except ValueError as error:
            raise ServerError(f"{place}: the response is not JSON: {quotation}") from error


def _base_url(url: str) -> httpx2.URL:
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise ValueError(f"{url!r} is not a URL: {error}") from error
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError(f"{url!r} is not a URL that starts with http:// or https://")
    path = parsed.path.rstrip("/").removesuffix("/chat/completions")
    return parsed.copy_with(path=(path or "/v1") + "/")
