"""Whose data is to go, and the runs that hold it. Both the index and the records are searched."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus

from activities.context import first_run_id
from activities.database.connection import Database
from activities.database.data_key import DataKeys
from activities.database.record_reader import RecordFilter, RecordReader, StoredRecord
from activities.database.record_scope import REFUSED
from activities.events.runs import latest_run
from activities.recipients.spelling import spellings
from onceward import Channel, Client, OncewardError, visibility
from onceward.concurrency import map_concurrently
from onceward.errors import MissingKey, Undecryptable
from onceward.request import same_channel_fallback_id
from onceward.rpc import unless_gone
from workers.operations import search
from workers.operations.recipient_search import recipient_digests
from workers.operations.selection import STATES

MOST_UNINDEXED = 10_000
_UNINDEXED = search.query({}, f"{visibility.PRIORITY.name} IS NULL")


@dataclass(frozen=True)
class Person:
    query: str
    records: RecordFilter
    customer: str | None = None
    addresses: dict[Channel, str] = field(default_factory=dict)
    address_hashes: list[str] = field(default_factory=list)
    """Under the data key."""

    @classmethod
    async def of(
        cls, client: Client, database: Database, customer: str | None, to: str | None
    ) -> Self:
        if to is not None:
            digests = await recipient_digests(client, to)
            tags = [visibility.tag(name, one) for name in ("to", "fallback") for one in digests]
            query = search.query({}, search.one_of(visibility.TAGS.name, tags))
            found = spellings(to)
            # What reads as an email address or a phone number is not also taken for a token.
            evident = {one: found[one] for one in found.keys() & {Channel.EMAIL, Channel.SMS}}
            if not found:
                raise OncewardError("--to is not an address")
            addresses, data_key = evident or found, await database.part(DataKeys).open(client.codec)
            hashes = [data_key.address_hash(*one) for one in addresses.items()]
            records = RecordFilter(states=STATES, columns={"address_hash": hashes})
            return cls(query, records, addresses=addresses, address_hashes=hashes)
        if not (customer := (customer or "").strip()):
            raise OncewardError("--customer is empty")
        query = search.query({}, *search.narrowed_to(visibility.CUSTOMER.name, [customer]))
        return cls(query, RecordFilter(states=STATES, columns={"customer": [customer]}), customer)

    def is_named_in(self, request: dict[str, Any]) -> bool:
        """As its customer, its recipient or its fallback's. The request may be malformed."""
        if self.customer:
            return str(request.get("customer") or "").strip() == self.customer
        parts = [one for one in (request, request.get("fallback")) if isinstance(one, dict)]
        named = {pair for one in parts for pair in spellings(str(one.get("to") or "")).items()}
        return not named.isdisjoint(self.addresses.items())


@dataclass(frozen=True)
class FoundRun:
    workflow_id: str
    run_id: str
    first_run_id: str
    status: WorkflowExecutionStatus | None
    """None if Temporal has forgotten it, and only its record is left."""
    state: str
    customer: str | None
    addresses: frozenset[tuple[Channel, str]]
    """Its recipient, if the request can be read. Empty if only its fallback is to the person."""
    hashes: frozenset[str]
    fallback_id: str | None

    @property
    def reference(self) -> str:
        return self.first_run_id.replace("-", "")

    @property
    def is_open(self) -> bool:
        return self.status is WorkflowExecutionStatus.RUNNING

    @property
    def was_refused(self) -> bool:
        return self.state == REFUSED


