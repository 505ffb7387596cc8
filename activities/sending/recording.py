"""Records a provider's answer: in Redis for the other workers, and as a fact for the workflow."""

import re
from contextlib import suppress
from typing import Any

import structlog

from activities import metrics
from activities.context import Context, this_workflow_id
from activities.events.intake import store_findings
from activities.lookups.controls import new_control
from activities.lookups.queue import POLL_RANK, Poll
from activities.privacy.masking import scrub, secrets_in
from activities.providers.contract import TOO_LATE, Adapter, Answer, Scope
from activities.sending.claimer import Granted
from activities.sending.doubt_policy import with_doubt_policy
from activities.sending.loading import Sendable
from activities.sending.options import ProviderOption
from activities.settings.staging import redirection_in
from activities.store.calls import CallOutcome, CallResult, Claim, ScheduledPoll
from activities.store.client import milliseconds
from onceward.record import Attempt, Outcome
from workflows.lifecycle.facts import Blame, Called, NewSuppression

_EVENTS_TOLD = 10
log = structlog.get_logger()


async def record(context: Context, sendable: Sendable, granted: Granted, answer: Answer) -> Called:
    spec, option = sendable.spec, granted.option
    private = (option.message.to, option.message.content, [*secrets_in(option.adapter.settings)])
    attempt = Attempt(
        number=spec.attempt,
        provider=option.provider,
        outcome=answer.outcome,
        at=granted.at,
        provider_id=answer.provider_id and str(answer.provider_id)[:200],
        permit=spec.permit,
        maybe_sent=answer.maybe_sent or answer.outcome in (Outcome.ACCEPTED, Outcome.UNKNOWN),
        code=re.sub(r"[^\w.-]+", "_", answer.code)[:60],
        detail=scrub(answer.detail, *private),
        left_out=granted.left_out,
    )
    called = Called(
        attempt=attempt,
        blame=_blame_without_redis(answer),
        is_last_word=_is_last_word(option.adapter, answer),
        # With another provider to go to, it need not keep this one's wait.
        wait=None if sendable.options[1:] else max(answer.wait or 0, answer.backoff or 0) or None,
    )
    if answer.suppress and not redirection_in(granted.left_out):  # or it is about the redirect
        called.suppression = NewSuppression(
            reason=answer.suppress, provider=option.provider, at=granted.at
        )
    called = with_doubt_policy(called, sendable)
    # The provider has answered. No fault of ours may turn that into an unknown.
    with suppress(Exception):
        _observe(attempt, sendable)
    try:
        outcome = _outcome(sendable, granted, answer, called)
        called.blame = await context.store.calls.record_outcome(outcome) or called.blame
        if called.wait and called.blame is Blame.SHARED and answer.outcome is Outcome.RATE_LIMITED:
            called.wait = answer.backoff  # Redis keeps the stated wait
        if attempt.maybe_sent and answer.outcome is not Outcome.ACCEPTED:
            called.events = (await context.store.events.events_of(spec.reference))[:_EVENTS_TOLD]
        if answer.report:
            await store_findings(
                context, sendable.config, option.provider, [answer.report], spec.reference
            )
    except Exception as error:
        log.warning("could not share a call's outcome", cause=type(error).__name__)
    return called


def _is_last_word(adapter: Adapter[Any, Any], answer: Answer) -> bool:
    # An adapter with no such setting has its own way to verify a webhook.
    can_verify = getattr(adapter.settings, adapter.verifies_with, True)
    takes_webhooks = (adapter.capabilities.events or adapter.capabilities.replies) and can_verify
    more_may_come = takes_webhooks or adapter.settings.poll_after or answer.report
    return answer.outcome is Outcome.ACCEPTED and not more_may_come


