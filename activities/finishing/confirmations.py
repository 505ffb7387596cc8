"""Tells the calling service of a notification's new state, with a notification of our own."""

from contextlib import suppress

import structlog

from activities.context import Context
from activities.database.record_reader import RecordReader
from activities.settings.model import CONFIRMATION_PURPOSE, OWN_SOURCE
from onceward import KeyConflict, Record, Request

_CONFIRMED_FIELDS = {
    "workflow_id",
    "channel",
    "purpose",
    "state",
    "code",
    "maybe_sent",
    "batch",
    "customer",
    "duplicate_of",
}
log = structlog.get_logger()


async def confirm(context: Context, record: Record) -> None:
    """Safe to repeat."""
    source, _channel, key = record.workflow_id.split(":", 2)
    settings = context.config.settings.sources.get(source)
    if settings is None or settings.confirm_to is None:
        log.warning("the source no longer takes confirmations")
        return
    sequence = await _changes_so_far(context, record)
    data = record.model_dump(mode="json", include=_CONFIRMED_FIELDS) | {
        "source": source,
        "key": key,
        "provider": record.provider,
        "provider_id": record.provider_id,
        "sequence": sequence,
        "at": record.timeline[-1].at.isoformat(),
    }
    confirmation = Request.read(
        {
            "source": OWN_SOURCE,
            "key": f"{record.reference}/{sequence}-{record.state}",
            "purpose": CONFIRMATION_PURPOSE,
            "channel": "webhook",
            "priority": "bulk" if record.priority == "bulk" else "normal",
            "sender": settings.confirm_sender,
            "to": settings.confirm_to,
            "customer": record.customer,
            "track_for": 0,
            "content": {"type": f"notification.{record.state}", "data": data},
        }
    )
    with suppress(KeyConflict):  # that key's confirmation exists, which is all that is asked
        await context.submit(confirmation)


async def _changes_so_far(context: Context, record: Record) -> int:
    """A resend counts on from the runs before it, as a caller keeps the highest `sequence`."""
    changes = len(record.timeline)
    while resend := record.resend:
        found = await context.database.part(RecordReader).for_reference(resend.of)
        if not found:
            break
        record = found.record
        changes += len(record.timeline)
    return changes
