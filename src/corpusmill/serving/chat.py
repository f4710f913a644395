"""`POST /v1/chat/completions`, in the form of OpenAI's API."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from corpusmill.objectives.common.base import Answer
from corpusmill.serving.batching import Failure, Job
from corpusmill.serving.chat_job import ChatJob
from corpusmill.serving.chat_request import ChatAsked, parse_chat_request
from corpusmill.serving.messages import JsonResponse
from corpusmill.serving.openai_errors import Refusal, openai_error, openai_error_response
from corpusmill.serving.predicting import CLIENT_LEFT, Endpoint

# The second keeps nginx from collecting the events before it passes them on.
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class ChatEndpoint(Endpoint[ChatAsked]):
    def _parse(self, body: bytes) -> tuple[ChatAsked, list[Any]]:
        if not self._versions.current().chats:
            raise HTTPException(404, "The served model is no chat model. Use /predict.")
        asked = parse_chat_request(body)
        return asked, [asked.conversation]

    async def _job(self, asked: ChatAsked, inputs: list[Any]) -> Job:
        request = asked.request
        model = await self._versions.model_for(request.model)
        options = model.options(request.corpus, False, None)
        return ChatJob(model, options, inputs[0], asked.settings, is_streamed=request.stream)

    def _respond(self, asked: ChatAsked, job: Job) -> Response:
        job = cast(ChatJob, job)
        if not asked.request.stream or isinstance(job.results.get(0), Failure):
            return JsonResponse(_completion(job, self.answer_of(job)))
        options = asked.request.stream_options
        return _EventStream(self, job, with_usage=bool(options and options.include_usage))

    def _refuse(self, refusal: HTTPException) -> Response:
        return openai_error_response(refusal)

    def _record(self, response: Response, began: float) -> None:
        record = super()._record
        if isinstance(response, _EventStream):
            response.on_end = lambda status: record(Response(status_code=status), began)
        else:
            record(response, began)

    def drop(self, job: ChatJob) -> None:
        self._batcher.drop(job)

    def answer_of(self, job: ChatJob) -> Answer:
        """Counts the result, and raises HTTPException if it is a failure."""
        [result] = job.in_order()
        answer = self._counted(result)
        if not isinstance(result, Failure):
            return answer
        if result.is_bad_input:
            code = "context_length_exceeded" if job.is_too_long else None
            raise Refusal("messages", result.message, code)
        raise HTTPException(500, result.message)


class _EventStream(StreamingResponse):
    """Server-sent events. However it ends, the generation ends too."""

    on_end: Callable[[int], None]
    """Gets the status that the request would have had without a stream."""

    def __init__(self, endpoint: ChatEndpoint, job: ChatJob, *, with_usage: bool) -> None:
        super().__init__(self._events(), headers=_STREAM_HEADERS, media_type="text/event-stream")
        self._endpoint, self._job, self._with_usage = endpoint, job, with_usage
        self._head = _head(job, "chat.completion.chunk") | ({"usage": None} if with_usage else {})
        self._outcome = CLIENT_LEFT

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def end_when_the_client_leaves() -> None:
            await receive()  # The body is read, so the next message is the disconnect.
            self._endpoint.drop(self._job)

        watcher = asyncio.create_task(end_when_the_client_leaves())
        try:
            await self.stream_response(send)
        finally:
            watcher.cancel()
            self._endpoint.drop(self._job)
            self.on_end(self._outcome)

    async def _events(self) -> AsyncIterator[str]:
        yield self._chunk({"role": "assistant", "content": ""})
        sent = ""
        async for text in self._job.texts():
            sent += text
            yield self._chunk({"content": text})
        if self._job.is_dropped:
            return
        try:
            answer = self._endpoint.answer_of(self._job)
            if not answer["prediction"].startswith(sent):
                raise HTTPException(500, "The answer changed after it was sent. Do not stream it.")
        except HTTPException as failure:
            self._outcome = failure.status_code
            yield _event(openai_error(failure))
            return
        self._outcome = 200
        if rest := answer["prediction"].removeprefix(sent):
            yield self._chunk({"content": rest})
        for index, call in enumerate(_calls(answer)):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, **_ending(answer))
        if self._with_usage:
            yield _event(self._head | {"choices": [], "usage": _usage(answer)})
        yield "data: [DONE]\n\n"

    def _chunk(self, delta: dict[str, Any], **ending: Any) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None, **ending}
        return _event(self._head | {"choices": [choice]})


def _event(content: dict[str, Any]) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _head(job: Job, kind: str) -> dict[str, Any]:
    name = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": job.model.name}


def _completion(job: Job, answer: Answer) -> dict[str, Any]:
    message = {"role": "assistant", "content": answer["prediction"]}
    if calls := _calls(answer):
        message |= {"content": answer["prediction"] or None, "tool_calls": calls}
    choice = {"index": 0, "message": message, "logprobs": None, **_ending(answer)}
    return _head(job, "chat.completion") | {"choices": [choice], "usage": _usage(answer)}


def _calls(answer: Answer) -> list[dict[str, Any]]:
    calls = []
    for call in answer["tool_calls"]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        function = {"name": call["function"]["name"], "arguments": arguments}
        name = f"call_{secrets.token_hex(12)}"
        calls.append({"id": name, "type": "function", "function": function})
    return calls


def _ending(answer: Answer) -> dict[str, Any]:
    reason = "tool_calls" if answer["tool_calls"] else "stop"
    ending: dict[str, Any] = {"finish_reason": "length" if answer.get("truncated") else reason}
    if answer.get("malformed_call"):
        ending["malformed_call"] = True
    return ending


def _usage(answer: Answer) -> dict[str, int]:
    counts = {key: answer[key] for key in ("prompt_tokens", "completion_tokens")}
    return counts | {"total_tokens": sum(counts.values())}
