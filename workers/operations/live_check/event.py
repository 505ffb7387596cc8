"""Waits for the provider's webhook about the message to pass through a gateway."""

import asyncio
from contextlib import suppress

import httpx

from activities.context import Context
from activities.providers.shared.proxies import proxy_for
from onceward import Record
from onceward.record import EventKind
from workers.operations.live_check.result import Step
from workers.operations.unmatched import newest_unmatched

_POLL_SECONDS = 0.3
_PROBE_SECONDS = 3


async def await_event(context: Context, provider: str, record: Record, until: float) -> Step:
    adapter = context.config.adapters[provider]
    if not getattr(adapter.settings, adapter.verifies_with, True):
        setting = f"providers.{provider}.{adapter.verifies_with}"
        return Step.failed(f"{setting} is not set, so the gateway refuses every event")
    with suppress(TimeoutError):
        async with asyncio.timeout_at(until):
            while True:
                if step := await _arrived(context, record):
                    return step
                await asyncio.sleep(_POLL_SECONDS)
    return await _arrived(context, record) or Step.failed(
        f"none arrived in time. {await _likely_cause(context, provider, record)}"
    )


async def _arrived(context: Context, record: Record) -> Step | None:
    events = await context.store.events.events_of(record.reference)
    # An event that a lookup found says nothing of the webhook.
    if not (posted := [one for one in events if one.via == "webhook"]):
        return None
    said = f"the gateway verified and matched: {', '.join(one.name for one in posted)}"
    if failure := next((one for one in posted if one.kind is EventKind.UNDELIVERED), None):
        said += f". The message itself was not delivered. {failure.detail}"
    return Step("worked", said.strip())


async def _likely_cause(context: Context, provider: str, record: Record) -> str:
    adapter = context.config.adapters[provider]
    if not (url := adapter.webhook_url):
        return "Set gateway.public_url, and run a gateway that the provider can reach there"
    if problem := await _gateway_problem(url):
        return f"From here, {url} {problem}. Run `onceward gateway` behind that address"
    unmatched = await newest_unmatched(context.store, context.config.codec, 100)
    if any(one.provider == provider and one.at >= record.started_at for one in unmatched):
        return "The gateway got events that fit no notification: see `onceward unmatched`"
    return (
        f"Check that the provider posts to {url}, or give a longer --wait."
        f' If the gateway logs "refused a webhook", check {adapter.verifies_with}'
    )


async def _gateway_problem(url: str) -> str | None:
    """A gateway answers a GET at a webhook's address with 405."""
    with suppress(httpx.HTTPError, TimeoutError):
        transport = httpx.AsyncHTTPTransport(proxy=proxy_for(httpx.URL(url)))
        async with asyncio.timeout(_PROBE_SECONDS), httpx.AsyncClient(transport=transport) as http:
            status = (await http.get(url)).status_code
        return None if status == httpx.codes.METHOD_NOT_ALLOWED else f"answers {status}"
    return "cannot be reached"
