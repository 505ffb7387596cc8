"""Applies a plan. The journal only saves time: the workflow itself refuses a stale decision."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import BinaryIO

from pydantic import BaseModel, ValidationError

from onceward import Client, NoAnswer
from onceward.concurrency import for_each_concurrently
from onceward.pacing import Pacer
from onceward.record import RESENDABLE, Signal
from onceward.rpc import unless_gone
from workers.operations import run_index
from workers.operations.backlog.plan import PlanLine, ReplayPlan
from workers.operations.backlog.preview import why_left_out
from workers.operations.resending import Resender
from workflows.lifecycle.decisions import APPLIES_IN

ANSWER_SECONDS = 60


class AppliedCounts(BaseModel):
    applied: int = 0
    applied_earlier: int = 0
    skipped: Counter[str] = Counter()
    unanswered: int = 0
    """Stored in Temporal, and judged when a worker comes to them."""

    @property
    def total(self) -> int:
        return self.applied + self.applied_earlier + self.skipped.total() + self.unanswered


class _JournalLine(BaseModel):
    workflow_id: str
    run_id: str
    applied: bool
    cause: str | None


class PlanRun:
    """One run through a plan. `tally` can be read while it runs, and after it is cancelled."""

    def __init__(self, client: Client, plan: ReplayPlan, *, by: str, reason: str | None) -> None:
        self._client, self._plan, self._by = client, plan, by
        self._reason = reason or f"plan {plan.heading.id}"
        self._silences, self._pacer = 0, Pacer(client.temporal)
        self.tally = AppliedCounts()

    async def run(self, concurrency: int) -> None:
        with self._plan.journal.open("a+b", buffering=0) as journal:
            entries = self._remaining(self._applied_earlier())
            if journal.tell():  # a killed run may have left half a line
                journal.write(b"\n")
            # With no worker, going on would store every decision and learn the fate of none.
            answered = takewhile(lambda _: self._silences < concurrency, entries)
            await for_each_concurrently(
                answered, lambda _, entry: self._apply(entry, journal), concurrency
            )

    def _applied_earlier(self) -> set[str]:
        runs = set()
        with self._plan.journal.open("rb") as lines:
            for line in lines:
                with suppress(ValidationError):
                    if (result := _JournalLine.model_validate_json(line)).applied:
                        runs.add(result.run_id)
        return runs

    def _remaining(self, applied: set[str]) -> Iterator[PlanLine]:
        for entry in self._plan.entries():
            if entry.left_out or why_left_out(entry, self._plan.heading):
                continue
            if entry.run_id in applied:
                self.tally.applied_earlier += 1
            else:
                yield entry

    async def _apply(self, entry: PlanLine, journal: BinaryIO) -> None:
        await self._pacer.turn()
        try:
            if self._plan.heading.signal is Signal.APPROVE and entry.state in RESENDABLE:
                cause = await self._resend(entry)
            else:
                cause = await self._what_changed(entry) or await self._decide(entry)
        except NoAnswer:
            self._silences += 1
            self.tally.unanswered += 1
            return
        self._silences = 0
        result = _JournalLine(applied=cause is None, cause=cause, **dict(entry))
        journal.write(f"{result.model_dump_json()}\n".encode())
        if cause:
            self.tally.skipped[cause] += 1
        else:
            self.tally.applied += 1

    async def _resend(self, entry: PlanLine) -> str | None:
        resender = Resender(self._client, by=self._by, reason=self._reason, timeout=ANSWER_SECONDS)
        if isinstance(unsent := await resender.latest(entry.workflow_id), str):
            return unsent
        self._pacer.stored_id = entry.workflow_id
        if unsent.run_id != entry.run_id:
            return "it has been tried again since the preview"
        if await resender.fallback_of(unsent):
            return "fell_back"
        now = entry.model_copy(update={"priority": unsent.priority})
        return why_left_out(now, self._plan.heading) or await resender.resend(unsent)

    async def _what_changed(self, entry: PlanLine) -> str | None:
        """Asked first, so that a second run leaves no refused decisions in the records."""
        heading = self._plan.heading
        run = self._client.temporal.get_workflow_handle(entry.workflow_id, run_id=entry.run_id)
        if not (described := await unless_gone(run.describe())):
            return "Temporal does not have it"
        self._pacer.stored_id = entry.workflow_id
        now = await run_index.listed(described)
        # One that was under way moves between states by itself, and is still meant.
        expected = APPLIES_IN[heading.signal] if entry.attempt is None else {entry.state}
        if now.state not in expected:
            return f"it is now {now.state}"
        if entry.attempt not in (None, now.attempt):
            return "it has been tried again since the preview"
        return why_left_out(now, heading)

    async def _decide(self, entry: PlanLine) -> str | None:
        decision = await self._client.decide(
            entry.workflow_id,
            self._plan.heading.signal,
            by=self._by,
            reason=self._reason,
            attempt=entry.attempt,
            run_id=entry.run_id,
            timeout=ANSWER_SECONDS,
        )
        return decision.cause
