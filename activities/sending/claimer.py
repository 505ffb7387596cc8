"""Asks Redis for the claim on a call, waiting briefly for a slot or the rate if need be."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from activities.admission.key_use import series
from activities.context import Context, this_run_id, this_workflow_id
from activities.holds import hold_ids
from activities.holds.pause_notes import PauseNotes
from activities.sending.bulkhead import Bulkhead
from activities.sending.consent import Consent, ConsentReader
from activities.sending.loading import Sendable
from activities.sending.options import ProviderOption, pause_among
from activities.sending.staging import stage
from activities.store import claim_script as answers
from activities.store.calls import Claim
from activities.store.claim_script import ClaimAnswer, ClaimRequest
from activities.store.client import milliseconds
from onceward.content import EmailContent
from onceward.record import LeftOut
from workflows.lifecycle import facts
from workflows.lifecycle.steps import CallSpec, FirstCall
from workflows.lifecycle.timing import CLOCK_SKEW

LONGEST_WAIT_SECONDS = 2
_FIRST_CALL_WAIT_SECONDS = 0.5
"""Enough to smooth a burst. Without it, the burst's overflow would take the slower path."""
FIRST_CLAIM_SECONDS = 4
_PING_SECONDS = 2
_LAST_CHANCE = timedelta(seconds=5)
_EVIDENCE_ON_ITS_WAY = facts.Blocked(
    code=facts.HoldCode.EVIDENCE, reason="an event for it has just arrived"
)


@dataclass(frozen=True)
class Granted:
    option: ProviderOption
    at: datetime
    probe: str | None
    left_out: list[LeftOut]


