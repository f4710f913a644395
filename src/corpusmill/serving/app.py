"""The web app: its routes, and their OpenAPI page."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi
from fastapi_offline import FastAPIOffline
from prometheus_client.exposition import choose_encoder
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from corpusmill.serving.access import Token, has_token, require_token
from corpusmill.serving.batching import Batcher
from corpusmill.serving.chat import ChatEndpoint
from corpusmill.serving.chat_request import ChatRequest
from corpusmill.serving.embeddings import Embeddings, EmbeddingsEndpoint, EmbeddingsRequest
from corpusmill.serving.limits import Limits
from corpusmill.serving.messages import (
    Error,
    Health,
    JsonResponse,
    Predictions,
    PredictRequest,
    error_response,
)
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.openai_errors import openai_error_response
from corpusmill.serving.predicting import Endpoint, PredictEndpoint
from corpusmill.serving.source import Source
from corpusmill.serving.versions import Versions

_PREDICT, _EMBEDDINGS = "/predict", "/v1/embeddings"
_CHAT, _MODELS = "/v1/chat/completions", "/v1/models"


def create_app(
    source: Source,
    versions: Versions,
    batcher: Batcher,
    limits: Limits,
    metrics: Metrics,
    token: Token | None,
) -> ASGIApp:
    endpoints: dict[str, Endpoint[Any]] = {
        _PREDICT: PredictEndpoint(versions, batcher, limits, metrics, token),
        _EMBEDDINGS: EmbeddingsEndpoint(versions, batcher, limits, metrics, token),
        _CHAT: ChatEndpoint(versions, batcher, limits, metrics, token),
    }
    app = FastAPIOffline(
        redoc_url=None,
        title="corpusmill",
        # FastAPI would report to any OpenTelemetry provider that a library has set up.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.add_api_route(
        _PREDICT,
        endpoints[_PREDICT].handle,
        methods=["POST"],
        summary="Answer inputs",
        responses=_predict_responses(limits),
    )
    app.add_api_route(
        _EMBEDDINGS,
        endpoints[_EMBEDDINGS].handle,
        methods=["POST"],
        summary="Embed texts, as OpenAI's API does",
        responses={200: {"model": Embeddings}},
    )
    app.add_api_route(
        _CHAT,
        endpoints[_CHAT].handle,
        methods=["POST"],
        summary="Answer a conversation, as OpenAI's API does",
    )

    @app.get(_MODELS, summary="What `model` can be, as in OpenAI's API")
    async def models(request: Request) -> Response:
        require_token(token, request)
        model = {
            "object": "model",
            "created": versions.current().loaded_at,
            "owned_by": "corpusmill",
        }
        named = [{"id": name, **model} for name in versions.names()]
        return JsonResponse({"object": "list", "data": named})

    @app.get(
        "/health",
        summary="What is served, and what is wrong",
        responses={
            200: {"model": Health, "description": "It answers, even if `degraded`."},
            503: {"model": Health, "description": "Its version was erased."},
        },
    )
    async def health(request: Request) -> Response:
        report = _health_of(source)
        content = report.model_dump(include=None if has_token(token, request) else {"status"})
        return JsonResponse(content, 503 if report.status == "unavailable" else 200)

    @app.get("/metrics", summary="Metrics for Prometheus", response_class=Response)
    async def scrape(request: Request) -> Response:
        require_token(token, request)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics.registry), media_type=content_type)

    @app.get("/", include_in_schema=False)
    async def start_page() -> Response:
        return RedirectResponse("docs")

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, refusal: HTTPException) -> Response:
        if request.url.path.startswith("/v1/"):
            return openai_error_response(refusal)
        return error_response(refusal)

    metrics.add_gauge("queued_inputs", "Inputs that wait.", lambda: batcher.waiting_inputs)
    metrics.add_gauge(
        "model_version", "The served version, or 0.", lambda: _health_of(source).version or 0
    )
    metrics.add_gauge("degraded", "1 while /health has problems.", lambda: bool(source.problems()))
    # FastAPI would make the document once, but its example must suit the version of the moment.
    app.openapi = lambda: _openapi(app, source, token)  # type: ignore[method-assign]
    return _with_shortcut(app, endpoints)


def _with_shortcut(app: FastAPI, endpoints: Mapping[str, Endpoint[Any]]) -> ASGIApp:
    """These need none of FastAPI's middleware, which takes longer than our own handling."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        handler: ASGIApp = app
        if scope.get("method") == "POST" and (endpoint := endpoints.get(scope["path"])):
            handler = await endpoint.handle(Request(scope, receive))
        await handler(scope, receive, send)

    return dispatch


def _health_of(source: Source) -> Health:
    model, problems = source.model, source.problems()
    health = Health(
        status="unavailable", model=source.name, loading=source.loading, problems=problems
    )
    if model:
        health.status = "degraded" if problems else "ok"
        health.version, health.runtime = model.version, model.runtime
    return health


def _predict_responses(limits: Limits) -> dict[int | str, dict[str, Any]]:
    refusals = {
        400: "The body is not JSON.",
        401: "The token is missing or wrong.",
        404: "No such `model` can be served here.",
        408: f"The request took more than {limits.upload_seconds} seconds to arrive.",
        413: f"It has more than {limits.body_bytes:,} bytes or {limits.inputs:,} inputs.",
        422: "The request has the wrong form, or all of its inputs have.",
        429: f"The queue of {limits.queue:,} inputs is full. See `Retry-After`.",
        500: "The model failed, and no input got an answer.",
        503: "The version was erased, or cannot be loaded now.",
    }
    return {
        200: {"model": Predictions, "description": "Some inputs may have an `error`, but not all."},
        **{status: {"model": Error, "description": text} for status, text in refusals.items()},
    }


def _openapi(app: FastAPI, source: Source, token: Token | None) -> dict[str, Any]:
    document = get_openapi(title=app.title, version="1", routes=app.routes)
    paths, model = document["paths"], source.model
    example = model.example_request if model else {}
    paths[_PREDICT]["post"]["requestBody"] = _request_body(PredictRequest, example, document)
    if model and model.gives_vectors:
        options = {key: value for key, value in example.items() if key != "inputs"}
        example = {"input": [example["inputs"][0]["query"]], "input_type": "query", **options}
        paths[_EMBEDDINGS]["post"]["requestBody"] = _request_body(
            EmbeddingsRequest, example, document
        )
    else:
        del paths[_EMBEDDINGS]
    if model and model.chats:
        options = {key: value for key, value in example.items() if key != "inputs"}
        example = {"messages": [{"role": "user", "content": "Hello"}], **options}
        paths[_CHAT]["post"]["requestBody"] = _request_body(ChatRequest, example, document)
    else:
        del paths[_CHAT]
    if not (model and model.name):
        del paths[_MODELS]
    if token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def _request_body(
    form: type[BaseModel], example: dict[str, Any], document: dict[str, Any]
) -> dict[str, Any]:
    """The schemas of the form's parts go into `document`."""
    schema = form.model_json_schema(ref_template="#/components/schemas/{model}")
    document["components"]["schemas"] |= schema.pop("$defs", {})
    body = {"schema": schema, **({"example": example} if example else {})}
    return {"required": True, "content": {"application/json": body}}
