"""Events that a workflow was not told: it had closed, had reached its cap, or had no need."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import Column, Connection, Table, Text, bindparam, func, select

from activities.database.columns import Moment, Words, metadata
from activities.database.connection import Database
from activities.database.engine import insert_into
from activities.database.erased import erased_among
from activities.database.record_changes import locked_rows, rewrite
from onceward.record import Event, Record
from workflows.lifecycle import evidence
from workflows.lifecycle.plan import LIFECYCLE_VERSION
from workflows.lifecycle.state import RunState

late_events = Table(
    "late_events",
    metadata,
    Column("reference", Text, primary_key=True),
    Column("provider", Text, primary_key=True),
    Column("id", Words, primary_key=True),
    Column("received_at", Moment, nullable=False, index=True),
    # Events with the same meaning say the same about delivery, so one of them is enough to weigh.
    Column("meaning", Words, nullable=False),
    Column("event", Text, nullable=False),
)
_ONE_OF_EACH_MEANING = (
    select(late_events.c.reference, func.min(late_events.c.event))
    .where(late_events.c.reference.in_(bindparam("references")))
    .group_by(late_events.c.reference, late_events.c.meaning)
)


def with_events(record: Record, events: list[Event]) -> Record:
    """A copy, as the lifecycle would have left it had it been told of these too."""
    run = RunState(record.model_copy(deep=True), lambda: 0, lambda _: None)
    run.version = LIFECYCLE_VERSION
    if events:
        evidence.add_events(run.record, events)
        evidence.weigh(run, max(event.received_at for event in events))
    return run.record


def weigh_late_events(connection: Connection, references: Collection[str]) -> None:
    """Bring these records' rows into line with their late events."""
    if not (concerned := _by_reference(connection, references)):
        return
    rows = locked_rows(connection, concerned)
    events = _by_reference(connection, concerned)  # again, now that no other writer can add any
    for row in rows:
        told = Record.model_validate_json(row.record)
        weighed = with_events(told, events[row.reference])
        rewrite(connection, row, weighed, events=told.events)


def _by_reference(connection: Connection, references: Collection[str]) -> dict[str, list[Event]]:
    events = defaultdict(list)
    for reference, event in connection.execute(
        _ONE_OF_EACH_MEANING, {"references": list(references)}
    ):
        events[reference].append(Event.model_validate_json(event))
    return events


class LateEvents:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, reference: str, events: Sequence[Event]) -> None:
        """Safe to repeat."""
        rows = [
            {
                "reference": reference,
                "provider": one.provider,
                "id": one.id,
                "received_at": one.received_at,
                "meaning": f"{one.kind}:{one.about_copy}:{one.attempt}:{one.provider_id}",
                "event": one.model_dump_json(exclude_defaults=True),
            }
            for one in sorted(events, key=lambda one: (one.provider, one.id))
        ]

        def add(connection: Connection) -> None:
            if not erased_among(connection, [reference]):
                insert = insert_into(connection, late_events).on_conflict_do_nothing()
                connection.execute(insert, rows)
                weigh_late_events(connection, [reference])

        await self._database.write(add)

    async def of(self, reference: str) -> list[Event]:
        query = (
            select(late_events.c.event)
            .where(late_events.c.reference == reference)
            .order_by(late_events.c.received_at)
        )
        stored = await self._database.read(lambda connection: connection.scalars(query).all())
        return [Event.model_validate_json(event) for event in stored]
