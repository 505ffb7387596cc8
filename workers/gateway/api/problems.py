"""Errors as RFC 9457 describes them."""

from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.responses import Response

from onceward.errors import InvalidRequest, KeyConflict, NotFound, OncewardError
from onceward.record import State
from workers.gateway.intake.errors import OverRate, TooLarge, as_try_later

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    """An error. Its `status` says what kind it is, so its `type` is always `about:blank`."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = Field(
        None, description="The first field that is wrong, such as content.cc.0"
    )
    workflow_id: str | None = None
    state: State | None = None


class Refusal(OncewardError):
    def __init__(
        self,
        status: int,
        detail: str,
        headers: dict[str, str] | None = None,
        **members: str | None,
    ) -> None:
        super().__init__(detail)
        self.headers = headers
        standard = {"type": "about:blank", "title": HTTPStatus(status).phrase, "detail": detail}
        self.problem = Problem.model_validate(standard | members | {"status": status})

    def response(self) -> Response:
        body = self.problem.model_dump_json(exclude_none=True)
        return Response(body, self.problem.status, self.headers, MEDIA_TYPE)


def refusal_for(error: OncewardError) -> Refusal:
    match error:
        case Refusal():
            return error
        case InvalidRequest():
            status = 413 if isinstance(error, TooLarge) else 422
            return Refusal(status, str(error), field=error.field)
        case KeyConflict():
            return Refusal(409, str(error), field="key", workflow_id=error.workflow_id)
        case NotFound():
            return Refusal(404, "this source has no notification with that id")
    later = as_try_later(error)
    status = 429 if isinstance(later, OverRate) else 503
    return Refusal(status, str(later), {"Retry-After": str(later.seconds)})
