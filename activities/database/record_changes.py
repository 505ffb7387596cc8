"""Changes to a record's row that do not come from its workflow."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Connection, Row, select, update

from activities.database.record_table import records, row_of
from onceward.record import COULD_SEND, RESENDABLE, Event, Record

TERMINATED: Literal["terminated"] = "terminated"
"""The state of a row whose run Temporal ended while it could still send."""
RESENT: Literal["resent"] = "resent"
"""The state of a row that was never sent, and whose resend now stands for it."""


def revision_at(moment: datetime) -> int:
    return int(moment.timestamp() * 1e6)


def state_of(record: Record) -> str:
    if record.resent_as and record.state in RESENDABLE:
        return RESENT
    return TERMINATED if record.interrupted and record.state in COULD_SEND else record.state


def locked_rows(connection: Connection, references: Collection[str]) -> Sequence[Row[Any]]:
    query = select(records).where(records.c.reference.in_(list(references)))
    return connection.execute(query.order_by(records.c.workflow_id).with_for_update()).all()


def rewrite(
    connection: Connection,
    row: Row[Any],
    record: Record,
    *,
    events: list[Event],
    revision: int = 0,
) -> None:
    """The columns follow `record`. Its stored copy lists only `events`, to stay small."""
    stored = record.model_copy(update={"events": events})
    values = row_of(
        record, max(revision, row.revision), address_hash=row.address_hash, provider=row.provider
    ) | {"state": state_of(record), "record": stored.model_dump_json(exclude_defaults=True)}
    connection.execute(update(records).where(records.c.reference == row.reference).values(values))
