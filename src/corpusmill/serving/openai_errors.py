"""Refusals in the form of OpenAI's API."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from corpusmill.serving.messages import JsonResponse

_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class Refusal(HTTPException):
    """A bad request, with the key that is at fault."""

    def __init__(self, param: str, message: str, code: str | None = None) -> None:
        super().__init__(400, message)
        self.param, self.code = param, code


def openai_error(refusal: HTTPException) -> dict[str, dict[str, str | None]]:
    param, code = None, _CODES.get(refusal.status_code)
    if isinstance(refusal, Refusal):
        param, code = refusal.param, refusal.code
    kind = "invalid_request_error" if refusal.status_code < 500 else "server_error"
    return {"error": {"message": refusal.detail, "type": kind, "param": param, "code": code}}


def openai_error_response(refusal: HTTPException) -> Response:
    status = 400 if refusal.status_code == 422 else refusal.status_code
    return JsonResponse(openai_error(refusal), status, refusal.headers)
