"""Each route translates between one of OpenAI's APIs and the server's requests and deltas."""

from constrain.server.routes.base import Route
from constrain.server.routes.chat import ChatCompletions
from constrain.server.routes.completions import Completions
from constrain.server.routes.responses import Responses

ROUTES: dict[str, type[Route]] = {
    "/v1/chat/completions": ChatCompletions,
    "/v1/completions": Completions,
    "/v1/responses": Responses,
}

__all__ = ["ROUTES", "Route"]
