"""The bodies of the API's calls and answers, besides a request and its record."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, GetPydanticSchema

from activities.providers.contract import Suppression
from onceward.content import Channel
from onceward.fields import Address, Label, Strict
from onceward.record import Record, State
from onceward.request import Request, Source
from workers.gateway.api.problems import Problem

MAX_BATCH = 500


class Notification(Request):
    """One notification. Its identity is its source, `channel` and `key`."""

    source: Source = Field(default_factory=str, description="The API key decides it")


# Described as a notification, but left unread, so that a bad one does not stop its batch.
_Unread = Annotated[
    Any,
    GetPydanticSchema(None, lambda _, describe: describe(Notification.__pydantic_core_schema__)),
]


class Status(BaseModel):
    """Where a notification stands."""

    workflow_id: str
    state: State
    reason: str

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(workflow_id=record.workflow_id, state=record.state, reason=record.reason)


class Batch(Strict):
    notifications: list[_Unread] = Field(min_length=1, max_length=MAX_BATCH)


class BatchResult(BaseModel):
    status: int = Field(description="As for a single notification: 202, 200, 409, 413 or 422")
    workflow_id: str | None = None
    problem: Problem | None = None


class BatchResults(BaseModel):
    refused: int = Field(description="How many of the results have a problem")
    results: list[BatchResult] = Field(description="One for each notification, in their order")


class Abandonment(Strict):
    reason: Label | None = None


class Recipient(Strict):
    address: Address
    channel: Channel | None = Field(
        None, description="Needed unless it is an email address or a phone number"
    )


class Unsubscribe(Recipient):
    topic: Label | None = Field(None, description="Default: all but essential purposes")


class OptOutEntry(BaseModel):
    reason: Suppression
    topic: str | None
    at: datetime
    can_lift: bool = Field(description="Whether this source, and nobody else, has reported it")


class OptOutEntries(BaseModel):
    """All that now stops messages to an address on a channel."""

    entries: list[OptOutEntry]
