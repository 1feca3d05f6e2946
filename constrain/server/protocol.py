"""The body of a chat completions request. A field is honoured, harmless, or refused."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from constrain.errors import InvalidSchema
from constrain.framing.messages import joined_parts, refuse_media
from constrain.schema.source.json_text import without_conflicts
from constrain.server.errors import ApiError

# These say nothing about the reply.
_HARMLESS = frozenset(
    {
        "guided_decoding_backend",
        "metadata",
        "prompt_cache_key",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
    }
)
# Some clients always send these, with the value that asks for nothing.
_IDLE_VALUES = {"logprobs": False, "top_logprobs": 0, "modalities": ["text"]}
_SCHEMA_FIELDS = ("guided_json", "response_format", "structured_outputs", "tools")

_Text = Annotated[str, Field(min_length=1, max_length=1000)]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class _Echoed(_Fields):
    """Clients send replies back as history, with whatever fields they have added."""

    model_config = ConfigDict(extra="ignore")


class CalledFunction(_Echoed):
    name: str
    arguments: dict[str, Any]

    @field_validator("arguments", mode="before")
    @classmethod
    def _parse(cls, arguments: Any) -> Any:
        return _parse_json(arguments or "{}") if isinstance(arguments, str) else arguments


class PastCall(_Echoed):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[PastCall] = []
    tool_call_id: str | None = None
    function_call: None = None
    audio: None = None

    @model_validator(mode="before")
    @classmethod
    def _lose_nothing(cls, fields: Any) -> Any:
        """Unknown fields are ignored, so deal with those that say something."""
        if not isinstance(fields, dict):
            return fields
        refuse_media(fields)
        if fields.get("refusal") and not fields.get("content"):
            return fields | {"content": fields["refusal"]}
        return fields

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        return joined_parts(content)

    @model_validator(mode="after")
    def _check_role(self) -> "Message":
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError(f"a {self.role} message needs content")
        if self.role != "assistant" and self.tool_calls:
            raise ValueError("only an assistant message has tool_calls")
        return self


class Function(_Fields):
    name: _Text
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None  # arguments are enforced either way

    @field_validator("parameters", mode="before")
    @classmethod
    def _read_empty_list(cls, parameters: Any) -> Any:
        """PHP writes an empty object as a list, and a chat template needs a schema."""
        return {"type": "object", "properties": {}} if parameters == [] else parameters


class Tool(_Fields):
    type: Literal["function"]
    function: Function


class JsonSchema(_Fields):
    name: str | None = None
    description: str | None = None
    document: Any = Field(alias="schema")
    strict: bool | None = None  # the schema is enforced either way


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self


class StructuredOutputs(_Fields):
    document: Any = Field(None, alias="json")
    regex: str | None = None
    grammar: str | None = None
    choice: list[str] | None = None
    json_object: bool = False
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False


class StreamOptions(_Fields):
    include_usage: bool = False
    include_obfuscation: bool = False  # padding, which changes no reply


class ChatRequest(_Fields):
    model: str | None = None
    messages: list[Message] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=128)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1)
    stop: list[_Text] = Field([], max_length=16)

    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    min_p: float = Field(0, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(1, ge=0.01, le=100)
    logit_bias: dict[
        Annotated[int, Field(ge=0, strict=False)], Annotated[float, Field(ge=-100, le=100)]
    ] = {}

    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: Any = None
    guided_regex: str | None = None
    guided_grammar: str | None = None
    guided_choice: list[str] | None = None
    tools: list[Tool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    @field_validator("stop", mode="before")
    @classmethod
    def _list_stop(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("tool_choice")
    @classmethod
    def _check_tool_choice(cls, choice: Any) -> Any:
        match choice:
            case "none" | "auto" | "required" | {"type": "function", "function": {"name": str()}}:
                return choice
        raise ValueError('it must be "none", "auto", "required" or a named function')

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The definitions of the tools that the model may call."""
        tools = [] if self.tool_choice == "none" else self.tools
        return [tool.model_dump(exclude_unset=True) for tool in tools]


@dataclass(eq=False)
class _RepeatedKey(ValueError):
    """An object that gives one key two values, of which a parser would keep only the last."""

    reason: str
    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'.'.join(self.path):.200}: {self.reason}" if self.path else self.reason


def _parse_json(text: str | bytes) -> Any:
    """Raises ValueError for anything but standard JSON that has one meaning."""
    is_ambiguous = False

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _RepeatedKey:
        nonlocal is_ambiguous
        try:
            return without_conflicts(pairs)
        except InvalidSchema as error:
            # The parser does not say where it is, so the fault stands in for the object.
            is_ambiguous = True
            return _RepeatedKey(error.reason)

    try:
        value = json.loads(text, parse_constant=refuse, object_pairs_hook=members)
        if is_ambiguous and (fault := _find_repeated_key(value)):
            raise fault
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _find_repeated_key(value: Any) -> _RepeatedKey | None:
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if fault := _find_repeated_key(member):
                return _RepeatedKey(fault.reason, (str(key), *fault.path))
    return value if isinstance(value, _RepeatedKey) else None


def parse_request(body: bytes) -> ChatRequest:
    try:
        fields = _parse_json(body)
    except _RepeatedKey as error:
        field = error.path[0] if error.path else None
        code = "invalid_constraint" if field in _SCHEMA_FIELDS else None
        raise ApiError(str(error), param=field, code=code) from error
    except ValueError as error:
        raise ApiError(f"the body is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise ApiError("the body must be a JSON object")
    meant = {
        name: value
        for name, value in fields.items()
        if name not in _HARMLESS and value != _IDLE_VALUES.get(name)
    }
    try:
        return ChatRequest.model_validate(meant)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            message = f"{place} is not supported by this server"
            raise ApiError(message, param=place, code="unsupported_parameter") from error
        reason = first["msg"].removeprefix("Value error, ")
        raise ApiError(f"{place}: {reason}", param=place) from error
