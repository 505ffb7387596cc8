"""Carries notes from the inbox to their workflows, or else to the database.

A note leaves the inbox only after it has arrived.
"""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import NoReturn

from temporalio.common import RawValue

from activities import metrics
from activities.context import Context, first_run_id
from activities.database.connection import DatabaseUnavailable
from activities.database.late_events import LateEvents
from activities.database.record_reader import RecordReader
from activities.events.failures import Failures, is_outage
from activities.events.inbox import Inbox
from activities.events.runs import latest_run
from activities.lookups.queue import LookupQueue
from activities.privacy.sealing import as_payload, unseal
from activities.providers.contract import LookupFailed
from activities.recipients.addresses import mailbox
from activities.store.events import START, Note, StreamEntry
from onceward import OncewardError, history, visibility
from onceward.record import Event, EventKind, Outcome
from onceward.rpc import found, unless_gone
from workflows.lifecycle.facts import Evidence

_BATCH = 50
_SWEEP_SECONDS = 2
_ABANDONED_AFTER = timedelta(seconds=5)
_SIGNAL_SECONDS = 10
_DATABASE_REST_SECONDS = 10
_SIGNALS_PER_KIND = 10
_SIGNALS_FOR_REPLIES = 50

Parsed = tuple[StreamEntry, Note]


