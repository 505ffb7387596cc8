"""Calls that a reset has hidden from a run. Its record has them even if Redis has lost them."""

from contextlib import suppress

from activities.context import Context, first_run_id, this_run_id
from activities.database.connection import DatabaseUnavailable
from activities.database.record_reader import RecordReader
from workflows.lifecycle.facts import Called


async def recorded_call(context: Context, reference: str, number: int) -> Called | None:
    """The last call from attempt `number` on that may have arrived, as that attempt."""
    if this_run_id() == first_run_id(reference):
        return None
    with suppress(DatabaseUnavailable):
        if stored := (await context.database.part(RecordReader).by_reference([reference])).get(
            reference
        ):
            for attempt in reversed(stored.record.attempts[number - 1 :]):
                if attempt.maybe_sent:
                    return Called(attempt=attempt.model_copy(update={"number": number}))
    return None
