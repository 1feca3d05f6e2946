"""One exception type for each way that a request can fail."""


class ConstrainError(Exception):
    """The base of every error that constrain raises on purpose."""


class SchemaError(ConstrainError):
    """A fault at one place in a schema. `pointer` is that place as a JSON Pointer.

    In a grammar, `place` has the line, the column and the rule.
    """

    def __init__(self, reason: str, pointer: str = "", place: str | None = None) -> None:
        super().__init__(reason, pointer)
        self.place = place
        self.reason = reason
        self.pointer = pointer

    def __str__(self) -> str:
        place = f"#{self.pointer}" if self.place is None else self.place
        return f"{self.reason} (at {place})" if place else self.reason


class InvalidSchema(SchemaError):
    """The schema or pattern is malformed."""


class UnsupportedSchema(SchemaError):
    """The schema is well formed, but asks for something that cannot be enforced."""


class UnsatisfiableSchema(SchemaError):
    """No document is valid under the schema."""


class LimitExceeded(ConstrainError):
    """The request is larger than one of the `Limits` allows."""


class UnsupportedTokenizer(ConstrainError):
    """The tokenizer cannot be read, or cannot spell any valid document."""


class TokenLimitTooSmall(ConstrainError):
    """No document is known to fit the token limit. `needed` is a limit that is enough."""

    def __init__(self, limit: int, needed: int) -> None:
        super().__init__(limit, needed)
        self.limit = limit
        self.needed = needed

    def __str__(self) -> str:
        return f"a valid document needs {self.needed} tokens, but the limit is {self.limit}"


class InvalidOutput(ConstrainError):
    """A text failed final validation."""
