"""The page's first answer: whether anyone must act, and what each signal would do."""

import json
from datetime import datetime

from onceward.markdown import literal
from onceward.record import COULD_SEND, RESENDABLE, Record, Signal, State
from workflows.lifecycle import facts, timers
from workflows.lifecycle.decisions import APPLIES_IN, must_name_attempt
from workflows.lifecycle.state import RunState
from workflows.ui.holds import NO, YES, hold_of
from workflows.ui.past import decision_line, unheeded_line
from workflows.ui.words import aside

_RESEND = "It was not sent. If it is still wanted, `onceward resend ID` sends it."
_PARKED = {
    "require_approval": "Read the message, then approve or abandon it.",
    "recipient_cap": "Check that the caller is not looping, then approve or abandon it.",
}
_NOTHING_TO_DO = {
    State.UNKNOWN: "It may have arrived, and Onceward is finding out.",
    State.UNRESOLVED: "It may have arrived. The provider's console can tell.",
    State.UNDELIVERED: "It did not arrive. The provider's report is below.",
    State.REJECTED: _RESEND,
    State.EXPIRED: _RESEND,
    State.CANCELLED: _RESEND,
    State.DUPLICATE: "This run sent nothing. `onceward show ID` tells of the first run.",
}


def must_i_act(run: RunState, now: datetime) -> tuple[str, list[str]]:
    record = run.record
    verdict, advice = _verdict(run)
    lines = [f"State: **{record.state}**{aside(record.reason)}", advice, *_answers(run)]
    if record.state in COULD_SEND or timers.pending(run, now):
        lines += _signals(record, now)
    return verdict, [line for line in lines if line]


def waits_for_a_person(run: RunState) -> bool:
    return _verdict(run)[0].startswith(YES)


def _verdict(run: RunState) -> tuple[str, str]:
    record = run.record
    if record.state is State.HELD:
        hold = hold_of(record.code)
        return hold.must_act, f"The cause is {hold.cause}. {hold.advice}"
    if record.state is State.PARKED:
        return YES, _PARKED.get(record.code, "Correct the cause, then approve it. Or abandon it.")
    if record.state is State.REVIEW:
        return YES, "It may have arrived. Look for it in the provider's console, then decide."
    if record.fallback_error:
        return YES, f"Its fallback was not started: {literal(record.fallback_error)}"
    if record.fallback:
        took_over = f"Its fallback took over: {literal(record.fallback.workflow_id)}."
        if record.state in RESENDABLE:
            return NO, f"{took_over} See how that ended before you use `onceward resend ID`."
        return NO, took_over
    if record.state is State.CANCELLED and record.code == "superseded":
        return NO, "A newer notification has replaced it."
    return NO, _NOTHING_TO_DO.get(record.state, "")


def _answers(run: RunState) -> list[str]:
    """What became of the latest signal, unless it applied. The UI says only that it was stored."""
    record, flight = run.record, run.sending.flight
    if waiting := [s for s in flight.deferred if isinstance(s, facts.Decided)] if flight else []:
        return [f"**Waiting:** `{waiting[-1].decision.signal}` applies when the call has ended."]
    # Onceward's own wakes can come late too, and those should alarm nobody.
    latest = [(one.at, unheeded_line(one)) for one in run.unheeded if one.name != "wake"][-1:]
    latest += [(one.at, "" if one.applied else decision_line(one)) for one in record.decisions[-1:]]
    _, answer = max(latest, default=(None, ""))
    return [f"**Last signal:** {answer}"] if answer else []


def _signals(record: Record, now: datetime) -> list[str]:
    signals = [signal for signal in Signal if record.state in APPLIES_IN[signal]]
    if not signals:
        return []
    data = json.dumps({"by": "your name", "reason": "why"})
    return [
        *(f"`{signal}` {_effect(signal, record, now)}." for signal in signals),
        f"Send a signal from More Actions, with the data `{data}`",
    ]


def _effect(signal: Signal, record: Record, now: datetime) -> str:
    if signal is Signal.MARK_SENT:
        return "records that it arrived, and sends nothing"
    if signal is Signal.ABANDON:
        return f"stops it, as {State.UNRESOLVED if record.maybe_sent else State.CANCELLED}"
    effect = "sends it at its time" if record.send_at and record.send_at > now else "sends it now"
    if record.maybe_sent:
        effect = "sends it **again**, so they may get it twice"
    if sum(one.maybe_sent for one in record.attempts) > 1:
        effect = "sends **yet another copy**"
    if must_name_attempt(record):
        return f'{effect}, but only with `"attempt": {len(record.attempts)}` in the data'
    return effect
