"""The fields of a request. A field is honoured, harmless, or refused."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from constrain.errors import InvalidSchema
from constrain.replies.calls.tools import INPUT, as_function, read_choice
from constrain.replies.chats.messages import joined_parts, refuse_media
from constrain.schema.tables.options import KeyOrder
from constrain.server.errors import ApiError

# These say nothing about the reply.
_HARMLESS = frozenset(
    {
        "client_metadata",
        "guided_decoding_backend",
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "user",
        "verbosity",
    }
)
# Some clients always send these, with the value that asks for nothing.
_IDLE_VALUES = {"modalities": ["text"], "best_of": 1, "suffix": "", "grammar": ""}
MOST_LOGPROBS = 20  # As in OpenAI's API.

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
    arguments: dict[str, Any] | str = {}

    @field_validator("arguments", mode="before")
    @classmethod
    def _check_type(cls, arguments: Any) -> Any:
        if not isinstance(arguments, str | dict):
            raise ValueError("they are JSON text, or an object")
        return arguments


class PastCall(_Echoed):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction

    @model_validator(mode="before")
    @classmethod
    def _read_custom(cls, call: Any) -> Any:
        match call:
            case {"type": "custom", "custom": {"name": name, "input": text}}:
                return {
                    "id": call.get("id"),
                    "function": {"name": name, "arguments": {INPUT: text}},
                }
        return call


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
        if isinstance(fields.get("reasoning"), str) and not fields.get("reasoning_content"):
            fields = fields | {"reasoning_content": fields["reasoning"]}
        if fields.get("refusal") and not fields.get("content"):
            return fields | {"content": fields["refusal"]}
        return fields

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: Any) -> Any:
        return joined_parts(content)

    @model_validator(mode="after")
    def _check_role(self) -> Self:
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


class Custom(_Fields):
    name: _Text
    description: str | None = None
    format: dict[str, Any] | None = None


class Tool(_Fields):
    type: Literal["function", "custom"]
    function: Function | None = None
    custom: Custom | None = None
    cache_control: Any = Field(None, exclude=True)

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.model_fields_set & {"function", "custom"} != {self.type}:
            raise ValueError(f"a tool of the type {self.type} has the field {self.type}")
        return self


class JsonSchema(_Fields):
    name: str | None = None
    description: str | None = None
    document: Any = Field(alias="schema")
    strict: bool | None = None  # the schema is enforced either way


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: JsonSchema | None = None
    document: Any = Field(None, alias="schema")  # as llama.cpp's clients send it
    format: Any = None
    structures: Any = None
    triggers: Any = None

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        given = self.model_fields_set - {"type"}
        if self.type == "structural_tag":
            fits = bool(given) and given <= {"format", "structures", "triggers"}
        else:
            has_schema = given in ({"json_schema"}, {"document"})
            fits = self.type != "text" if has_schema else not given and self.type != "json_schema"
        if not fits:
            raise ValueError(f"the type {self.type} does not go with the fields {sorted(given)}")
        return self


class StructuredOutputs(_Fields):
    document: Any = Field(None, alias="json")
    regex: str | None = None
    grammar: str | None = None
    choice: list[str] | None = None
    structural_tag: str | dict[str, Any] | None = None
    json_object: bool = False
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False


class StreamOptions(_Fields):
    include_usage: bool = False
    include_obfuscation: bool = False  # padding, which changes no reply


class ApiRequest(_Fields):
    """What every route takes."""

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=128)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1)
    stop: list[_Text] = Field([], max_length=16)

    # Where a request leaves one of these out, `sampling.py` takes the model's own default.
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
    # As llama.cpp's server and SGLang's take them.
    json_schema: Any = None
    grammar: str | None = None
    ebnf: str | None = None
    regex: str | None = None
    key_order: KeyOrder | None = None
    all_keys: bool | None = None
    source: str | None = None
    thinking_token_budget: Annotated[int, Field(ge=-1)] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _list_stop(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @property
    def choice_count(self) -> int:
        return self.n

    @property
    def alternatives(self) -> int | None:
        """How many of the likeliest tokens are listed beside each one. None lists no tokens."""
        return None

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        meant = {
            name: value
            for name, value in fields.items()
            if name not in _HARMLESS and value != _IDLE_VALUES.get(name)
        }
        try:
            return cls.model_validate(meant)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                message = f"{place} is not supported by this server"
                raise ApiError(message, param=place, code="unsupported_parameter") from error
            reason = first["msg"].removeprefix("Value error, ")
            raise ApiError(f"{place}: {reason}", param=place) from error


class ChatRequest(ApiRequest):
    messages: list[Message] = Field(min_length=1)
    chat_template_kwargs: dict[str, Any] = {}
    reasoning_effort: _Text | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    tools: list[Tool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    @field_validator("tool_choice")
    @classmethod
    def _check_tool_choice(cls, choice: Any) -> Any:
        try:
            read_choice(choice)
        except InvalidSchema as error:
            raise ValueError(error.reason) from None
        return choice

    @property
    def alternatives(self) -> int | None:
        return self.top_logprobs if self.logprobs or self.top_logprobs else None

    @property
    def offered_tools(self) -> list[dict[str, Any]]:
        """The definitions of the tools that the model is shown."""
        tools = [] if self.tool_choice == "none" else self.tools
        return [tool.model_dump(exclude_unset=True) for tool in tools]

    @property
    def shown_tools(self) -> list[dict[str, Any]]:
        """The same, as chat templates take them."""
        return [
            {"type": "function", "function": as_function(tool)} if "custom" in tool else tool
            for tool in self.offered_tools
        ]


class CompletionRequest(ApiRequest):
    prompt: list[str | list[Annotated[int, Field(ge=0)]]] = Field(min_length=1, max_length=128)
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=MOST_LOGPROBS)

    @field_validator("prompt", mode="before")
    @classmethod
    def _list_prompt(cls, prompt: Any) -> Any:
        is_tokens = isinstance(prompt, list) and bool(prompt) and type(prompt[0]) is int
        return [prompt] if is_tokens or isinstance(prompt, str) else prompt

    @field_validator("logprobs")
    @classmethod
    def _check_echo(cls, count: int, others: Any) -> int:
        if others.data.get("echo"):
            raise ValueError("with echo it would score the prompt, which this server cannot")
        return count

    @property
    def choice_count(self) -> int:
        return self.n * len(self.prompt)

    @property
    def alternatives(self) -> int | None:
        return self.logprobs
