"""What one notification costs, and what many open ones cost a worker."""

import asyncio
import os
import time
from collections import Counter
from datetime import UTC, datetime

import psutil
from redis.asyncio import Redis
from temporalio.api.enums.v1 import EventType

from benchmarks.contenders import statements
from onceward import Attachment
from onceward.concurrency import map_concurrently
from workers.cli.output import print_table
from workers.local.demo.night import until_settled
from workers.local.throwaway import throwaway_stack, throwaway_temporal

_BILLED = {
    "WORKFLOW_EXECUTION_STARTED",
    "ACTIVITY_TASK_SCHEDULED",
    "TIMER_STARTED",
    "WORKFLOW_EXECUTION_SIGNALED",
    "UPSERT_WORKFLOW_SEARCH_ATTRIBUTES",
}


def billable_actions(events):
    """The local activities of one workflow task count as one action."""
    kinds = Counter(
        EventType.Name(event.event_type).removeprefix("EVENT_TYPE_") for event in events
    )
    tasks_with_markers = {
        event.marker_recorded_event_attributes.workflow_task_completed_event_id
        for event in events
        if event.marker_recorded_event_attributes.marker_name == "core_local_activity"
    }
    return sum(kinds[kind] for kind in _BILLED) + len(tasks_with_markers)


async def _bytes_in(redis):
    return sum([await redis.memory_usage(key, samples=0) or 0 async for key in redis.scan_iter()])


async def per_notification(count=200):
    rows = []
    for name, track_for, receipts, fault in [
        ("Sent, with no evidence to come", None, False, None),
        ("Sent, delivered, closed", 20, True, None),
        ("Held through an outage, then the same", 20, True, "bad-key"),
    ]:
        async with (
            throwaway_temporal() as temporal,
            throwaway_stack(temporal, {"mail": "sendgrid" if receipts else "smtp"}) as stack,
            stack.process("worker"),
            stack.process("gateway"),
            Redis.from_url(stack.tables["redis"]["url"]) as redis,
        ):
            stack.sandbox.gateway_url = stack.tables["gateway"]["public_url"] if receipts else None
            stack.sandbox.receipt_delay = 5
            if fault:
                stack.sandbox.act_out(fault, seconds=15)
            started = await map_concurrently(
                statements(count, track_for=track_for), stack.client.submit
            )
            handles = [
                stack.client.temporal.get_workflow_handle(one.workflow_id) for one in started
            ]
            await map_concurrently(handles, lambda handle: handle.result())
            histories = await map_concurrently(handles, lambda handle: handle.fetch_history())
            events = sorted((history.events for history in histories), key=len)[count // 2]
            size, in_redis = (
                sum(event.ByteSize() for event in events),
                await _bytes_in(redis) // count,
            )
            rows.append((name, len(events), billable_actions(events), size, in_redis))
    print_table(["Life", "History events", "Actions", "History bytes", "Redis bytes"], rows)


async def open_workflows(count=50_000, kilobytes=0):
    """Scheduled ones, which pass through the worker once and then wait on a timer.

    With `kilobytes`, it measures mails that have an attachment of that size instead.
    """
    if kilobytes:
        return await large_mails(count, kilobytes)
    async with (
        throwaway_temporal(durable=True) as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
        stack.process("worker") as worker,
    ):
        tomorrow = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 86400))
        await map_concurrently(statements(count, send_at=tomorrow), stack.client.submit)
        await _until_all_are(stack, "scheduled", count)
        print(f"{count:,} open workflows: the worker's peak is {worker.peak_mb():.0f} MB")
    return None


async def _until_all_are(stack, state, count):
    while (await stack.client.temporal.count_workflows(f"OncewardState = '{state}'")).count < count:
        await asyncio.sleep(0.5)


async def large_mails(count, kilobytes):
    """A worker's resident memory, from before the first mail until all are sent and still open."""
    file = Attachment.of("statement.pdf", os.urandom(kilobytes * 1000))
    content = {"subject": "Your statement", "text": "It is ready.", "attachments": [file]}
    rows = []
    for name, is_backlog in [("Sent as they come", False), ("All due at once, 2 s a call", True)]:
        async with (
            throwaway_temporal(durable=True) as temporal,
            throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
        ):
            began = time.time() + (10 + count / 10) * is_backlog  # time to submit and admit them
            due = {"send_at": datetime.fromtimestamp(began, UTC).isoformat()} if is_backlog else {}
            requests = statements(count, content=content, **due)
            if is_backlog:
                stack.sandbox.act_out("slow", delay=2)
                await map_concurrently(requests, stack.client.submit, at_once=10)
            async with stack.process("worker") as worker:
                memory = psutil.Process(worker.process.pid).memory_info
                idle = memory().rss / 2**20
                if not is_backlog:
                    await map_concurrently(requests, stack.client.submit, at_once=10)
                await _until_all_are(stack, "accepted", count)
                seconds, after = time.time() - began, memory().rss / 2**20
                assert len(stack.sandbox.received) == count
                figures = (seconds, idle, worker.peak_mb(), after)
                rows.append((name, *map(round, figures), f"{(after - idle) / count:.2f}"))
    print_table(["Mails", "Seconds", "Idle MB", "Peak MB", "After MB", "MB for each"], rows)


async def held(minutes=40):
    """History that a held notification gains while nothing changes."""
    async with (
        throwaway_temporal() as temporal,
        throwaway_stack(temporal, {"mail": "sendgrid"}) as stack,
        stack.process("worker"),
    ):
        stack.sandbox.act_out("unavailable")
        started = await map_concurrently(statements(300, priority="bulk"), stack.client.submit)
        handles = [stack.client.temporal.get_workflow_handle(one.workflow_id) for one in started]

        async def lengths():
            return [(await handle.describe()).history_length for handle in handles]

        while (await stack.client.temporal.count_workflows("OncewardState = 'held'")).count < 300:
            await asyncio.sleep(0.5)
        before = await lengths()
        await asyncio.sleep(minutes * 60)
        added = sorted(after - first for first, after in zip(before, await lengths(), strict=True))
        calls = len(stack.sandbox.calls)
        stack.sandbox.recover()
        await until_settled(stack)
        print(
            f"Held for {minutes} minutes: {added[150]} events added at the median, {added[-1]} at"
            f" most; {calls} calls into the outage; {len(stack.sandbox.received)} of 300 sent after"
        )
