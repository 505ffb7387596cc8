"""Everything that is known of one notification, from Temporal, the database and Redis."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from activities.context import first_run_id
from activities.database.late_events import LateEvents, with_events
from activities.database.record_reader import RecordReader, StoredRecord
from activities.database.record_scope import REFUSED
from activities.privacy.sealing import unseal
from activities.store.connection import UNAVAILABLE, Store
from onceward import (
    Client,
    InvalidRequest,
    KeyConflict,
    NoAnswer,
    NotFound,
    OncewardError,
    Record,
    Request,
    Unavailable,
)
from onceward.record import Event
from workers.operations.sources import Sources

_FORGOTTEN = "Temporal has forgotten it, and with it the recipient and content"


@dataclass
class NotificationDetails:
    record: Record
    request: Request | None = None
    late_events: list[Event] = field(default_factory=list)
    """Those that the workflow was not told: after its close, or past the cap."""
    notes: list[str] = field(default_factory=list)
    is_in_temporal: bool = False

    def as_json(self) -> dict[str, Any]:
        request = self.request and self.request.model_dump(exclude_defaults=True)
        extras = {"request": request, "late_events": self.late_events, "notes": self.notes}
        return dict(self.record) | extras


async def gather_details(sources: Sources, store: Store, workflow_id: str) -> NotificationDetails:
    details = await gather_record(sources, store, workflow_id)
    if sources.client and details.is_in_temporal:
        await sources.from_temporal(_add_content(details, sources.client))
    details.notes += sources.notes()
    try:
        await _add_late_replies(details.record, store, sources)
    except UNAVAILABLE:
        details.notes.append("Redis is out of reach, so replies after the close are not shown")
    if interrupted := details.record.interrupted:
        details.notes.append(f"the workflow was {interrupted}, which froze this record")
    return details


async def gather_record(
    sources: Sources, store: Store, workflow_id: str, *, timeout: float = 10
) -> NotificationDetails:
    """The record and its late events, without any content. `timeout` is for Temporal's answer."""
    database = sources.database
    stored = await database.part(RecordReader).for_id(workflow_id) if database else None
    details = None
    if sources.client:
        reading = _live_or_stored(sources.client, workflow_id, stored, timeout)
        details = await sources.from_temporal(reading)
    if details is None:
        if stored is None:
            raise NotFound(f"{workflow_id} has no record. {sources.temporal_error}")
        details = _from_database(stored)
    events = await database.part(LateEvents).of(details.record.reference) if database else []
    with suppress(*UNAVAILABLE):
        events += await store.events.events_of(details.record.reference)
    _add_late_events(details, events)
    return details


async def _live_or_stored(
    client: Client, workflow_id: str, stored: StoredRecord | None, timeout: float
) -> NotificationDetails:
    try:
        record = await client.status(workflow_id, timeout=timeout)
    except (InvalidRequest, KeyConflict, NotFound, NoAnswer, Unavailable) as error:
        if stored is None:
            raise
        if isinstance(error, Unavailable):
            return _from_database(stored, f"this is from the database alone. {error}")
        if not isinstance(error, NoAnswer):
            return _from_database(stored, "" if stored.state == REFUSED else _FORGOTTEN)
        details = _from_database(stored, "no worker answered, so this is its last saved record")
        return replace(details, is_in_temporal=True)
    if stored and _is_only_a_repeat(record, of=stored.record):
        try:
            run_id = first_run_id(stored.record.reference)
            record = await client.status(workflow_id, run_id, timeout=timeout)
        except NotFound:
            return _from_database(stored, _FORGOTTEN)
        except NoAnswer, InvalidRequest, KeyConflict:
            return _from_database(stored)
    return NotificationDetails(record, is_in_temporal=True)


async def _add_content(details: NotificationDetails, client: Client) -> None:
    try:
        if details.record.replies:
            details.record.replies = await client.replies(details.record)
        details.request = await client.request(details.record)
    except OncewardError as error:
        details.notes.append(f"recipient and content are hidden: {error}")


def _is_only_a_repeat(record: Record, *, of: Record) -> bool:
    """Also if it ended before its key could be checked, or was reset after it had been resent."""
    if of.duplicate_of or (record.attempts and record.maybe_sent):
        return False
    if record.duplicate_of or of.reference == record.reference:
        return bool(record.duplicate_of)
    was_resent = of.resend and record.started_at < of.started_at
    made_no_call = of.attempts and not record.attempts
    return bool(was_resent or of.maybe_sent or (made_no_call and not record.resend))


def _from_database(stored: StoredRecord, note: str = "") -> NotificationDetails:
    stored.record.run_id = first_run_id(stored.record.reference)
    return NotificationDetails(stored.record, notes=[note] if note else [])


def _add_late_events(details: NotificationDetails, events: list[Event]) -> None:
    told = details.record.events
    known = {(one.provider, one.id) for one in told}
    late = {key: one for one in events if (key := (one.provider, one.id)) not in known}
    details.late_events = sorted(late.values(), key=lambda one: one.received_at)
    details.record = with_events(details.record, details.late_events)
    details.record.events = told


async def _add_late_replies(record: Record, store: Store, sources: Sources) -> None:
    known = {one.id for one in record.replies}
    for note in await store.events.replies_of(record.reference):
        if note.reply and note.sealed and note.reply.id not in known:
            with suppress(OncewardError):
                note.reply.text = unseal(sources.codec, note.sealed)["text"]
            record.replies.append(note.reply)
