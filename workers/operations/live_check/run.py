"""The three steps in their order, and what must hold before anything is sent."""

import asyncio

from activities.context import Context
from onceward import Client
from workers.operations.live_check.acceptance import (
    PRIORITY,
    SETTINGS_DIFFER,
    START_A_WORKER,
    new_request,
    send_once,
)
from workers.operations.live_check.event import await_event
from workers.operations.live_check.lookup import look_up
from workers.operations.live_check.result import LiveCheck, Step
from workers.operations.live_check.target import Target
from workers.operations.queues import read_queues

_LOOKS_FOR_A_WORKER = 6
_PAUSES = (0, 3, 6)
"""Seconds before each submission. Workers refuse it until they have taken up a recent edit."""
_UNTRIED = Step.failed("not tried, as acceptance failed")


async def run_live_check(context: Context, target: Target, wait: float) -> LiveCheck:
    """`wait` is the seconds for all three steps together."""
    until = asyncio.get_running_loop().time() + wait
    adapter = context.config.adapters[target.provider]
    can = adapter.capabilities
    check = LiveCheck(target.sender, target.provider, None, _UNTRIED, _UNTRIED, _UNTRIED)
    if not can.events:
        check.event = Step("not offered", f"{adapter.title} reports no events")
    if not can.lookup:
        check.lookup = Step("not offered", f"{adapter.title} has no log to search")
    if obstacle := await _obstacle(context, target):
        check.acceptance = Step.failed(f"nothing was sent: {obstacle}")
        return check

    client = Client(context.temporal, keys=context.config.settings.encryption.revealed())
    record = None
    for pause in _PAUSES:
        if pause and asyncio.get_running_loop().time() + pause >= until:
            break
        await asyncio.sleep(pause)
        request = new_request(target, context.config.settings, wait)
        check.workflow_id = request.workflow_id
        check.acceptance, record = await send_once(client, request, until)
        if check.acceptance is not SETTINGS_DIFFER:
            break
    if record:
        async with asyncio.TaskGroup() as group:
            if can.events:
                event = group.create_task(await_event(context, target.provider, record, until))
            if can.lookup:
                check.lookup = await look_up(context, target, record, until)
        if can.events:
            check.event = event.result()
    return check


async def _obstacle(context: Context, target: Target) -> str | None:
    config = context.config
    if not (config.may_reach(target.channel, target.to) or target.provider in config.redirects):
        return "the address is not in staging.allow, and this provider has no staging.redirect"
    for _ in range(_LOOKS_FOR_A_WORKER):  # a worker that has just started may not be listed yet
        queues = await read_queues(context.temporal, any_unseen=False)
        if any(queue.name == PRIORITY.task_queue and queue.workers for queue in queues):
            return None
        await asyncio.sleep(0.5)
    return f"no worker serves the priority {PRIORITY}. {START_A_WORKER}"
