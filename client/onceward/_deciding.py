"""Sends an operator's decision, and learns whether it applied."""

import asyncio
import uuid
from typing import Any

from temporalio.service import RPCError

from onceward._call import Call, is_missing
from onceward._reading import read_run, status
from onceward.errors import NoAnswer, Unavailable
from onceward.record import Decision, Signal

_POLL_SECONDS = 0.2


async def decide(call: Call, run_id: str | None, signal: Signal, **details: Any) -> Decision:
    payload = details | {"id": uuid.uuid4().hex}
    stored: bool | None = False
    try:
        async with call.running():
            await call.connect()
            stored = None
            # Sent only once: a second approval could permit a second send.
            if stored := await _signal(call, run_id, signal, payload):
                return await _as_judged(call, run_id, payload["id"])
            record = await status(call, run_id)
    except Unavailable as error:
        raise error.of_a_write(stored) from error.__cause__
    except NoAnswer:
        if not stored:
            raise
        raise NoAnswer(f"{call.workflow_id}: the decision is stored but not yet judged") from None
    cause = f"it has closed as {record.interrupted or record.state}"
    return Decision(signal=signal, at=record.timeline[-1].at, cause=cause, **payload)


async def _signal(call: Call, run_id: str | None, signal: Signal, payload: object) -> bool:
    """False if the notification has closed."""
    try:
        await call.handle(run_id).signal(signal, payload)
    except RPCError as error:
        if is_missing(error):
            return False
        raise
    return True


async def _as_judged(call: Call, run_id: str | None, decision_id: str) -> Decision:
    while True:  # an abandon is recorded only once the call in flight has ended
        for decision in (await read_run(call, run_id)).decisions:
            if decision.id == decision_id:
                return decision
        await asyncio.sleep(_POLL_SECONDS)
