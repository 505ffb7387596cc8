"""Counts records in groups, and finds each group's time to send, in one pass over the table.

Sorting every time would be slow, and SQLite has no percentile function. So times are counted in
narrow bands, and a percentile is the longest time in the band that holds it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Date, Select, case, cast, func, select

from activities.database.connection import Database
from activities.database.record_changes import RESENT
from activities.database.record_scope import IS_REFUSED, REFUSED, RecordScope
from activities.database.record_table import records
from onceward.record import TAKEN, State

GROUPINGS = ("purpose", "source", "provider", "channel", "priority", "day")
_STATES = (*(state.value for state in State), REFUSED)
# Below each limit, a band is a 200th of that limit wide: 5 ms, or at most 2% of its times.
_BAND_LIMITS = [4.0**power for power in range(13)]


@dataclass(frozen=True)
class Group:
    labels: tuple[str | None, ...]
    count: int
    in_state: dict[str, int]
    """Refused requests are under `refused`, and not under `rejected`."""
    median_seconds: float | None
    p95_seconds: float | None


async def count_groups(
    database: Database, scope: RecordScope, by: Sequence[str], *, without_source: str | None = None
) -> list[Group]:
    conditions = [*scope.conditions(), records.c.state != RESENT]
    if without_source:
        conditions.append(records.c.source.is_distinct_from(without_source))

    def query(connection: Connection) -> list[Group]:
        labels = [_label(name, connection.dialect.name) for name in by]
        with _planned_for_few_groups(connection):
            rows = connection.execute(_groups(labels, conditions)).mappings().all()
        return [
            Group(
                labels=tuple(None if row[name] is None else str(row[name]) for name in by),
                count=int(row["count"] or 0),
                in_state={state: int(row[state] or 0) for state in _STATES},
                median_seconds=row["p50"],
                p95_seconds=row["p95"],
            )
            for row in rows
        ]

    return await database.read(query, timeout=None)


@contextmanager
def _planned_for_few_groups(connection: Connection) -> Iterator[None]:
    """PostgreSQL expects as many bands as times, so it would sort every row on disk."""
    if connection.dialect.name != "postgresql":
        yield
        return
    connection.exec_driver_sql(
        "BEGIN; SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL work_mem = '64MB'"
    )
    yield  # after an error, the pool rolls back
    connection.exec_driver_sql("ROLLBACK")


def _label(name: str, dialect: str) -> ColumnElement[Any]:
    if name != "day":
        return records.c[name]
    if dialect == "sqlite":  # it stores UTC, as text
        return func.substr(records.c.started_at, 1, 10).label(name)
    return cast(func.timezone("UTC", records.c.started_at), Date).label(name)


def _groups(labels: list[ColumnElement[Any]], conditions: list[ColumnElement[bool]]) -> Select[Any]:
    seconds = records.c.seconds_to_send
    band = case(
        *((seconds < top, func.round(seconds * (200 / top)) * top) for top in _BAND_LIMITS),
        else_=seconds * 200,
    )
    state = case((IS_REFUSED, REFUSED), else_=records.c.state)
    rows = (
        select(*labels, state.label("state"), band.label("band"), seconds)
        .where(*conditions)
        .subquery()
    )
    by = rows.c.keys()[: len(labels)]

    keys = [rows.c[name] for name in (*by, "state", "band")]
    longest = func.max(rows.c.seconds_to_send).label("longest")
    bands = select(*keys, func.count().label("size"), longest).group_by(*keys).subquery()

    # A late event can take a record out of the sent states, and leave its time behind.
    is_timed = bands.c.state.in_([one.value for one in TAKEN]) & bands.c.band.is_not(None)
    timed = func.sum(case((is_timed, bands.c.size), else_=0))
    group = [bands.c[name] for name in by]
    ranked = select(
        bands,
        is_timed.label("is_timed"),
        timed.over(partition_by=group, order_by=bands.c.longest).label("so_far"),
        timed.over(partition_by=group).label("timed"),
    ).subquery()

    def percentile(percent: int) -> ColumnElement[Any]:
        is_reached = ranked.c.is_timed & (ranked.c.so_far * 100 >= ranked.c.timed * percent)
        return func.min(ranked.c.longest).filter(is_reached).label(f"p{percent}")

    size, group = func.sum(ranked.c.size), [ranked.c[name] for name in by]
    counts = [size.filter(ranked.c.state == one).label(one) for one in _STATES]
    figures = [size.label("count"), *counts, percentile(50), percentile(95)]
    return select(*group, *figures).group_by(*group)
