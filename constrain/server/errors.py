"""The failures that a client is told about."""

from typing import Any

_LONGEST_MESSAGE = 1000  # Room for our own words, but not for a whole request quoted back.


class ApiError(Exception):
    """An HTTP status and an error in OpenAI's form. `param` names the field at fault."""

    def __init__(
        self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {
                "message": str(self)[:_LONGEST_MESSAGE],  # it may quote the request
                "type": "rate_limit_error" if self.status == 429 else kind,
                "param": self.param and self.param[:_LONGEST_MESSAGE],
                "code": self.code,
            }
        }
