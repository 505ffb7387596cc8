"""The order of an erasure: stop, wait for calls in flight, clear Redis, delete the rest.

Histories and records go last, as they lead to the rest, so an interrupted erasure can be run again.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowHandle

from activities.attachments.contract import StoreDown
from activities.attachments.removal import remove_uploads
from activities.database.connection import Database
from activities.database.removal import Removal
from activities.database.uploads import Uploads
from activities.database.used_keys import ERASED_FINGERPRINT, UsedKey
from activities.settings.loaded import BadSettings
from activities.settings.model import Settings
from activities.store.connection import Store
from onceward import Client
from onceward.concurrency import map_concurrently
from onceward.rpc import unless_gone
from workers.operations.erasure.runs import MOST_UNINDEXED, FoundRun, Person, RunFinder
from workers.operations.erasure.traces import erase_suppressions, erase_traces
from workflows.lifecycle import timing

KEY_KEPT = timedelta(days=90)  # Temporal Cloud's longest retention, whose guard this replaces
_FENCE_KEPT = timedelta(minutes=1)  # longer than a dispatch that has begun may wait to claim
_INDEX_LAG_SECONDS = 2
_MOST_PASSES = 5
_DELETION_SECONDS = 120
OUT_OF_REACH = [
    "providers' logs and suppression lists, and messages already delivered",
    "files that a request named by their uri",
    "backups of all three stores, Temporal's archival and exports, and exported lists",
    "Redis's append-only file and snapshots, until they are rewritten (BGREWRITEAOF, BGSAVE)",
    "workflow ids, in logs and in the keys that stop repeats",
    "mail to others on which they were only cc or bcc, or which names them in its content",
    "requests and provider events that arrive from now on, or that Temporal has yet to list",
]
_ONLY_BY_ADDRESS = ["their other addresses: use --customer, or --to for each"]
_ONLY_BY_CUSTOMER = ["notifications sent without this customer: use --to"]


class ErasureReport(BaseModel):
    dry_run: bool
    runs: list[dict[str, Any]]
    redis: dict[str, int]
    database: dict[str, int]
    out_of_reach: list[str]
    uploads: int = 0
    """Large attachments that the gateway has stored."""
    calls_in_flight: int = 0
    """Calls that had reached a provider, and so could not be stopped."""
    unfinished: list[str] = []


class Erasure:
    def __init__(
        self,
        client: Client,
        store: Store,
        database: Database,
        subject: Person,
        read_settings: Callable[[], Settings],
    ) -> None:
        """The settings are read only if there are uploads, as they may need S3's secrets."""
        self._read_settings = read_settings
        self._client, self._store, self._subject = client, store, subject
        self._finder = RunFinder(client, database, subject)
        self._database = database
        self._removal = database.part(Removal)
        self._runs: list[FoundRun] = []

    async def preview(self) -> ErasureReport:
        self._runs += await self._finder.new_runs()
        redis, rows = await self._clear_redis(apply=False), await self._clear_database(apply=False)
        report = self._report(redis, rows, dry_run=True)
        return report.model_copy(update={"uploads": len(await self._uploads())})

    async def apply(self) -> ErasureReport:
        in_flight, stopped, unfinished = 0, 0, []
        self._runs += await self._finder.new_runs()
        # A fallback or a confirmation may have started just before its notification was stopped.
        for _ in range(_MOST_PASSES):
            if not (new := self._runs[stopped:]):
                break
            stopped = len(self._runs)
            await map_concurrently(new, self._stop)
            in_flight += sum(await map_concurrently(new, self._wait_for_call))
            await asyncio.sleep(_INDEX_LAG_SECONDS)
            self._runs += await self._finder.new_runs()
        if self._runs[stopped:]:
            del self._runs[stopped:]
            unfinished.append("notifications for them keep arriving; stop their source")
        cleared = await self._clear_redis(apply=True)
        # Again, as a run that closed meanwhile has shortened its key's life.
        await map_concurrently(self._runs, self._keep_key)
        await map_concurrently(self._runs, self._delete)
        rows = await self._clear_database(apply=True)
        uploads = await self._uploads()
        try:
            if uploads:
                await remove_uploads(self._database, self._read_settings(), uploads)
        except (StoreDown, BadSettings) as error:
            unfinished.append(f"their stored attachments could not be deleted ({error})")
        removed = len(uploads) - len(await self._uploads())
        if left := await self._still_there():
            unfinished.append(f"Temporal has taken the deletions, but has {left} yet to carry out")
        report = self._report(cleared, rows, dry_run=False)
        report.uploads, report.calls_in_flight, report.unfinished = removed, in_flight, unfinished
        return report

    async def _uploads(self) -> list[str]:
        """Also those of a request that was never started."""
        hashes = self._subject.address_hashes
        return await self._database.part(Uploads).of_person(self._subject.customer, hashes)

    async def _stop(self, run: FoundRun) -> None:
        await self._keep_key(run)
        await self._store.calls.forbid(run.reference, _FENCE_KEPT)
        await unless_gone(self._handle(run).terminate(reason="erased"))

    async def _keep_key(self, run: FoundRun) -> None:
        for workflow_id in _keys_used_by(run):
            await self._store.used_keys.keep_erased(workflow_id, run.first_run_id, KEY_KEPT)

    async def _wait_for_call(self, run: FoundRun) -> bool:
        """A call that has begun writes its outcome to Redis, and must do so before the clearing."""
        began = await self._open_call(run)
        if not began or not (history := await unless_gone(self._handle(run).fetch_history())):
            return False
        ends_by = began + max(
            timing.LONGEST_FIRST_CALL_SECONDS + timing.DISPATCH_MARGIN_SECONDS,
            *(
                event.activity_task_scheduled_event_attributes.start_to_close_timeout.seconds
                for event in history.events
            ),
        )
        was_in_flight = time.time() < ends_by
        while time.time() < ends_by and await self._open_call(run):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        return was_in_flight

    async def _open_call(self, run: FoundRun) -> float | None:
        """When the latest call began, if it has no outcome yet."""
        claim = await self._store.calls.latest_claim(run.reference)
        return claim.at / 1000 if claim and claim.open_for else None

    async def _clear_redis(self, *, apply: bool) -> Counter[str]:
        codec = self._client.codec
        return await erase_traces(self._store, codec, self._subject, self._runs, apply=apply)

    async def _clear_database(self, *, apply: bool) -> Counter[str]:
        keys = [
            UsedKey(
                workflow_id=workflow_id,
                reference=run.reference,
                fingerprint=ERASED_FINGERPRINT,
                used_at=datetime.now(UTC),
            )
            for run in self._runs
            for workflow_id in _keys_used_by(run)
        ]
        runs = {run.reference: run.workflow_id for run in self._runs}
        counts = await erase_suppressions(
            self._store, self._database, self._client.codec, self._subject, self._runs, apply=apply
        )
        return counts + await self._removal.erase(runs, keys, apply=apply)

    async def _delete(self, run: FoundRun) -> None:
        await self._store.calls.expire(run.reference, _FENCE_KEPT)
        temporal = self._client.temporal
        execution = WorkflowExecution(workflow_id=run.workflow_id, run_id=run.run_id)
        request = DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace, workflow_execution=execution
        )
        await unless_gone(temporal.workflow_service.delete_workflow_execution(request, retry=True))

    async def _still_there(self) -> int:
        """Temporal deletes in the background."""
        left: Sequence[FoundRun] = self._runs
        give_up_at = time.monotonic() + _DELETION_SECONDS
        while left and time.monotonic() < give_up_at:
            await asyncio.sleep(0.5)
            found = await map_concurrently(
                left, lambda run: unless_gone(self._handle(run).describe())
            )
            left = [run for run, described in zip(left, found, strict=True) if described]
        return len(left)

    def _handle(self, run: FoundRun) -> WorkflowHandle[Any, Any]:
        return self._client.temporal.get_workflow_handle(run.workflow_id, run_id=run.run_id)

    def _report(self, redis: Counter[str], rows: Counter[str], *, dry_run: bool) -> ErasureReport:
        finder = self._finder
        skipped = {
            "that are not indexed and that these keys cannot open": len(finder.unread),
            f"that are not indexed, past the {MOST_UNINDEXED:,} opened": finder.past_the_limit,
        }
        return ErasureReport(
            dry_run=dry_run,
            runs=[
                {
                    "workflow_id": run.workflow_id,
                    "run_id": run.run_id,
                    "state": run.state,
                    "open": run.is_open,
                }
                for run in self._runs
                if run.status
            ],
            redis=dict(sorted(redis.items())),
            database=dict(sorted(rows.items())),
            out_of_reach=[
                *(f"{count:,} runs {why}" for why, count in skipped.items() if count),
                *(_ONLY_BY_CUSTOMER if self._subject.customer else _ONLY_BY_ADDRESS),
                *OUT_OF_REACH,
            ],
        )


def _keys_used_by(run: FoundRun) -> list[str]:
    if run.was_refused:
        return []
    return [run.workflow_id, *([run.fallback_id] if run.is_open and run.fallback_id else [])]
