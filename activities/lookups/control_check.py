"""Tests a provider's log with a control, so that an empty search afterwards can be believed.

The control is the earliest message that the same account accepted after the unknown call ended.
If there is none it is the newest, which shows that the query works but not that the log is current.
"""

import asyncio
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from activities.lookups.controls import Control, account_of
from activities.lookups.provider_log import ProviderLog, Unanswered
from activities.lookups.queue import Search
from activities.providers.contract import ProviderSettings
from onceward.errors import OncewardError
from onceward.record import EventKind
from onceward.rpc import is_not_found

_SIGHTING_SERVES_FOR = timedelta(minutes=5)
_NONE = Unanswered("no accepted message is known with which to test the log", "no_control")
_NONE_LATER = Unanswered("no message has been accepted since, to test the log with", "no_control")
_LACKING = Unanswered("the log also lacks a message that the provider accepted", "no_control")


@dataclass
class _Findings:
    """About one account's log, or one part of it."""

    sightings: deque[tuple[datetime, datetime]] = field(default_factory=lambda: deque(maxlen=32))
    """When a control was sent, and when the log showed it."""
    miss: tuple[datetime, datetime, Unanswered] | None = None
    """Calls that ended after the first time need not test the log again before the second."""

    def reached(self, seen_after: datetime) -> datetime | None:
        seen_after = max(seen_after, datetime.now(UTC) - _SIGHTING_SERVES_FOR)
        return max((sent for sent, seen in self.sightings if seen >= seen_after), default=None)


class LogMemory:
    """What controls have shown under one provider's settings, so that one serves many searches."""

    def __init__(self, settings: ProviderSettings) -> None:
        self.settings = settings
        self.findings = defaultdict[tuple[str, str], _Findings](_Findings)
        # One for each rank, so that an urgent check does not wait for another rank's.
        self.locks = defaultdict[int, asyncio.Lock](asyncio.Lock)


def ended_at(job: Search, settings: ProviderSettings) -> datetime:
    """Jobs of release 0.1.0 do not say."""
    return job.ended_at or max(job.since, job.settled_at - timedelta(seconds=settings.settle))


class ControlCheck:
    def __init__(self, log: ProviderLog, memory: LogMemory, job: Search, from_: str) -> None:
        self._log, self._memory, self._job, self._from = log, memory, job, from_
        self._part = log.adapter.log_part(from_)
        self._ended_at = ended_at(job, log.adapter.settings)

    async def objection(self) -> Unanswered | None:
        """None if an empty search that begins after this call counts."""
        current = account_of(self._log.adapter)
        account = self._job.accounts.get(self._log.provider, current)
        async with self._memory.locks[self._log.rank]:
            later = await self._check(account, later=True)
            if later is not _NONE:
                return later
            if account == current and self._job.needs_later_control:
                return _NONE_LATER
            if (newest := await self._check(account, later=False)) or account == current:
                return newest
            # Today's settings find that account's messages, as after a change of key. So what
            # was sent with them is in the same log.
            later = await self._check(current, later=True)
        if later is _NONE:
            return _NONE_LATER if self._job.needs_later_control else None
        return later

    def shortfall(self) -> timedelta:
        """How much older than the unknown call the controls are that the log has shown."""
        accounts = {self._job.accounts.get(self._log.provider), account_of(self._log.adapter)}
        findings = (self._memory.findings[one, self._part] for one in accounts if one)
        reached = filter(None, (one.reached(self._ended_at) for one in findings))
        return max(self._ended_at - max(reached, default=self._ended_at), timedelta())

    async def _check(self, account: str, *, later: bool) -> Unanswered | None:
        findings, now = self._memory.findings[account, self._part], datetime.now(UTC)
        if (reached := findings.reached(self._ended_at)) and reached > self._ended_at:
            return None
        if findings.miss and findings.miss[0] <= self._ended_at and now < findings.miss[1]:
            return findings.miss[2]
        after = self._ended_at if later else None
        objection = await self._look(account, after, newest_first=not later)
        if later and objection and objection.kind == "failed":
            # The fault may be that control's own, such as a chat that we may not read.
            objection = await self._look(account, after, newest_first=True) and objection
        if objection and objection is not _NONE and objection.kind != "throttled":
            # A log that keeps failing the test takes about a tenth of the budget.
            pause = min(max(10 / self._log.adapter.settings.lookup_rate, 1), 60)
            findings.miss = self._ended_at, datetime.now(UTC) + timedelta(seconds=pause), objection
        return objection

    async def _look(
        self, account: str, after: datetime | None, *, newest_first: bool
    ) -> Unanswered | None:
        """Search for the first control that can serve."""
        log, findings = self._log, self._memory.findings[account, self._part]
        controls = log.store.lookups.controls(
            log.provider, account, after, newest_first=newest_first
        )
        objection = _NONE
        async for entry, sent_at in controls:
            control = Control.model_validate_json(entry)
            same_sender = control.sender == self._job.sender
            from_ = self._from if same_sender else log.likely_from(control.sender)
            if log.adapter.log_part(from_) != self._part:
                continue
            if (reached := findings.reached(self._ended_at)) and reached >= sent_at:
                return None
            try:
                sought = await log.sought(control, from_, sent_at)
            except OncewardError, ValueError:  # such as a key that has left the settings
                continue
            except Exception as error:
                if not is_not_found(error):
                    return Unanswered(f"a request could not be read: {type(error).__name__}")
                await log.store.lookups.drop_control(log.provider, account, entry)
                continue
            if isinstance(rows := await log.search([sought]), Unanswered):
                return rows
            if any(map(control.is_shown_by, rows)):
                findings.sightings.append((sent_at, datetime.now(UTC)))
                return None
            objection = _LACKING
            if not await self._failed_at_provider(control):
                break
        return objection

    async def _failed_at_provider(self, control: Control) -> bool:
        """Some logs never list a message that was accepted and then could not be sent."""
        events = await self._log.store.events.events_of(control.reference)
        return any(event.kind is EventKind.UNDELIVERED for event in events)
