"""One provider's log, as one lookup sees it: under one set of settings, and at one urgency."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, cast

import structlog

from activities.admission.prepare import rendered
from activities.context import Context, first_run_id
from activities.lookups.controls import Control
from activities.lookups.pacer import Pacer
from activities.lookups.queue import LookupQueue, Search, budget
from activities.lookups.redirected import as_sent
from activities.privacy.masking import scrub
from activities.providers.contract import Lookalike, LookupFailed, Message, Report, Sought
from onceward import history
from onceward.content import Content

_CLOCK_MARGIN = timedelta(minutes=5)
log = structlog.get_logger()


@dataclass(frozen=True)
class Unanswered:
    """Why the log has not said whether it has a message."""

    detail: str
    kind: Literal["failed", "throttled", "no_control"] = "failed"


class ProviderLog:
    def __init__(self, context: Context, provider: str, pacer: Pacer, rank: int) -> None:
        self.context, self.provider, self.rank = context, provider, rank
        # Kept for the whole lookup, since adapters are closed once their settings are let go.
        self.config = context.config
        self.adapter = self.config.adapters[provider]
        self.store = context.store
        self.queue = LookupQueue(context.store, provider)
        self._pacer = pacer

    async def search(self, sought: Sequence[Sought]) -> Sequence[Report | Lookalike] | Unanswered:
        try:
            return await self.adapter.search(sought, self._pace)
        except Exception as error:
            return await self._unanswered(error)

    async def poll(self, provider_id: str) -> Report | Unanswered | None:
        try:
            return await self.adapter.poll(provider_id, self._pace)
        except Exception as error:
            return await self._unanswered(error)

    async def sought(self, sent: Search | Control, from_: str, since: datetime) -> Sought:
        """Reads the message from its history, whichever senders use this provider today."""
        run_id = first_run_id(sent.reference)
        run = self.context.temporal.get_workflow_handle(sent.workflow_id, run_id=run_id)
        request = await history.request_as_sent(run, self.config.codec)
        message = Message(
            reference=sent.reference,
            attempt=sent.attempt,
            from_=from_,
            to=self.adapter.normalise(request.to),
            content=cast("Content", rendered(request, self.config.templates).content),
            priority=request.priority,
            created_at=since,
            deadline=datetime.now(UTC),
        )
        message = await as_sent(message, self.provider, self.config, self.store)
        return Sought(message, since - _CLOCK_MARGIN)

    def likely_from(self, sender: str) -> str:
        """The sender's `from` today, or if the sender is gone, that of this provider's first."""
        if known := self.config.settings.senders.get(sender):
            with suppress(ValueError):
                return self.adapter.normalise_from(known.from_)
        in_use = self.config.from_addresses.items()
        return next((from_ for (_, provider), from_ in in_use if provider == self.provider), "")

    async def _pace(self) -> None:
        await self._pacer.wait_for_turn(self.rank, budget(self.adapter))

    async def _unanswered(self, error: Exception) -> Unanswered:
        detail, wait = f"the answer was not readable: {type(error).__name__}", None
        if isinstance(error, LookupFailed):
            detail, wait = scrub(str(error)), error.wait
        log.warning("a lookup failed", provider=self.provider, cause=detail)
        if wait is None:
            return Unanswered(detail)
        await self._pacer.slow_down(wait)
        return Unanswered(detail, "throttled")
