"""What a reset has hidden from a run. Its record has it even if Redis has lost it."""

from contextlib import suppress

from activities.context import Context, first_run_id, this_run_id
from activities.database.connection import DatabaseUnavailable
from activities.database.record_changes import RESENT
from activities.database.record_reader import RecordReader, StoredRecord
from onceward.record import State
from workflows.lifecycle.facts import Called


async def before_the_reset(context: Context, reference: str) -> StoredRecord | None:
    """None in a run that was not reset."""
    if this_run_id() != first_run_id(reference):
        with suppress(DatabaseUnavailable):
            return await context.database.part(RecordReader).for_reference(reference)
    return None


def recorded_call(stored: StoredRecord | None, number: int) -> Called | None:
    """The last call from attempt `number` on that may have arrived, as that attempt."""
    for attempt in reversed(stored.record.attempts[number - 1 :] if stored else []):
        if attempt.maybe_sent:
            return Called(attempt=attempt.model_copy(update={"number": number}))
    return None


def was_stopped(stored: StoredRecord | None) -> bool:
    return stored is not None and stored.state in (State.CANCELLED, RESENT)
