"""The table of the API's calls. Both the routes and the OpenAPI document are made from it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel
from starlette.responses import Response

from onceward.record import Record
from workers.gateway.api import models
from workers.gateway.api.calls import Call
from workers.gateway.api.notifications import Notifications
from workers.gateway.api.opt_outs import OptOutCalls
from workers.gateway.api.problems import Problem

Answers = dict[int, tuple[type[BaseModel] | None, str]]

_OF_ANY_CALL: Answers = {
    401: (Problem, "The API key is missing or wrong"),
    429: (Problem, "The source is over its rate"),
    503: (Problem, "Make the same call again later"),
}
_OF_A_BODY: Answers = {
    400: (Problem, "The body is not JSON"),
    408: (Problem, "The body did not arrive in time"),
    413: (Problem, "The body is too large"),
    422: (Problem, "A field is wrong"),
}
_NO_SUCH_ID: Answers = {404: (Problem, "This source has no notification with that id")}
_ENTRIES: Answers = {200: (models.OptOutEntries, "The entries now in force")}


@dataclass(frozen=True)
class Operation:
    name: str
    summary: str
    method: str
    path: str
    handler: Callable[[Call], Awaitable[Response]]
    body: type[BaseModel] | None
    own_answers: Answers
    can_wait: bool = False

    @property
    def answers(self) -> Answers:
        return self.own_answers | (_OF_A_BODY if self.body else {}) | _OF_ANY_CALL


def operations(notifications: Notifications, opt_outs: OptOutCalls) -> list[Operation]:
    return [
        Operation(
            "send",
            "Send a notification",
            "POST",
            "/v1/notifications",
            notifications.send,
            models.Notification,
            {
                202: (models.Status, "It is stored"),
                200: (models.Status, "A repeat of its key, so nothing new is sent"),
                409: (Problem, "The key was used for a different notification"),
            },
            can_wait=True,
        ),
        Operation(
            "sendBatch",
            "Send several notifications",
            "POST",
            "/v1/notifications/batch",
            notifications.send_batch,
            models.Batch,
            {200: (models.BatchResults, "Each is stored, repeated or refused")},
        ),
        Operation(
            "abandon",
            "Stop a notification that has not been sent",
            "POST",
            "/v1/notifications/{workflow_id}/abandon",
            notifications.abandon,
            models.Abandonment,
            {
                200: (models.Status, "No further call will be made"),
                202: (None, "The decision is stored, and no worker has judged it yet"),
                409: (Problem, "It is too late"),
                **_NO_SUCH_ID,
            },
        ),
        Operation(
            "read",
            "Read a notification's record",
            "GET",
            "/v1/notifications/{workflow_id}",
            notifications.read,
            None,
            {200: (Record, "The record"), **_NO_SUCH_ID},
        ),
        Operation(
            "addOptOut",
            "Unsubscribe an address",
            "POST",
            "/v1/opt-outs",
            opt_outs.add,
            models.Unsubscribe,
            _ENTRIES,
        ),
        Operation(
            "checkOptOuts",
            "List what stops messages to an address",
            "POST",
            "/v1/opt-outs/check",
            opt_outs.check,
            models.Recipient,
            _ENTRIES,
        ),
        Operation(
            "liftOptOut",
            "Take back an unsubscribe that this source added",
            "POST",
            "/v1/opt-outs/lift",
            opt_outs.lift,
            models.Unsubscribe,
            {**_ENTRIES, 403: (Problem, "Someone else has reported it")},
        ),
    ]
