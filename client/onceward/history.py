"""Reads back what only a workflow's history holds: its request and the texts of replies."""

import json
from base64 import b64decode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHandle

from onceward.codec import Codec
from onceward.content import TemplateContent, read_content
from onceward.request import Request

FIRST_PAGE = 6


def open_request(payload: Payload, codec: Codec) -> Request:
    return Request.read(codec.open(payload).data or b"null")


async def first_payload(handle: WorkflowHandle[Any, Any]) -> Payload:
    return payload_in(await anext(handle.fetch_history_events(page_size=1)))


async def request_as_started(handle: WorkflowHandle[Any, Any], codec: Codec) -> Request:
    return open_request(await first_payload(handle), codec)


async def request_as_sent(handle: WorkflowHandle[Any, Any], codec: Codec) -> Request:
    """With its template rendered, if it has one and has been admitted."""
    async with aclosing(_events(handle)) as events:
        request = open_request(payload_in(await anext(events)), codec)
        if isinstance(request.content, TemplateContent):
            async for event in events:
                if admitted := admission_in(event):
                    return _as_admitted(request, admitted, codec)
    return request


async def admission(
    handle: WorkflowHandle[Any, Any], *, wait: bool = False
) -> dict[str, Any] | None:
    """What `admit` settled. With `wait`, None means that the run has ended without that."""
    async for event in handle.fetch_history_events(wait_new_event=wait):
        if admitted := admission_in(event):
            return admitted
    return None


async def reply_payloads(handle: WorkflowHandle[Any, Any]) -> list[Payload]:
    return [
        signal.input.payloads[1]
        async for event in handle.fetch_history_events()
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == "evidence"
        and len(signal.input.payloads) == 2
    ]


async def _events(handle: WorkflowHandle[Any, Any]) -> AsyncGenerator[HistoryEvent]:
    """The first page is short, as it nearly always holds both the request and its admission."""
    first = handle.fetch_history_events(page_size=FIRST_PAGE)
    await first.fetch_next_page()
    for event in first.current_page or ():
        yield event
    if token := first.next_page_token:
        async for event in handle.fetch_history_events(next_page_token=token):
            yield event


def payload_in(started: HistoryEvent) -> Payload:
    arguments = started.workflow_execution_started_event_attributes.input.payloads
    return next(iter(arguments), Payload())


def admission_in(event: HistoryEvent) -> dict[str, Any] | None:
    """The result of `admit`, if this event records that it passed."""
    marker = event.marker_recorded_event_attributes
    if marker.marker_name != "core_local_activity" or "result" not in marker.details:
        return None
    result = dict(json.loads(marker.details["result"].payloads[0].data))
    return result if result.get("fact") == "admitted" and not result.get("blocked") else None


def _as_admitted(request: Request, admitted: dict[str, Any], codec: Codec) -> Request:
    if whole := admitted.get("rendered"):
        return open_request(Payload.FromString(b64decode(whole)), codec)
    if sealed := admitted.get("rendered_fields"):
        fields = json.loads(codec.open(Payload.FromString(b64decode(sealed))).data)
        content = read_content(request.channel, fields | (request.content.model_extra or {}))
        return request.model_copy(update={"content": content})
    return request