class Forwarder:
    """Gateways and workers each run one, so that either can finish what the other left."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._name = uuid.uuid4().hex
        self._swept_at, self._sweep_from = 0.0, START
        self._failures = Failures(context)
        self._database_rests_until = 0.0

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._forward(await self._next_batch())
            except Exception as error:
                self._failures.log_outage(error)
                await asyncio.sleep(1)

    async def _next_batch(self) -> list[StreamEntry]:
        events = self._store.events
        if self._sweep_from == START and time.monotonic() - self._swept_at <= _SWEEP_SECONDS:
            return await events.take_new(self._name, _BATCH)
        self._swept_at = time.monotonic()
        self._sweep_from, entries = await events.take_over(
            self._name, _BATCH, _ABANDONED_AFTER, self._sweep_from
        )
        return entries

    async def _forward(self, entries: list[StreamEntry]) -> None:
        """An entry that fails stays in the inbox for a later sweep, and the others go on."""
        by_reference: defaultdict[str, list[Parsed]] = defaultdict(list)
        unplaced: list[tuple[StreamEntry, Note, bool]] = []
        for entry in entries:
            async with self._failures.isolating(entry):
                note = entry.note()
                overdue = self._is_overdue(entry, note)
                if reference := note.reference or await self._find_reference(note, overdue=overdue):
                    by_reference[reference].append((entry, note))
                else:
                    unplaced.append((entry, note, overdue))
        await asyncio.gather(
            *(self._deliver_isolated(*group) for group in by_reference.items()),
            *(self._search_further(*one) for one in unplaced),
        )

    async def _deliver_isolated(self, reference: str, entries: list[Parsed]) -> None:
        """In one signal if that works, and otherwise one by one, to learn which is at fault."""
        if len(entries) > 1:
            try:
                await self._deliver(reference, entries)
                return
            except Exception as error:
                if is_outage(error):
                    self._failures.log_outage(error)
                    return
        for entry, note in entries:
            async with self._failures.isolating(entry):
                await self._deliver(reference, [(entry, note)])

    async def _search_further(self, entry: StreamEntry, note: Note, overdue: bool) -> None:
        """For a note that Redis cannot place. It waits in the inbox until it is overdue."""
        async with self._failures.isolating(entry):
            ids, reference = note.provider_ids, None
            if overdue and note.event and note.sealed and not ids:
                ids = await self._identify(note, note.sealed)
                reference = await self._store.calls.find_reference(note.provider, ids)
            if ids and not reference:
                with self._using_database():
                    reader = self._context.database.part(RecordReader)
                    reference = await reader.reference_of(note.provider, ids)
            if reference:
                await self._deliver(reference, [(entry, note)])
            elif overdue:
                await self._set_aside([(entry, note)])

    def _is_overdue(self, entry: StreamEntry, note: Note) -> bool:
        """An event can beat the answer that tells us its id, but only by the length of a call."""
        provider = self._context.config.settings.providers.get(note.provider)
        has_clue = note.provider_ids or (note.event and note.sealed)
        if not (provider and has_clue):
            return True
        return time.time() - entry.at.timestamp() > provider.timeout + 5

    async def _find_reference(self, note: Note, *, overdue: bool) -> str | None:
        ids = note.provider_ids
        addresses = note.address_digests if note.reply and (overdue or not ids) else []
        return await self._store.calls.find_reference(note.provider, ids, addresses)

    async def _identify(self, note: Note, sealed_hint: str) -> list[str]:
        config = self._context.config
        if adapter := config.adapters.get(note.provider):
            pace = partial(LookupQueue(self._context.store, note.provider).pace, adapter)
            # Polling finds the same out later, so this must not hold up the other events.
            with suppress(LookupFailed, TimeoutError):
                async with asyncio.timeout(3):
                    its_id = await adapter.identify(unseal(config.codec, sealed_hint), pace)
                return [its_id] if its_id else []
        return []

    async def _deliver(self, reference: str, entries: list[Parsed]) -> None:
        workflow_id, primary, is_known, is_accepted = await self._store.calls.recipient_of(
            reference
        )
        if not (workflow_id := workflow_id or await self._workflow_of(reference)):
            await self._set_aside(entries)
            return
        if not is_known and any(note.event and note.address_digests for _, note in entries):
            primary = await self._primary_in_history(workflow_id, reference)
        to_signal: list[Parsed] = []
        late: list[Parsed] = []
        needless: list[Parsed] = []
        async with asyncio.timeout(_SIGNAL_SECONDS):
            for entry, note in entries:
                if note.event and primary and note.address_digests:
                    note.event.about_copy = primary not in note.address_digests
                is_within_cap = await self._keep(reference, workflow_id, note)
                if note.event:
                    matters = _tells_of_delivery(note.event) or not is_accepted
                    (to_signal if is_within_cap and matters else late).append((entry, note))
                    if is_within_cap and not matters:
                        needless.append((entry, note))
                elif is_within_cap and note.sealed:
                    reply = Evidence(reference=reference, reply=note.reply)
                    await self._signal(workflow_id, reply, RawValue(as_payload(note.sealed)))
            evidence = Evidence(reference=reference, events=_events_in(to_signal))
            if to_signal and not await self._signal(workflow_id, evidence):
                late += to_signal
        # These go first, or each wait for the database would signal them again.
        await self._delivered([one for one in entries if one not in late])
        if needless and await self._tell_if_in_doubt(workflow_id, reference, needless):
            await self._delivered(needless)
            late = [one for one in late if one not in needless]
        if late:
            with self._using_database():
                await self._context.database.part(LateEvents).add(reference, _events_in(late))
            await self._delivered(late)

    async def _tell_if_in_doubt(
        self, workflow_id: str, reference: str, entries: list[Parsed]
    ) -> bool:
        """Redis can hold an answer that the workflow never got. Only its record shows that."""
        with self._using_database():
            row = await self._context.database.part(RecordReader).for_reference(reference)
        # Not the row's state, which also follows the events that the workflow was not told.
        if row and (
            row.record.events or any(one.outcome is Outcome.ACCEPTED for one in row.record.attempts)
        ):
            return False
        evidence = Evidence(reference=reference, events=_events_in(entries))
        async with asyncio.timeout(_SIGNAL_SECONDS):
            return await self._signal(workflow_id, evidence)

    async def _primary_in_history(self, workflow_id: str, reference: str) -> str | None:
        """Without it, a copy's bounce would count as the recipient's."""
        config, run_id = self._context.config, first_run_id(reference)
        run = self._context.temporal.get_workflow_handle(workflow_id, run_id=run_id)
        with suppress(OncewardError, ValueError):
            request = await unless_gone(history.request_as_sent(run, config.codec))
            if request and any(dict(request.content).get(copies) for copies in ("cc", "bcc")):
                return config.address_hashes(request.channel, mailbox(request.to).email)[0]
        return None

    async def _signal(self, workflow_id: str, evidence: Evidence, *more: RawValue) -> bool:
        """False if its run has closed. A repeat of the key may be open under the same id."""
        temporal, args = self._context.temporal, [evidence, *more]
        first = temporal.get_workflow_handle(workflow_id, run_id=first_run_id(evidence.reference))
        if await found(first.signal("evidence", args=args)):
            return True
        after_reset = await latest_run(temporal, workflow_id, evidence.reference)
        if not after_reset or after_reset.close_time:
            return False
        run = temporal.get_workflow_handle(workflow_id, run_id=after_reset.run_id)
        return await found(run.signal("evidence", args=args))

    async def _workflow_of(self, reference: str) -> str | None:
        """For a run that Redis has lost. An open run may have no record yet."""
        query = (
            f"WorkflowType = '{visibility.WORKFLOW_TYPE}' AND RunId = '{first_run_id(reference)}'"
        )
        async with asyncio.timeout(_SIGNAL_SECONDS):
            async for run in self._context.temporal.list_workflows(query, limit=1):
                return run.id
        with self._using_database():
            return await self._context.database.part(RecordReader).workflow_id_of(reference)

    @contextmanager
    def _using_database(self) -> Iterator[None]:
        """A database that hangs would hold up every batch, so after a failure it gets a rest."""
        if time.monotonic() < self._database_rests_until:
            raise DatabaseUnavailable("the database failed a moment ago")
        try:
            yield
        except DatabaseUnavailable:
            self._database_rests_until = time.monotonic() + _DATABASE_REST_SECONDS
            raise

    async def _keep(self, reference: str, workflow_id: str, note: Note) -> bool:
        """Keep it, and say whether it is within the cap that bounds the workflow's history."""
        rank = await self._store.events.keep(reference, workflow_id, note)
        return rank <= (_SIGNALS_PER_KIND if note.event else _SIGNALS_FOR_REPLIES)

    async def _delivered(self, entries: list[Parsed]) -> None:
        if entries:
            await self._done(entries)
        for _, note in entries:
            metrics.EVENTS.labels(note.provider, note.event.kind if note.event else "reply").inc()

    async def _set_aside(self, entries: list[Parsed]) -> None:
        inbox = Inbox(self._context.store, self._context.config)
        for _, note in entries:
            await inbox.set_aside(
                note.provider, "unmatched", note.model_dump_json(exclude_none=True)
            )
        await self._done(entries)

    async def _done(self, entries: list[Parsed]) -> None:
        await self._store.events.remove([entry for entry, _ in entries])


def _tells_of_delivery(event: Event) -> bool:
    """Once a call was accepted, no other event can change the state."""
    return event.kind in (EventKind.DELIVERED, EventKind.UNDELIVERED) and not event.about_copy


def _events_in(entries: list[Parsed]) -> list[Event]:
    return [note.event for _, note in entries if note.event]
