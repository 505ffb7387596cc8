"""The one path from either way in to a workflow: the workers' checks, then the client's start."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from activities.admission.fingerprint import Fingerprint
from activities.admission.prepare import check_horizon, check_whole
from activities.attachments.checks import check_files
from activities.attachments.contract import StoreDown
from activities.attachments.uploads import store_large
from activities.context import Context, first_run_id
from activities.database.connection import (
    TIMEOUT_SECONDS,
    URGENT_TIMEOUT_SECONDS,
    DatabaseUnavailable,
)
from activities.database.key_lookups import KeyLookups
from activities.database.used_keys import UsedKey
from onceward.client import Client, Submission
from onceward.errors import InvalidRequest, KeyConflict
from onceward.request import Priority, Request
from workers.gateway.intake.bulk_pace import BulkPace
from workers.gateway.intake.errors import TooLarge
from workers.gateway.intake.grouping import Grouping

AT_ONCE = 32
"""Of the notifications in one batch or mail."""
START_SECONDS = 5
_FEW = 5
"""An alert to a small team is no bulk work."""


@dataclass(frozen=True)
class Checked:
    request: Request
    first_use: UsedKey | None
    """Set if the database shows that this is a repeat."""


class Starter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._client = Client(context.temporal, keys={})
        self._pace = BulkPace(context)
        self._grouping = Grouping()

    @property
    def client(self) -> Client:
        """With the encryption keys that are now in force."""
        self._client.codec = self._context.config.codec
        return self._client

    async def check(self, source: str, draft: Any) -> Checked:
        """Raises `InvalidRequest`, `KeyConflict`, or `Unavailable` if a file cannot be kept."""
        request = await self._read(source, draft)
        if request.priority is not Priority.CRITICAL:
            await self._grouping.join()
        config = self._context.config
        prepared = check_whole(request, config)
        check_horizon(request, datetime.now(UTC))
        if first_use := await self._first_use(request):
            fingerprint = Fingerprint(request, prepared.request, prepared.sender, config.codec)
            if fingerprint.conflicts_with(first_use.fingerprint):
                raise KeyConflict(request.workflow_id)
        else:  # a repeat needs no files: the caller may have deleted them since
            with suppress(StoreDown):  # a worker holds it until the store is back
                await check_files(prepared, config)
        return Checked(request, first_use)

    async def start(self, checked: Checked, called_at: float, among: int = 1) -> Submission:
        """Raises `KeyConflict`, or an error after which the same call may be made again.

        The call came at `called_at`, by `time.monotonic`, with `among` notifications in all.
        """
        if first := checked.first_use:
            return Submission(first.workflow_id, first_run_id(first.reference), repeated=True)
        priority = checked.request.priority
        is_bulk = priority is Priority.BULK or (priority is Priority.NORMAL and among > _FEW)
        if is_bulk:
            await self._pace.turn(called_at)
        with self._grouping.starting():
            started = await self.client.submit(checked.request, timeout=START_SECONDS)
        if is_bulk:
            self._pace.note_stored(started.workflow_id)
        return started

    async def _read(self, source: str, draft: Any) -> Request:
        if not isinstance(draft, dict):
            raise InvalidRequest("request", "must be a JSON object")
        if draft.get("source") not in (None, source):
            raise InvalidRequest("source", f"must be left out, or be {source}, whose key this is")
        request = Request.read(await store_large(self._context, draft | {"source": source}))
        try:
            request.to_json()
        except InvalidRequest as error:
            raise TooLarge(error.field, error.problem) from None
        return request

    async def _first_use(self, request: Request) -> UsedKey | None:
        is_urgent = request.priority is Priority.CRITICAL
        timeout = URGENT_TIMEOUT_SECONDS if is_urgent else TIMEOUT_SECONDS
        try:
            return await self._context.database.part(KeyLookups).find(request.workflow_id, timeout)
        except DatabaseUnavailable:  # Temporal knows the recent keys, and a worker asks again
            return None
