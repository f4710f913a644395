"""The JSON that the server reads and writes. The OpenAPI page is made from these models."""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

ModelVersion = Annotated[
    str | None,
    Field(
        max_length=512,
        description="For an embedding or chat model: NAME@3 for a fixed version. By default, the "
        "version that is served now, which changes when its alias moves.",
    ),
]
InputType = Annotated[
    Literal["query", "document"] | None,
    Field(description="What the texts are. Needed if the model embeds the two differently."),
]
Asked = TypeVar("Asked", bound=BaseModel)


class PredictRequest(BaseModel, extra="forbid", strict=True):
    inputs: list[Any] = Field(
        description="Each is a text, a list of tokens or messages, or an object by role."
    )
    corpus: str | None = Field(
        default=None,
        max_length=256,
        description="Needed if the model's corpora differ in their transforms or languages.",
    )
    probabilities: bool = Field(default=False, description="Give every class's probability too.")
    model: ModelVersion = None
    input_type: InputType = None


class Predictions(BaseModel):
    version: int | None = Field(description="The version that gave them all; null for a folder.")
    predictions: list[dict[str, Any]] = Field(
        description="For each input, in order: its answer as `corpusmill predict --json` prints "
        "it, or an object that has only `error`."
    )


class Error(BaseModel):
    error: str


class Health(BaseModel):
    """Where there is a token, a request without it gets only `status`."""

    status: Literal["ok", "degraded", "unavailable"]
    model: str | None = None
    version: int | None = None
    runtime: str | None = None
    loading: int | None = Field(default=None, description="The version that is being loaded.")
    problems: list[str] = []


def json_object(body: bytes, example: str) -> dict[str, Any]:
    # pydantic's parser would refuse the whole body for one input with half a surrogate pair.
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(content, dict):
        raise HTTPException(422, f"Send an object such as {example}.")
    return content


def parse_request(body: bytes, form: type[Asked], example: str) -> Asked:
    content, expected = json_object(body, example), f"Send an object such as {example}."
    try:
        return form.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise HTTPException(422, f"`{key}`: {first['msg']}. {expected}") from None


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        """JSON has no NaN and no infinity, so they become null."""
        try:
            return json.dumps(content, allow_nan=False).encode()
        except ValueError:
            return self.render(json.loads(json.dumps(content), parse_constant=lambda _: None))


def error_response(refusal: HTTPException) -> Response:
    return JsonResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)
