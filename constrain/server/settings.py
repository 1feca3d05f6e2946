"""What the operator of a server chooses."""

from dataclasses import dataclass, field
from typing import Literal

from constrain.schema.tables.options import KeyOrder, Whitespace


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/server.md describes each field, as an option of `constrain serve`."""

    model_name: str
    api_key: str | None = field(default=None, repr=False)
    chat_template: str | None = None
    call_format: str | None = None
    reasoning_marker: str | None = None
    default_max_tokens: int = 1024
    batch_size: int = 32
    queue_size: int = 96
    cache_tokens: int = 16_384
    max_body_bytes: int = 2_000_000
    shutdown_seconds: float = 10
    stall_seconds: float = 20
    describe: bool = False
    forced_finish_reason: Literal["length", "stop"] = "length"
    whitespace: Whitespace = "flexible"
    key_order: KeyOrder = "required"
    extra_keys: bool = False
    exact: bool = False