class RunFinder:
    def __init__(self, client: Client, database: Database, subject: Person) -> None:
        self._client, self._database, self._subject = client, database, subject
        self._found: set[str] = set()
        self._hashes = {
            keyed_hash
            for address in subject.addresses.values()
            for keyed_hash in client.codec.keyed_hashes(address.encode())
        }
        self._seen: set[str] = set()
        self.unread: set[str] = set()
        """Runs that are neither indexed nor readable, and so could be anybody's."""
        self.past_the_limit = 0

    async def new_runs(self) -> list[FoundRun]:
        """Those that no earlier call gave."""
        temporal = self._client.temporal
        # Refused requests, and those that no worker has read, are found only by opening them.
        # They come first, so that a run that is indexed between the two lists is in one.
        listed = [one async for one in temporal.list_workflows(_UNINDEXED, limit=MOST_UNINDEXED)]
        if len(listed) == MOST_UNINDEXED:
            self.past_the_limit = (await temporal.count_workflows(_UNINDEXED)).count - len(listed)
        listed += [
            one async for one in temporal.list_workflows(self._subject.query) if self._fits(one)
        ]
        new = {one.run_id: one for one in listed if one.run_id not in self._seen}
        self._seen.update(new)
        self.unread.clear()
        runs = await map_concurrently(new.values(), self._read)
        self._seen -= self.unread  # a worker may have indexed them by the next call
        ours = [run for run in runs if run and self._is_ours(run)]
        self._found.update(run.reference for run in ours)
        async for page in self._database.part(RecordReader).pages(self._subject.records):
            others = [one for one in page if one.record.reference not in self._found]
            self._found.update(one.record.reference for one in others)
            for some in await map_concurrently(others, self._runs_of):
                ours += some
        self._seen.update(run.run_id for run in ours)
        self.unread -= self._seen
        return ours

    async def _runs_of(self, stored: StoredRecord) -> list[FoundRun]:
        """For a record that the index did not lead to."""
        record, temporal = stored.record, self._client.temporal
        run_id = first_run_id(record.reference)
        first = temporal.get_workflow_handle(record.workflow_id, run_id=run_id)
        described = [
            await unless_gone(first.describe()),
            await latest_run(temporal, record.workflow_id, record.reference),
        ]
        runs = [await self._read(run) for run in {r.run_id: r for r in described if r}.values()]
        forgotten = FoundRun(
            workflow_id=record.workflow_id,
            run_id=run_id,
            first_run_id=run_id,
            status=None,
            state=stored.state,
            customer=record.customer,
            addresses=frozenset(),
            hashes=frozenset(),
            fallback_id=None,
        )
        return [run for run in runs if run] or [forgotten]

    def _fits(self, listed: WorkflowExecution) -> bool:
        customer = listed.typed_search_attributes.get(visibility.CUSTOMER)
        return self._subject.customer in (None, customer)

    def _is_ours(self, run: FoundRun) -> bool:
        if self._subject.customer:
            return run.customer == self._subject.customer
        return not self._hashes.isdisjoint(run.hashes)

    async def _read(self, listed: WorkflowExecution) -> FoundRun | None:
        handle = self._client.temporal.get_workflow_handle(listed.id, run_id=listed.run_id)
        first = await unless_gone(anext(handle.fetch_history_events(page_size=1)))
        if first is None:
            return None
        started, attributes = (
            first.workflow_execution_started_event_attributes,
            listed.typed_search_attributes,
        )
        tags = attributes.get(visibility.TAGS) or ()
        indexed = {tag.removeprefix("to:") for tag in tags if tag.startswith("to:")}
        request: dict[str, Any] = {}
        try:
            with suppress(ValueError, TypeError, IndexError, RecursionError):  # a bad request
                request = dict(json.loads(self._client.codec.open(started.input.payloads[0]).data))
        except MissingKey, Undecryptable:
            if not indexed:
                self.unread.add(listed.run_id)
        spelt = spellings(str(request.get("to") or ""))
        own = {(one, to) for one, to in spelt.items() if one == request.get("channel")}
        addresses = frozenset(own or spelt.items())
        # Until a worker has seen a run, its attributes may be copies of another's.
        customer = request.get("customer") if request else attributes.get(visibility.CUSTOMER)
        hashes = set() if addresses else indexed
        hashes.update(*(self._client.codec.keyed_hashes(to.encode()) for _, to in addresses))
        is_to_another = self._subject.addresses and self._hashes.isdisjoint(hashes)
        if is_to_another and self._subject.is_named_in(request):
            # Only its fallback is to them, so what is known of its own recipient must stay.
            addresses, hashes = frozenset(), self._hashes
        refused = listed.status is WorkflowExecutionStatus.FAILED
        return FoundRun(
            workflow_id=listed.id,
            run_id=listed.run_id,
            first_run_id=started.first_execution_run_id,
            status=listed.status,
            state=REFUSED if refused else attributes.get(visibility.STATE) or "pending",
            customer="" if customer is None else str(customer).strip(),
            addresses=addresses,
            hashes=frozenset(hashes),
            fallback_id=_fallback_id(listed.id, request.get("fallback")),
        )


def _fallback_id(workflow_id: str, fallback: Any) -> str | None:
    if not isinstance(fallback, dict) or workflow_id.count(":") < 2:
        return None
    source, channel, key = workflow_id.split(":", 2)
    if fallback.get("channel") == channel:
        return same_channel_fallback_id(source, channel, key)
    return f"{source}:{fallback.get('channel')}:{key}"
