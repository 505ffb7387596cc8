"""What an operator asks for, and one notification as it is listed."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from activities.context import first_run_id
from activities.database.record_changes import RESENT, TERMINATED
from activities.database.record_reader import RecordFilter, StoredRecord
from activities.database.record_scope import REFUSED
from onceward import Channel, Priority, State, visibility
from onceward.fields import Label, OneLine, Strict, line
from onceward.record import UNDER_WAY

STATES = (*State, REFUSED, TERMINATED, RESENT)
NEEDS_AN_OPERATOR = (State.PARKED, State.REVIEW)
REPEAT_NOTE = "repeated a key; the first run has the outcome"
_FIELDS = (
    "priority",
    "channel",
    "provider",
    "source",
    "purpose",
    "batch",
    "customer",
    "code",
    "key",
)


class SelectedRun(BaseModel):
    """What a decision on one run rests on. A field is None where it is not known."""

    workflow_id: str
    run_id: str
    state: State | Literal["refused", "terminated", "resent"]
    priority: str | None = None
    channel: str | None = None
    maybe_sent: bool | None = None
    code: str | None = None
    attempt: int | None = None
    """Set only while it waits for an operator."""
    deadline: datetime | None = None


class ListedRun(SelectedRun):
    source: str | None = None
    key: str | None = None
    provider: str | None = None
    purpose: str | None = None
    batch: str | None = None
    customer: str | None = None
    started_at: datetime
    closed_at: datetime | None = None
    note: str | None = None
    fell_back: bool = Field(False, exclude=True)
    tags: list[str] = Field([], exclude=True)
    """From Temporal's index."""

    @classmethod
    def from_record(cls, stored: StoredRecord) -> Self:
        record = stored.record
        notes: dict[str, str] = {
            REFUSED: record.reason,
            TERMINATED: terminated_note(record.state),
            RESENT: f"after it was {record.state}; the later run has the outcome",
            State.DUPLICATE: REPEAT_NOTE,
        }
        may_be_in_a_call = record.state in UNDER_WAY and not record.maybe_sent
        known = {name: getattr(record, name) for name in cls.model_fields.keys() & dict(record)}
        known |= {
            "run_id": first_run_id(record.reference),
            "state": stored.state,
            "provider": stored.provider,
            "maybe_sent": None if may_be_in_a_call else record.maybe_sent,
            "attempt": len(record.attempts) if stored.state in NEEDS_AN_OPERATOR else None,
            "note": notes.get(stored.state),
            "fell_back": record.fallback is not None,
        }
        return cls(**known | parts_of(record.workflow_id))


class Selection(Strict):
    """A notification must fit every field that is given, and any one of a field's values."""

    state: list[str] = []
    priority: list[Priority] = []
    channel: list[Channel] = []
    provider: list[Label] = []
    source: list[Label] = []
    purpose: list[Label] = []
    batch: list[Label] = []
    customer: list[Label] = []
    code: list[Label] = []
    key: list[Label] = []
    provider_id: list[Annotated[str, line(1000), OneLine]] = []
    to_digest: list[str] = []
    """The hashes of one address in Temporal's index."""
    address_hash: list[str] = []
    """The same in the database."""
    since: datetime | None = None
    before: datetime | None = None

    def in_states(self, *states: str) -> Self:
        return self.model_copy(update={"state": list(states)})

    def for_database(self) -> RecordFilter:
        names = (*_FIELDS, "provider_id", "address_hash")
        columns = {name: values for name in names if (values := getattr(self, name))}
        return RecordFilter(
            states=self.state, columns=columns, since=self.since, before=self.before
        )

    def depends_on_request(self) -> bool:
        """If so, it cannot match a run that no worker has read, of which only the id is known."""
        by_id = {"state", "source", "channel", "key", "since", "before"}
        return bool(self.model_dump(exclude_defaults=True).keys() - by_id)

    def tags(self) -> list[list[str]]:
        """A run in Temporal's index must have one tag of each list."""
        wanted = {"id": self.provider_id, "to": self.to_digest}
        return [
            [visibility.tag(name, one) for one in some] for name, some in wanted.items() if some
        ]

    def admits(self, found: ListedRun) -> bool:
        """For a run from Temporal's index."""
        states = {found.state, *([State.REJECTED] if found.state == REFUSED else [])}
        return (
            (not states.isdisjoint(self.state) if self.state else found.state != State.DUPLICATE)
            and all(
                getattr(found, name) in some for name in _FIELDS if (some := getattr(self, name))
            )
            and all(any(tag in found.tags for tag in tags) for tags in self.tags())
            and (self.since is None or self.since <= found.started_at)
            and (self.before is None or found.started_at < self.before)
        )


def parts_of(workflow_id: str) -> dict[str, str]:
    """The id names these even if no worker has read the request, or one has refused it."""
    parts = dict(zip(("source", "channel", "key"), workflow_id.split(":", 2), strict=False))
    if "channel" in parts:  # see `same_channel_fallback_id`
        parts["channel"] = parts["channel"].removesuffix(".fallback")
    return parts


def terminated_note(state: str) -> str:
    return f"while {state}; it may have been sent"
