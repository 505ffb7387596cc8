"""Leads a call to its handler, past the checks that every call must pass."""

from functools import cached_property, partial
from typing import Any

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from onceward.errors import OncewardError
from workers.gateway.api.calls import Call
from workers.gateway.api.notifications import Notifications
from workers.gateway.api.openapi import document
from workers.gateway.api.operations import Operation, operations
from workers.gateway.api.opt_outs import OptOutCalls
from workers.gateway.api.problems import Refusal, refusal_for
from workers.gateway.intake.api_keys import source_of
from workers.gateway.intake.shared import Intake

log = structlog.get_logger()


class Api:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        notifications = Notifications(intake)
        self.stop_waiting = notifications.waiting.stop
        self._operations = operations(notifications, OptOutCalls(intake.context))

    def routes(self) -> list[Route]:
        return [
            Route("/v1/openapi.json", self._describe),
            *(
                # An id may hold slashes.
                Route(
                    one.path.replace("}", ":path}"),
                    partial(self._answer, one),
                    methods=[one.method],
                )
                for one in self._operations
            ),
        ]

    @cached_property
    def _document(self) -> dict[str, Any]:
        return document(self._operations)

    async def _describe(self, _: Request) -> Response:
        return JSONResponse(self._document)

    async def _answer(self, operation: Operation, request: Request) -> Response:
        source = None
        try:
            source = self._source(request)
            self._intake.rates.admit(source)
            with self._intake.room.place() as place:
                return await operation.handler(Call(source, request, place))
        except OncewardError as error:
            refusal = refusal_for(error)
        except Exception as error:
            log.error("could not answer a call", call=operation.name, cause=type(error).__name__)
            refusal = Refusal(500, "the gateway has failed; repeating this is safe")
        status = refusal.problem.status
        log.info("refused a call", call=operation.name, source=source, status=status)
        return refusal.response()

    def _source(self, request: Request) -> str:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        source = source_of(key.strip().encode("latin-1"), self._intake.context.config.settings)
        if source is None or scheme.lower() != "bearer":
            detail = "send a source's api_key as `Authorization: Bearer <api_key>`"
            raise Refusal(401, detail, {"WWW-Authenticate": "Bearer"})
        return source


async def no_such_route(request: Request, error: Exception) -> Response:
    """For a wrong path or method. Under /v1 that too is a problem document."""
    assert isinstance(error, HTTPException)
    if not request.scope["path"].startswith("/v1/"):
        return PlainTextResponse(error.detail, error.status_code, error.headers)
    detail = "there is no such call; /v1/openapi.json lists them"
    return Refusal(error.status_code, detail, dict(error.headers or {})).response()
