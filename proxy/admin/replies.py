"""The admin API's JSON, in and out. Every error is an RFC 9457 problem document."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from policy.bodies import jsontext
from policy.problems import Problem
from store.connection import StoreUnavailable

M = TypeVar("M", bound=BaseModel)


class Refusal(Exception):
    """Unlike a Problem, it speaks to an operator and gives a model no advice."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        headers: Mapping[str, str] | None = None,
        members: Mapping[str, Any] | None = None,
    ) -> None:
        """`members` are added to the problem document."""
        super().__init__(detail)
        self.status, self.code, self.headers = status, code, headers or {}
        self._members = members or {}

    def document(self) -> dict[str, Any]:
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "detail": str(self),
            "code": self.code,
            **self._members,
        }


def invalid(detail: str) -> Refusal:
    return Refusal(400, "invalid_request", detail)


def store_down() -> Refusal:
    detail = "The store did not answer, and nothing was changed. The request is safe to repeat."
    return Refusal(503, "store_unavailable", detail, {"Retry-After": "1"})


@contextmanager
def may_be_recorded(*, has_many_steps: bool = False) -> Iterator[None]:
    """For a change that is safe to repeat. A step that reached the store may run unanswered."""
    try:
        yield
    except StoreUnavailable as outage:
        if not (outage.unsure or has_many_steps):
            raise
        detail = "The store did not answer, so this may have been recorded. It is safe to repeat."
        headers, members = store_down().headers, {"result": "unknown"}
        raise Refusal(503, "store_unavailable", detail, headers, members) from None


def json_response(
    document: Any, status: int = 200, media_type: str = "application/json"
) -> web.Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    body = jsontext.dumps(document)
    return web.Response(body=body, status=status, content_type=media_type, headers=headers)


async def read_json(request: web.Request, model: type[M]) -> M:
    """The body, whatever its Content-Type says. An empty one has no fields."""
    try:
        fields = jsontext.loads(await request.read() or b"{}")
        if not isinstance(fields, dict):
            raise invalid("The body must be a JSON object.")
        return model.model_validate(fields)
    except jsontext.JsonError as error:
        raise invalid(f"The body {error}.") from None
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'The body'}: "
            + fault["msg"].removeprefix("Value error, ")
            for fault in error.errors()[:5]
        )
        raise invalid("; ".join(faults)) from None


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as raised:
        refusal = raised
    except Problem as problem:
        refusal = Refusal(problem.kind.status, problem.code.value, problem.cause)
    except StoreUnavailable:
        refusal = store_down()
    except web.HTTPError as error:
        code = "too_large" if error.status == 413 else HTTPStatus(error.status).name.lower()
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        refusal = Refusal(error.status, code, error.text or error.reason, allow)
    response = json_response(refusal.document(), refusal.status, "application/problem+json")
    response.headers.update(refusal.headers)
    return response
