"""`onceward show`."""

from datetime import datetime
from typing import Any

from onceward import Request
from onceward.record import UNDER_WAY, Attempt, Change, Decision, Event, Record, Resend, State
from workers.cli.options import Config, Json, WorkflowId
from workers.cli.output import plain, print_json, print_table
from workers.cli.running import async_command, new_app
from workers.operations.connect import connect_store
from workers.operations.details import NotificationDetails, gather_details
from workers.operations.sources import open_sources

app = new_app()


@app.command()
@async_command
async def show(workflow_id: WorkflowId, config: Config = None, json: Json = False) -> None:
    """Tell one notification's story. With the encryption key, also its recipient and content."""
    store = connect_store(config)
    try:
        async with open_sources(config) as sources:
            details = await gather_details(sources, store, workflow_id)
    finally:
        await store.close()
    if json:
        print_json(details.as_json())
    else:
        _print_details(details)


def _print_details(details: NotificationDetails) -> None:
    record, request = details.record, details.request
    heading = {
        "id": record.workflow_id,
        "state": plain(record.state) + plain(f": {record.reason}"),
        "to": request.to if request else record.to,
        "sender": record.sender,
        "purpose": record.purpose and f"{record.purpose} ({record.priority})",
        "summary": record.summary,
        "batch": record.batch,
        "customer": record.customer,
        "send at": record.send_at,
        "deadline": record.deadline,
        "no fallback": record.fallback_error,
        "first run": record.duplicate_of and record.duplicate_of.run_id,
        "resend of": record.resend and record.resend.of,
        **(_content(request) if request else {}),
    }
    rows = [(name, value) for name, value in heading.items() if value]
    print_table(None, rows + [("note", note) for note in details.notes])
    print()
    print_table(None, sorted(_timeline(details), key=lambda row: row[0]))


def _content(request: Request) -> dict[str, Any]:
    content = request.content.model_dump(exclude_defaults=True)
    if files := content.get("attachments"):
        content["attachments"] = [file["filename"] for file in files]
    for name in content.keys() & {"attachments", "cc", "bcc"}:
        content[name] = ", ".join(content[name])
    return {name: str(value)[:1000] for name, value in content.items()}


def _timeline(details: NotificationDetails) -> list[tuple[datetime, object, str]]:
    record, fallback = details.record, details.record.fallback
    return [
        (record.started_at, "started", f"reference {record.reference}"),
        *([(record.started_at, "resend", _resend(record.resend))] if record.resend else []),
        *((one.at, f"attempt {one.number}", _attempt(one)) for one in record.attempts),
        *((one.received_at, one.via, _event(one)) for one in record.events + details.late_events),
        *((one.at, "lookup", f"{one.answer} {one.detail}") for one in record.lookups),
        *((one.received_at, "reply", one.text or "(encrypted)") for one in record.replies),
        *((one.at, one.signal.value, _decision(one)) for one in record.decisions),
        *((_changed_at(one, record), one.state, one.reason) for one in record.timeline),
        *([(fallback.at, "fallback", fallback.workflow_id)] if fallback else []),
    ]


def _changed_at(change: Change, record: Record) -> datetime:
    """A quick call's result can seem older than the call, as another clock times it."""
    follows_a_call = record.attempts and change.state not in {*UNDER_WAY, State.PARKED}
    return max(change.at, record.attempts[0].at) if follows_a_call else change.at


def _resend(resend: Resend) -> str:
    return f"by {resend.by}" + (f": {resend.reason}" if resend.reason else "")


def _attempt(attempt: Attempt) -> str:
    said = (attempt.outcome, attempt.provider_id, attempt.code, attempt.detail)
    text = f"{attempt.provider}: {', '.join(filter(None, said))}"
    for copy in attempt.left_out:
        text += f"\nleft out of {copy.field}: {copy.address} ({copy.reason})"
    if permit := attempt.permit:
        return f"{text}\npermit from {permit.by or permit.rule}: {permit.evidence}"
    return text


def _event(event: Event) -> str:
    about = " (about a cc or bcc)" if event.about_copy else ""
    return f"{event.provider}: {event.name}{about} {event.detail}"


def _decision(decision: Decision) -> str:
    verdict = "applied" if decision.applied else f"did not apply, {decision.cause}"
    reason = f" ({decision.reason})" if decision.reason else ""
    return f"by {decision.by or 'an operator'}{reason}: {verdict}"
