"""What the Temporal UI shows of a notification, in Markdown."""

import re
from datetime import UTC, datetime

from onceward.record import COULD_SEND, TAKEN, Attempt, Decision, Outcome, Record, Signal, State
from workflows.lifecycle import steps
from workflows.lifecycle.decisions import APPLIES_IN, must_name_attempt
from workflows.lifecycle.doubt import Doubt

_RECENT = 6
_NEXT_IN_DOUBT = {
    "review": "With no evidence, an operator must decide",
    "resend_if_absent": "It is sent again only if a working lookup still lacks it",
    "resend": "With no evidence, it is sent again",
}
_SUMMARIES = {
    steps.Admit: "Check the request, its sender and its key",
    steps.CheckHold: "See whether it is still held",
    steps.Withdraw: "Stop the dispatch if its call has not begun",
    steps.Recover: "Fence the lost dispatch and look for its answer",
    steps.AskLookup: "Ask for a search of the provider's log",
    steps.StartFallback: "Start the fallback",
    steps.Confirm: "Tell the calling service",
    steps.SaveRecord: "Write the record to the database",
    steps.Close: "Look for calls that a reset has hidden",
}


def summary(task: steps.Task, record: Record) -> str:
    if isinstance(task, steps.Admit) and not task.is_retry:
        return "Check the request, and send it if it is due (see first_call in the result)"
    if not isinstance(task, steps.Dispatch):
        return _SUMMARIES[type(task)]
    # Only our own words, as one view of the history renders Markdown and another does not.
    permit = f", permit: {task.permit.rule}" if task.permit else ""
    return f"Send the {record.channel}: attempt {task.attempt}{permit}"


def literal(text: object) -> str:
    """A code span, in which nothing is a link, an image or HTML."""
    return "`" + re.sub(r"\s+", " ", str(text)).replace("`", "'") + "`"


def details(record: Record, doubt: Doubt | None) -> str:
    """The panel is narrow and spaces its paragraphs widely, so what to do comes first."""
    standing = [f"**{record.state}:** {literal(record.reason)}"]
    if record.decisions and not (last := record.decisions[-1]).applied:
        standing.append(f"**The last {last.signal} did not apply:** {literal(last.cause)}")
    if unknown := _not_known(record, doubt):
        standing.append(f"**Not known:** {unknown}")
    if record.fallback_error:
        standing.append(f"**The fallback was not started:** {literal(record.fallback_error)}")
    if record.deadline and record.state in COULD_SEND:
        standing.append(f"**Deadline:** {_time(record.deadline)}")
    signals = [
        f"`{signal}` {_effect(signal, record)}."
        for signal in Signal
        if record.state in APPLIES_IN[signal]
    ]
    paragraphs = (
        standing,
        ["**Signals that apply now**", *(signals or ["None."])],
        ["**Known** (times in UTC)", *_message(record), *_known(record)],
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _time(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _message(record: Record) -> list[str]:
    if not record.channel:
        return []
    return [
        f"{literal(record.purpose)}, a {record.priority} {record.channel}"
        f" to {literal(record.to)} from {literal(record.sender)}",
        f"Our reference: {literal(record.reference)}",
    ]


def _known(record: Record) -> list[str]:
    dated = [
        *((one.at, _attempt(one)) for one in record.attempts),
        *((one.received_at, f"{one.via} said {literal(one.name)}") for one in record.events),
        *((one.at, f"lookup: {one.answer}{_aside(one.detail)}") for one in record.lookups),
        *((one.received_at, "a reply came") for one in record.replies),
        *((one.at, _decision(one)) for one in record.decisions),
    ]
    recent = sorted(dated, key=lambda fact: fact[0])[-_RECENT:]
    lines = [f"{at.astimezone(UTC):%b %d %H:%M:%S} · {what}" for at, what in recent]
    if len(dated) > _RECENT:
        lines.insert(0, f"({len(dated) - _RECENT} earlier: the `status` query has all)")
    return lines or ["No call has ended."]


def _attempt(attempt: Attempt) -> str:
    permit = f", permit: {attempt.permit.rule}" if attempt.permit else ""
    said = f"{attempt.outcome}{_aside(attempt.provider_id or attempt.code)}"
    copies = f", addresses left out: {len(attempt.left_out)}" if attempt.left_out else ""
    return f"attempt {attempt.number} at {literal(attempt.provider)}: {said}{permit}{copies}"


def _decision(decision: Decision) -> str:
    who = f" by {literal(decision.by)}" if decision.by else ""
    verdict = "applied" if decision.applied else "did not apply"
    return f"{decision.signal}{who} {verdict}{_aside(decision.cause or decision.reason)}"


def _aside(text: str | None) -> str:
    return f" ({literal(text)})" if text else ""


def _not_known(record: Record, doubt: Doubt | None) -> str | None:
    if record.state is State.ACCEPTED:
        return "whether it was delivered."
    if record.state in TAKEN or not record.maybe_sent:
        return None
    doubtful = [one for one in record.attempts if one.maybe_sent]
    numbers = ", ".join(str(one.number) for one in doubtful[-_RECENT:]) or "1"
    text = f"whether attempt {numbers} reached the recipient."
    if record.state is State.UNKNOWN and doubt:
        return f"{text} {_NEXT_IN_DOUBT[doubt.rule]} at {_time(doubt.settled_at)}."
    if record.state is State.REVIEW and any(one.outcome is Outcome.UNKNOWN for one in doubtful):
        return f"{text} Look for it in the provider's console before you decide."
    return text


def _effect(signal: Signal, record: Record) -> str:
    if signal is Signal.MARK_SENT:
        return "records it as accepted, on your word, and sends nothing"
    if signal is Signal.ABANDON:
        return f"stops it for good, as {State.UNRESOLVED if record.maybe_sent else State.CANCELLED}"
    effect = "sends it **again**, so they may get it twice" if record.maybe_sent else "sends it"
    if must_name_attempt(record):
        return f'{effect}. It needs the payload `{{"attempt": {len(record.attempts)}}}`'
    return effect