class Claimer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._consent = ConsentReader(context)
        self._pause_notes = PauseNotes(context.temporal)
        self._bulkheads: defaultdict[str, Bulkhead] = defaultdict(Bulkhead)

    async def peek(self, sendable: Sendable) -> facts.CheckResult:
        staged = stage(sendable)
        sendable, consent = staged.sendable, await self._consent.read(staged)
        if consent.voids_permit:
            return facts.PermitVoid()
        answer = await self._ask(sendable, consent, sendable.options, {}, peek=True)
        return _no_call(answer, consent) if isinstance(answer, answers.Refusal) else facts.Clear()

    @asynccontextmanager
    async def claim(
        self, sendable: Sendable
    ) -> AsyncIterator[Granted | Claim | facts.NoCall | None]:
        """Yields the `Claim` that stands if the call was claimed before, and None for a first
        call that must be left to a regular dispatch.

        The granted option's slot is held until the block ends.
        """
        staged = stage(sendable)
        sendable, loop = staged.sendable, asyncio.get_running_loop()
        is_first = isinstance(sendable.spec, FirstCall)
        wait_until = loop.time() + (_FIRST_CALL_WAIT_SECONDS if is_first else LONGEST_WAIT_SECONDS)
        by_provider = {option.provider: option for option in sendable.options}
        entered: list[ProviderOption] = []
        pings: dict[str, bool] = {}
        rate_token_for = None
        try:
            while True:
                consent = await self._consent.read(staged)  # again after each wait
                if consent.voids_permit:
                    yield facts.PermitVoid()
                    return
                # The script picks the option, so a slot is held on each until it has.
                entered += [o for o in sendable.options if o not in entered and self._enter(o)]
                may_wait = loop.time() < wait_until and all(map(self._may_wait, sendable.options))
                answer = await self._ask(
                    sendable,
                    consent,
                    entered,
                    pings,
                    may_wait=may_wait,
                    rate_token_for=rate_token_for,
                )
                if not isinstance(answer, answers.Go | answers.WaitForSlot | answers.WaitForRate):
                    break
                option = by_provider[answer.provider]
                entered = self._leave_all_but(entered, option)
                match answer:
                    case answers.WaitForSlot():
                        size = option.adapter.settings.concurrency
                        await self._bulkheads[option.slot_hold].wait_for_room(size, wait_until)
                    case answers.WaitForRate():
                        rate_token_for = answer.provider
                        await asyncio.sleep(answer.wait / 1000)
                    case answers.Go():
                        at = datetime.fromtimestamp(answer.at / 1000, UTC)
                        yield Granted(
                            consent.applied_to(option), at, answer.probe, consent.left_out
                        )
                        return
            if isinstance(answer, answers.AlreadyClaimed):
                yield Claim.model_validate_json(answer.claim)
            elif isinstance(answer, answers.Declined):
                yield None
            else:
                assert isinstance(answer, answers.Refusal)
                yield _no_call(answer, consent)
        finally:
            self._leave_all_but(entered, None)

    def _enter(self, option: ProviderOption) -> bool:
        return self._bulkheads[option.slot_hold].try_enter(option.adapter.settings.concurrency)

    def _may_wait(self, option: ProviderOption) -> bool:
        return self._bulkheads[option.slot_hold].may_wait(option.adapter.settings.concurrency)

    def _leave_all_but(
        self, entered: list[ProviderOption], kept: ProviderOption | None
    ) -> list[ProviderOption]:
        for option in entered:
            if option is not kept:
                self._bulkheads[option.slot_hold].leave()
        return [option for option in entered if option is kept]

    async def _ask(
        self,
        sendable: Sendable,
        consent: Consent,
        with_slot: list[ProviderOption],
        pings: dict[str, bool],
        *,
        peek: bool = False,
        may_wait: bool = False,
        rate_token_for: str | None = None,
    ) -> ClaimAnswer:
        while True:
            request = self._request(sendable, with_slot, pings)
            request.peek, request.may_wait, request.rate_token_for = peek, may_wait, rate_token_for
            request.suppressed, request.left_out = bool(consent.refusal), consent.left_out or None
            answer = await self._context.store.calls.claim(request)
            if isinstance(answer, answers.Held) and answer.code is facts.HoldCode.PAUSED:
                pauses = {
                    hold_ids.pause_in_words(h): h for h in request.holds if hold_ids.is_pause(h)
                }
                answer.reason += await self._pause_notes.of(pauses[answer.reason])
            if not isinstance(answer, answers.Ping):
                return answer
            option = next(one for one in sendable.options if one.provider == answer.provider)
            pings[answer.provider] = await _seems_up(option, sendable.spec)

    def _request(
        self, sendable: Sendable, with_slot: list[ProviderOption], pings: dict[str, bool]
    ) -> ClaimRequest:
        spec, request, options = sendable.spec, sendable.request, sendable.options
        hashes = sendable.config.address_hashes(request.channel, request.to)
        to_hash = hashes[0]
        if (to := options[0].message.to) != request.to:  # redirected
            to_hash = sendable.config.address_hashes(request.channel, to)[0]
        paused = self._context.paused
        pauses = [hold_ids.pause("source", request.source)]
        pauses += [hold_ids.pause("batch", request.batch)] if request.batch else []
        content = request.content
        has_copies = isinstance(content, EmailContent) and (content.cc or content.bcc)
        return ClaimRequest(
            workflow_id=this_workflow_id(),
            run_id=this_run_id(),
            reference=spec.reference,
            attempt=spec.attempt,
            dispatch=spec.dispatch,
            is_resend=spec.is_resend,
            probe_after=milliseconds(spec.probe_after) if spec.probe_after else None,
            started_at=milliseconds(spec.started_at),
            keep_until=milliseconds(spec.keep_until),
            rank=request.priority.rank,
            primary=to_hash if has_copies else None,
            series=series(request, hashes),
            pause=pause_among(pauses, paused),
            options=[
                option.for_claim(
                    to_hash,
                    paused,
                    busy=option not in with_slot,
                    answers_ping=pings.get(option.provider),
                )
                for option in options
            ],
            holds=pauses + [hold for option in options for hold in _holds_of(option)],
            first_call=_window(spec),
            longest_wait=LONGEST_WAIT_SECONDS * 1000,
        )


def _window(spec: CallSpec) -> answers.Window | None:
    if not isinstance(spec, FirstCall):
        return None
    return answers.Window(
        opens_at=milliseconds(spec.scheduled_at - CLOCK_SKEW),
        closes_at=milliseconds(spec.scheduled_at + timedelta(seconds=FIRST_CLAIM_SECONDS)),
    )


async def _seems_up(option: ProviderOption, spec: CallSpec) -> bool:
    """True too if the provider has no call to test it with, or a resend cannot wait any longer."""
    if spec.deadline - datetime.now(UTC) < _LAST_CHANCE:
        return True
    try:
        async with asyncio.timeout(_PING_SECONDS):
            return await option.adapter.ping() is not False
    except TimeoutError:
        return False


def _holds_of(option: ProviderOption) -> list[str]:
    pause = hold_ids.pause("provider", option.provider)
    return [*option.breakers.values(), option.slot_hold, pause]


def _no_call(answer: answers.Refusal, consent: Consent) -> facts.NoCall:
    match answer:
        case answers.Held():
            return facts.Blocked(code=answer.code, reason=answer.reason, listed=True)
        case answers.HasEvidence():
            events = answer.events
            return facts.EvidenceArrived(events=events) if events else _EVIDENCE_ON_ITS_WAY
        case answers.Cancelled():
            return facts.Withdrawn()
        case answers.Superseded():
            return facts.Superseded(by=answer.by)
        case answers.Suppressed():
            assert consent.refusal
            return consent.refusal
