"""`POST /v1/embeddings`, in the form of OpenAI's API."""

from base64 import b64encode
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from corpusmill.objectives.common.base import Answer
from corpusmill.serving.batching import Failure, Job
from corpusmill.serving.messages import InputType, JsonResponse, ModelVersion, parse_request
from corpusmill.serving.openai_errors import openai_error_response
from corpusmill.serving.predicting import Endpoint

_EXAMPLE = '{"model": "NAME@3", "input": ["a text"]}'


class EmbeddingsRequest(BaseModel, extra="forbid", strict=True):
    input: Any = Field(description="A text, or a list of texts.")
    model: ModelVersion = None
    input_type: InputType = None
    corpus: str | None = Field(default=None, max_length=256, description="As for /predict.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(default=None, description="If given, the model's own.")
    user: str | None = Field(default=None, description="Ignored.")


class Vector(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="Numbers, or little-endian float32 in Base64.")
    truncated: bool


class Embeddings(BaseModel):
    object: Literal["list"]
    data: list[Vector]
    model: str = Field(description="The version that gave them all. Send it as `model` to keep it.")
    runtime: str = Field(description="torch, onnx or onnx-int8.")
    usage: dict[str, int] = Field(description="`prompt_tokens` and `total_tokens`.")


class EmbeddingsEndpoint(Endpoint[EmbeddingsRequest]):
    def _parse(self, body: bytes) -> tuple[EmbeddingsRequest, list[Any]]:
        served = self._versions.current()
        if not served.gives_vectors:
            raise HTTPException(404, "The served model gives no vectors. Use /predict.")
        asked = parse_request(body, EmbeddingsRequest, _EXAMPLE)
        texts = asked.input if isinstance(asked.input, list) else [asked.input]
        if any(isinstance(each, int | list) for each in texts):
            raise HTTPException(
                422,
                "Send `input` as text, not as token ids, which would be another tokenizer's. In "
                "LangChain, set check_embedding_ctx_length=False.",
            )
        if not texts or not all(isinstance(each, str) for each in texts):
            raise HTTPException(422, "`input` must be a text, or a list of one or more texts.")
        if empty := [index for index, text in enumerate(texts) if not text.strip()]:
            raise HTTPException(422, f"`input` has an empty text, at index {empty[0]}.")
        return asked, texts

    async def _job(self, asked: EmbeddingsRequest, inputs: list[Any]) -> Job:
        model = await self._versions.model_for(asked.model)
        if asked.dimensions not in (None, model.dimensions):
            raise HTTPException(
                422,
                f"This model's vectors have {model.dimensions} dimensions, and were scored with "
                "all of them. Leave `dimensions` out.",
            )
        return Job(model, model.options(asked.corpus, False, asked.input_type), inputs)

    def _respond(self, asked: EmbeddingsRequest, job: Job) -> Response:
        results = job.in_order()
        answers = list(map(self._counted, results))
        # OpenAI's answer has no place for the error of one input.
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                status = 422 if result.is_bad_input else 500
                raise HTTPException(status, f"At index {index} of `input`: {result.message}")
        tokens = sum(answer["tokens"] for answer in answers)
        return JsonResponse(
            {
                "object": "list",
                "data": [_vector(*each, asked.encoding_format) for each in enumerate(answers)],
                "model": job.model.name,
                "runtime": answers[0]["runtime"],
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
            }
        )

    def _refuse(self, refusal: HTTPException) -> Response:
        return openai_error_response(refusal)


def _vector(index: int, answer: Answer, encoding: str | None) -> dict[str, Any]:
    vector = answer["prediction"]
    if encoding == "base64":
        vector = b64encode(np.asarray(vector, "<f4").tobytes()).decode()
    truncated = answer.get("truncated", False)
    return {"object": "embedding", "index": index, "embedding": vector, "truncated": truncated}
