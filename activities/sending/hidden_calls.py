"""What a reset has hidden from a run. Its record has it even if Redis has lost it."""

from contextlib import suppress

from activities.context import Context, first_run_id, this_run_id
from activities.database.connection import DatabaseUnavailable
from activities.database.record_changes import RESENT
from activities.database.record_reader import RecordReader, StoredRecord
from onceward.record import State
from workflows.lifecycle.facts import Called


async def recorded_call(context: Context, reference: str, number: int) -> Called | None:
    """The last call from attempt `number` on that may have arrived, as that attempt."""
    if stored := await _before_the_reset(context, reference):
        for attempt in reversed(stored.record.attempts[number - 1 :]):
            if attempt.maybe_sent:
                return Called(attempt=attempt.model_copy(update={"number": number}))
    return None


async def was_stopped(context: Context, reference: str) -> bool:
    stored = await _before_the_reset(context, reference)
    return stored is not None and stored.state in (State.CANCELLED, RESENT)


async def _before_the_reset(context: Context, reference: str) -> StoredRecord | None:
    if this_run_id() != first_run_id(reference):
        with suppress(DatabaseUnavailable):
            reader = context.database.part(RecordReader)
            return (await reader.by_reference([reference])).get(reference)
    return None