def _result(answer: Answer) -> CallResult:
    match answer.outcome:
        case Outcome.ACCEPTED:
            return CallResult.ACCEPTED
        case Outcome.REJECTED:
            return CallResult.ANSWERED if answer.recognised else CallResult.UNRECOGNISED_REFUSAL
        case _ if answer.scope is Scope.RECIPIENT and answer.outcome is not Outcome.UNKNOWN:
            return CallResult.ANSWERED
        case _ if answer.code == TOO_LATE:
            return CallResult.NOT_TRIED
        case Outcome.ACCOUNT_FAULT:
            return CallResult.ACCOUNT_FAULT
        case Outcome.RATE_LIMITED:
            return CallResult.RATE_LIMITED
    return CallResult.FAILED


def _blame_without_redis(answer: Answer) -> Blame | None:
    if answer.outcome is Outcome.ACCEPTED:
        return None
    if _result(answer) is not CallResult.ANSWERED:
        return Blame.UNCLEAR
    return Blame.CULPRIT if answer.outcome is Outcome.REJECTED else Blame.RECIPIENT


def _hold_at_fault(option: ProviderOption, answer: Answer) -> str | None:
    result = _result(answer)
    if result in (CallResult.ACCEPTED, CallResult.ANSWERED, CallResult.NOT_TRIED):
        return None
    if answer.scope is Scope.ROUTE and result is not CallResult.FAILED:
        return option.breakers[Scope.ROUTE]
    is_refusal = result is CallResult.UNRECOGNISED_REFUSAL
    if is_refusal and option.adapter.capabilities.routes_fail_alone:
        return option.failure_hold
    if is_refusal or (answer.scope is Scope.SENDER and result is not CallResult.FAILED):
        return option.breakers[Scope.SENDER]
    return option.failure_hold


def _outcome(sendable: Sendable, granted: Granted, answer: Answer, called: Called) -> CallOutcome:
    spec, option, attempt = sendable.spec, granted.option, called.attempt
    accepted = answer.outcome is Outcome.ACCEPTED
    shares_wait = answer.outcome in (Outcome.RATE_LIMITED, Outcome.RETRYABLE)
    certainly_unsent = not (attempt.maybe_sent or spec.permit)
    retried_for_days = option.adapter.capabilities.retries_until_deadline
    return CallOutcome(
        workflow_id=this_workflow_id(),
        reference=spec.reference,
        attempt=spec.attempt,
        keep_until=milliseconds(spec.keep_until),
        claim=Claim(called=called).dump(),
        provider=option.provider,
        provider_id=attempt.provider_id,
        result=_result(answer),
        began_at=milliseconds(granted.at),
        probe=granted.probe,
        breakers=list(option.breakers.values()),
        hold=_hold_at_fault(option, answer),
        reason=": ".join(filter(None, [option.provider, attempt.code, attempt.detail])),
        wait=int(answer.wait * 1000) if shares_wait and answer.wait is not None else None,
        can_park=not (retried_for_days or answer.outcome is Outcome.RATE_LIMITED),
        leaves_same_text=option.same_text if certainly_unsent else None,
        poll=_poll(option, attempt),
        control=new_control(option.adapter, this_workflow_id(), spec, attempt)
        if accepted
        else None,
    )


def _poll(option: ProviderOption, attempt: Attempt) -> ScheduledPoll | None:
    after = option.adapter.settings.poll_after
    if not (after and attempt.provider_id and attempt.outcome is Outcome.ACCEPTED):
        return None
    reference = option.message.reference
    job = Poll(reference=reference, provider_id=attempt.provider_id, since=attempt.at)
    return ScheduledPoll(job=job.model_dump_json(), rank=POLL_RANK, after=int(after * 1000))


def _observe(attempt: Attempt, sendable: Sendable) -> None:
    metrics.CALLS.labels(attempt.provider, sendable.request.priority, attempt.outcome).inc()
    if attempt.permit:
        metrics.PERMITS.labels(attempt.provider, attempt.permit.rule).inc()
    log.info(
        "called a provider",
        provider=attempt.provider,
        attempt=attempt.number,
        outcome=attempt.outcome.value,
        code=attempt.code,
    )
