"""A request to `/v1/chat/completions`. A key that would have no effect is refused by name."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from corpusmill.inference.chatting import ChatSettings
from corpusmill.serving.messages import ModelVersion, json_object
from corpusmill.serving.openai_errors import Refusal

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hello"}]}'
# Clients send these unasked. With these values, they ask for what happens anyway.
_ONLY_VALUES: dict[str, Any] = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "top_logprobs": 0,
    "response_format": {"type": "text"},
    "modalities": ["text"],
    "store": False,
}
_MOST_STOPS = 16
_LONGEST_STOP = 256


class _Form(BaseModel, extra="forbid", strict=True):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null is a key left out. An answer that is sent back as a message has several."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class _Called(_Form):
    name: str
    arguments: str | dict[str, Any]
    parsed_arguments: Any = Field(default=None, exclude=True)
    """The `openai` package adds this copy of `arguments` to the calls that it returns."""


class _Call(_Form):
    id: str | None = None
    type: Literal["function"] = "function"
    function: _Called
    index: int | None = Field(default=None, exclude=True)


class _Message(_Form):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Any = Field(default=None, description="A text, or a list of parts of type `text`.")
    tool_calls: list[_Call] = []
    tool_call_id: str | None = None
    name: str | None = Field(default=None, description="Only in a tool's result.")
    annotations: list[Any] = Field(default=[], max_length=0)


class _Function(_Form):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool = Field(default=False, description="Only false.")


class _Tool(_Form):
    type: Literal["function"]
    function: _Function


class _StreamOptions(_Form):
    include_usage: bool = False


class ChatRequest(_Form):
    messages: list[_Message] = Field(min_length=1)
    model: ModelVersion = None
    corpus: str | None = Field(default=None, max_length=256, description="As for /predict.")
    tools: list[_Tool] = []
    tool_choice: Any = Field(default="auto", description="auto, none, required, or one tool.")
    parallel_tool_calls: bool = True
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: float = Field(default=1, ge=0, le=1)
    seed: int | None = None
    stop: Any = Field(default=[], description="A text, or a list of texts.")
    stream: bool = False
    stream_options: _StreamOptions | None = None
    user: str | None = Field(default=None, description="Ignored.")


class ChatAsked(BaseModel):
    """A request that has been checked."""

    request: ChatRequest
    conversation: dict[str, Any]
    """As an input of `/predict`."""
    settings: ChatSettings


def parse_chat_request(body: bytes) -> ChatAsked:
    content = json_object(body, _EXAMPLE)
    for key, only in _ONLY_VALUES.items():
        if content.pop(key, None) not in (None, only):
            raise Refusal(key, f"`{key}` is not supported, except as {json.dumps(only)}.")
    try:
        request = ChatRequest.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise Refusal(key, f"`{key}` is not supported. Leave it out.") from None
        raise Refusal(key, f"`{key}`: {first['msg']}.") from None
    if request.stream_options and not request.stream:
        raise Refusal("stream_options", "`stream_options` needs `stream: true`.")
    for index, tool in enumerate(request.tools):
        if tool.function.strict:
            key = f"tools.{index}.function.strict"
            raise Refusal(key, f"`{key}` is not supported: no schema is enforced on arguments.")
    messages = [_turn(each, f"messages.{n}") for n, each in enumerate(request.messages)]
    if messages[-1]["role"] == "assistant":
        problem = "The last of `messages` is the assistant's, and continuing one is not supported."
        raise Refusal("messages", problem)
    settings = _settings(request)
    # The tools go on as they were sent, because the prompt shows their keys in that order.
    tools = content["tools"] if settings.with_calls else []
    conversation = {"messages": messages, "tools": tools}
    return ChatAsked(request=request, conversation=conversation, settings=settings)


def _turn(message: _Message, where: str) -> dict[str, Any]:
    only_for = {"tool_calls": "assistant", "tool_call_id": "tool", "name": "tool"}
    for key, role in only_for.items():
        if getattr(message, key) and message.role != role:
            problem = f"`{where}.{key}` is supported only with the role '{role}'. Leave it out."
            raise Refusal(f"{where}.{key}", problem)
    turn = message.model_dump(include=set(only_for), exclude_defaults=True)
    # It is OpenAI's newer name for `system`, and many templates drop a role that they do not know.
    role = "system" if message.role == "developer" else message.role
    if message.content is None and message.tool_calls:
        return {"role": role, "content": "", **turn}
    return {"role": role, "content": _text(message.content, f"{where}.content"), **turn}


def _text(content: Any, key: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise Refusal(key, f"`{key}` must be a text, or a list of parts of type `text`.")
    texts = []
    for index, part in enumerate(content):
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case _:
                kind = part.get("type") if isinstance(part, dict) else None
                raise Refusal(
                    f"{key}.{index}",
                    f"`{key}.{index}` has the type {kind!r:.40}. Only parts such as "
                    '{"type": "text", "text": "Hello"} are supported.',
                )
    return "".join(texts)


def _settings(request: ChatRequest) -> ChatSettings:
    limits = {request.max_tokens, request.max_completion_tokens} - {None}
    if len(limits) > 1:
        raise Refusal("max_tokens", "`max_tokens` and `max_completion_tokens` differ. Send one.")
    temperature = request.temperature
    if temperature is None:
        temperature = 1 if request.top_p < 1 else 0
    return ChatSettings(
        max_tokens=next(iter(limits), None),
        temperature=temperature,
        top_p=request.top_p,
        seed=request.seed,
        stop=_stops(request.stop),
        with_calls=bool(request.tools) and request.tool_choice != "none",
        must_call=_forced_tools(request),
        single_call=not request.parallel_tool_calls or isinstance(request.tool_choice, dict),
    )


def _stops(given: Any) -> tuple[str, ...]:
    stops = given if isinstance(given, list) else [given]
    are_texts = all(isinstance(each, str) and 0 < len(each) <= _LONGEST_STOP for each in stops)
    if not are_texts or len(stops) > _MOST_STOPS:
        problem = f"at most {_MOST_STOPS} texts, of 1 to {_LONGEST_STOP} characters each"
        raise Refusal("stop", f"`stop` must be a text, or a list of {problem}.")
    return tuple(stops)


def _forced_tools(request: ChatRequest) -> tuple[str, ...]:
    names = tuple(tool.function.name for tool in request.tools)
    match request.tool_choice:
        case "auto" | "none":
            return ()
        case "required" if names:
            return names
        case {"type": "function", "function": {"name": str(name)}} if name in names:
            return (name,)
        case "required" | {"type": "function", "function": {"name": str()}}:
            raise Refusal("tool_choice", "`tool_choice` asks for a tool that is not in `tools`.")
    raise Refusal(
        "tool_choice",
        '`tool_choice` must be "auto", "none", "required", or '
        '{"type": "function", "function": {"name": NAME}}.',
    )
