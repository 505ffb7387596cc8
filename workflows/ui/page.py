"""A notification's Current Details, in Markdown. It answers four questions, always in one order."""

from datetime import datetime

from onceward.markdown import literal
from onceward.record import Record
from workflows.lifecycle import facts
from workflows.lifecycle.state import RunState
from workflows.lifecycle.timing import in_utc
from workflows.ui.actions import must_i_act
from workflows.ui.holds import YES
from workflows.ui.outlook import what_happens_next
from workflows.ui.past import what_happened

_CORRECT = "Correct the request, the template or the settings. The caller can then send it again."
_IN_USE = "An earlier run has used this key. If this is another message, it needs a new key."
_CLOSED = ["Nothing. It has closed, and takes no signals."]


def page(run: RunState, now: datetime) -> str:
    verdict, actions = must_i_act(run, now)
    past = what_happened(run.record, run.unheeded)
    return _page(verdict, actions, run.record, past, what_happens_next(run, now) or _CLOSED)


def refusal_page(refusal: facts.Invalid, unread: Record) -> str:
    record, problem = refusal.record or unread, literal(f"{refusal.field}: {refusal.problem}")
    is_key_free = refusal.error == "InvalidRequest" and not record.duplicate_of
    actions = [f"It was **refused**, and not sent: {problem}", _CORRECT if is_key_free else _IN_USE]
    return _page(YES, actions, record, what_happened(record, []), _CLOSED)


def _page(
    verdict: str, actions: list[str], record: Record, past: list[str], future: list[str]
) -> str:
    parts = (
        [f"**Must I act? {verdict}.**", *actions],
        ["**What is this message?**", *_message(record)],
        ["**What happened?** (times in UTC)", *past],
        ["**What happens if I do nothing?**", *future],
    )
    return "\n\n".join("\n".join(lines) for lines in parts)


def _message(record: Record) -> list[str]:
    if not record.channel:
        return ["Not known, as no worker could read the request."]
    sender = f" from {literal(record.sender)}" if record.sender else ""
    labels = {
        "Purpose": record.purpose,
        "Template": record.template,
        "Customer": record.customer,
        "Batch": record.batch,
    }
    lines = [
        record.summary and literal(record.summary),
        f"A {record.priority} {record.channel} to {literal(record.to or '?')}{sender}",
        " · ".join(f"{name} {literal(value)}" for name, value in labels.items() if value),
        record.send_at and f"To be sent at {in_utc(record.send_at)}",
        f"Our reference: {literal(record.reference)}" if record.attempts else None,
        # A refused request may not be readable at all.
        record.deadline and "To read it: `onceward show ID` (the workflow id)",
    ]
    return [line for line in lines if line]
