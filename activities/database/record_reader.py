"""Finds records for the operator's commands, the forwarder and the upkeep."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Executable, Row, case, func, or_, select, tuple_

from activities.database.connection import TIMEOUT_SECONDS, Database
from activities.database.record_scope import IS_REFUSED, REFUSED
from activities.database.record_table import records
from activities.database.used_keys import used_keys
from onceward.record import COULD_SEND, Record, State

_PAGE = 200
_SEARCH_SECONDS = 300
_NARROW_COLUMNS = frozenset({"customer", "address_hash", "key", "provider_id"})

_LISTED_STATE = case((IS_REFUSED, REFUSED), else_=records.c.state).label("listed_state")
_ROWS = select(records, _LISTED_STATE)
_NEWEST_FIRST = (records.c.started_at.desc(), records.c.reference.desc())


@dataclass(frozen=True, kw_only=True)
class RecordFilter:
    states: Collection[str] = ()
    """Empty for all but `duplicate`."""
    columns: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each column, the values of which it must have one."""
    since: datetime | None = None
    before: datetime | None = None


@dataclass(frozen=True)
class StoredRecord:
    record: Record
    state: str
    """The record's own, or `refused`, `terminated` or `resent`."""
    provider: str | None


@dataclass(frozen=True)
class Tally:
    count: int
    oldest: datetime


class RecordReader:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def pages(self, wanted: RecordFilter) -> AsyncIterator[list[StoredRecord]]:
        """The newest first."""
        query = first = _ROWS.where(*_conditions(wanted)).order_by(*_NEWEST_FIRST).limit(_PAGE)
        while rows := await self._all(query, _SEARCH_SECONDS):
            yield [_stored(row) for row in rows]
            if len(rows) < _PAGE:
                return
            started_at, reference = rows[-1].started_at, rows[-1].reference
            query = first.where(
                records.c.started_at <= started_at,  # this half can use an index
                tuple_(records.c.started_at, records.c.reference) < (started_at, reference),
            )

    async def tally(self, wanted: RecordFilter) -> dict[str, Tally]:
        """By state, as listed."""
        rows = select(_LISTED_STATE, records.c.started_at).where(*_conditions(wanted)).subquery()
        state = rows.c.listed_state
        query = select(state, func.count(), func.min(rows.c.started_at)).group_by(state)
        counted = await self._database.read(lambda one: one.execute(query).all(), _SEARCH_SECONDS)
        return {name: Tally(count, oldest) for name, count, oldest in counted}

    async def for_id(self, workflow_id: str) -> StoredRecord | None:
        """The run that has the key, or else the latest of its repeats and refusals."""
        sent_nothing = IS_REFUSED | (records.c.state == State.DUPLICATE)
        query = _ROWS.where(records.c.workflow_id == workflow_id)
        owner = select(used_keys.c.reference).where(used_keys.c.workflow_id == workflow_id)
        order = (records.c.reference.not_in(owner), records.c.attempts == 0, sent_nothing)
        rows = await self._all(query.order_by(*order, *_NEWEST_FIRST).limit(1))
        return _stored(rows[0]) if rows else None

    async def by_reference(self, references: Collection[str]) -> dict[str, StoredRecord]:
        rows = await self._all(_ROWS.where(records.c.reference.in_(list(references))))
        return {row.reference: _stored(row) for row in rows}

    async def for_reference(self, reference: str) -> StoredRecord | None:
        return (await self.by_reference([reference])).get(reference)

    async def workflow_id_of(self, reference: str) -> str | None:
        found = await self.for_reference(reference)
        return found.record.workflow_id if found else None

    async def reference_of(self, provider: str, provider_ids: Sequence[str]) -> str | None:
        query = select(records.c.reference, records.c.started_at).where(
            records.c.provider_id.in_(provider_ids), records.c.provider == provider
        )
        rows = await self._all(query)
        return max(rows, key=lambda row: row.started_at).reference if rows else None

    async def has_any_since(self, moment: datetime) -> bool:
        query = select(records.c.reference).where(records.c.started_at > moment).limit(1)
        return bool(await self._all(query))

    async def overdue(self, deadline_before: datetime, most: int) -> list[Record]:
        """Some that are recorded as able to send, though their deadline has passed."""
        query = _ROWS.where(
            records.c.state.in_(sorted(COULD_SEND)),
            func.coalesce(records.c.deadline, records.c.started_at) < deadline_before,
        )
        rows = await self._all(query.order_by(func.random()).limit(most), _SEARCH_SECONDS)
        return [_stored(row).record for row in rows]

    async def _all(self, query: Executable, timeout: float = TIMEOUT_SECONDS) -> Sequence[Row[Any]]:
        return await self._database.read(lambda opened: opened.execute(query).all(), timeout)


def _conditions(wanted: RecordFilter) -> list[ColumnElement[bool]]:
    conditions = [records.c[name].in_(list(values)) for name, values in wanted.columns.items()]
    in_state: ColumnElement[bool] = records.c.state != State.DUPLICATE
    if wanted.states:
        # SQLite would prefer the state's index to a far better one. It has none for `state || ''`.
        is_narrow = not _NARROW_COLUMNS.isdisjoint(wanted.columns)
        in_state = (records.c.state + "" if is_narrow else records.c.state).in_(list(wanted.states))
    if REFUSED in wanted.states:
        in_state = or_(in_state, IS_REFUSED)
    since = [records.c.started_at >= wanted.since] if wanted.since else []
    before = [records.c.started_at < wanted.before] if wanted.before else []
    return [in_state, *conditions, *since, *before]


def _stored(row: Row[Any]) -> StoredRecord:
    return StoredRecord(Record.model_validate_json(row.record), row.listed_state, row.provider)
