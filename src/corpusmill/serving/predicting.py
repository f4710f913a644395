"""From a request's bytes to its answer: what every endpoint does, and `POST /predict`."""

import asyncio
import time
from abc import ABC, abstractmethod
from typing import Any, Generic

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from corpusmill.objectives.common.base import Answer
from corpusmill.serving.access import Token, require_token
from corpusmill.serving.batching import Batcher, Failure, Job, Result
from corpusmill.serving.failures import log_without_message
from corpusmill.serving.limits import Limits
from corpusmill.serving.messages import (
    Asked,
    JsonResponse,
    PredictRequest,
    error_response,
    parse_request,
)
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.versions import Versions
from corpusmill.utils.errors import InputError

CLIENT_LEFT = 499
"""nginx's status for it. It is counted, and never sent."""


class Endpoint(ABC, Generic[Asked]):
    """The token, the limits, the queue and the metrics. A subclass has the form of the JSON."""

    def __init__(
        self,
        versions: Versions,
        batcher: Batcher,
        limits: Limits,
        metrics: Metrics,
        token: Token | None,
    ) -> None:
        self._versions = versions
        self._batcher = batcher
        self._limits = limits
        self._metrics = metrics
        self._token = token

    @abstractmethod
    def _parse(self, body: bytes) -> tuple[Asked, list[Any]]:
        """The request, and its inputs."""

    @abstractmethod
    async def _job(self, asked: Asked, inputs: list[Any]) -> Job: ...

    @abstractmethod
    def _respond(self, asked: Asked, job: Job) -> Response: ...

    @abstractmethod
    def _refuse(self, refusal: HTTPException) -> Response: ...

    async def handle(self, request: Request) -> Response:
        began = time.perf_counter()
        response: Response
        try:
            require_token(self._token, request)
            asked, job = await self._accept(await self._read_body(request))
            await self._wait(job, request)
            response = self._respond(asked, job)
        except HTTPException as refusal:
            response = self._refuse(refusal)
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        except Exception as error:  # uvicorn would log its message.
            log_without_message("A request failed", error)
            response = self._refuse(HTTPException(500, "The server failed on this request."))
        self._record(response, began)
        return response

    def _record(self, response: Response, began: float) -> None:
        self._metrics.requests.labels(response.status_code).inc()
        if response.status_code == 200:
            self._metrics.request_seconds.observe(time.perf_counter() - began)

    async def _read_body(self, request: Request) -> bytes:
        announced = int(request.headers.get("content-length", 0))
        self._check_size(announced)
        self._check_room(1, announced)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    async def _accept(self, body: bytes) -> tuple[Asked, Job]:
        asked, inputs = self._parse(body)
        if len(inputs) > self._limits.inputs:
            raise HTTPException(413, f"Send at most {self._limits.inputs} inputs in a request.")
        self._check_room(len(inputs), len(body))
        try:
            job = await self._job(asked, inputs)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        self._check_room(len(inputs), len(body))  # It may have waited for a version to load.
        return asked, job

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(413, f"Send at most {self._limits.body_bytes} bytes in a request.")

    def _check_room(self, inputs: int, size: int) -> None:
        if not self._batcher.has_room(inputs, size):
            raise HTTPException(429, "The queue is full. Try again.", {"Retry-After": "1"})

    async def _wait(self, job: Job, request: Request) -> None:
        async def drop_when_the_client_leaves() -> None:
            await request.receive()  # The body is read, so the next message is the disconnect.
            self._batcher.drop(job)

        self._batcher.submit(job)
        watcher = asyncio.create_task(drop_when_the_client_leaves())
        try:
            await job.ready
            if watcher.done():
                raise ClientDisconnect
        except asyncio.CancelledError:  # The server has stopped waiting for its requests.
            self._batcher.drop(job)
            raise
        finally:
            watcher.cancel()

    def _counted(self, result: Result) -> Answer:
        """Count a result in the metrics, and return it as the client gets it."""
        if isinstance(result, Failure):
            self._metrics.inputs["bad" if result.is_bad_input else "failed"].inc()
            return {"error": result.message}
        self._metrics.inputs["answered"].inc()
        if result.get("truncated"):
            self._metrics.truncated.inc()
        if result.get("abstain"):
            self._metrics.abstained.inc()
        if "error" in result:  # It is a key of the client's, which would look like a failure.
            result["input_error"] = result.pop("error")
        return result


class PredictEndpoint(Endpoint[PredictRequest]):
    def _parse(self, body: bytes) -> tuple[PredictRequest, list[Any]]:
        asked = parse_request(body, PredictRequest, '{"inputs": ["a text"]}')
        return asked, asked.inputs

    async def _job(self, asked: PredictRequest, inputs: list[Any]) -> Job:
        model = await self._versions.model_for(asked.model)
        options = model.options(asked.corpus, asked.probabilities, asked.input_type)
        return Job(model, options, inputs)

    def _respond(self, asked: PredictRequest, job: Job) -> Response:
        results = job.in_order()
        content = {"version": job.model.version, "predictions": list(map(self._counted, results))}
        failures = [result for result in results if isinstance(result, Failure)]
        if not failures or len(failures) < len(results):
            return JsonResponse(content)
        status = 422 if all(failure.is_bad_input for failure in failures) else 500
        return JsonResponse({"error": failures[0].message, **content}, status)

    def _refuse(self, refusal: HTTPException) -> Response:
        return error_response(refusal)
