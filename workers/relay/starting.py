"""Checks one row as a worker would, and starts its notification."""

import json
from datetime import UTC, datetime, timedelta

from activities.admission.prepare import check_horizon, check_whole
from activities.attachments.uploads import store_large
from activities.context import Context
from activities.database.outbox import Row
from onceward import Client, InvalidRequest, KeyConflict, Request
from onceward.errors import Undecryptable
from onceward.outbox.rows import RowFormat
from onceward.request import MAX_REQUEST_BYTES

_ROOM_FOR_A_DEADLINE = 100


class BadRow(Exception):
    """Trying again would not help until someone acts. The text quotes no content."""


class Starter:
    """For the settings that are in force when it is made."""

    def __init__(self, context: Context) -> None:
        self._context, self.config = context, context.config
        keys = self.config.settings.encryption.revealed()
        self.key_ids = list(keys)
        self._format, self._client = RowFormat(keys), Client(context.temporal, keys=keys)

    async def start(self, row: Row) -> str:
        """Return the workflow id. Any error but `BadRow` may pass by itself."""
        try:
            request = self._checked(await self._read(row), row.created_at)
            return (await self._client.submit(request)).workflow_id
        except (InvalidRequest, KeyConflict, Undecryptable) as error:
            raise BadRow(str(error)) from None

    async def _read(self, row: Row) -> Request:
        if row.key_id is None and self.config.settings.encryption.require:
            raise BadRow("request: is plain, and the settings have encryption.require")
        data = self._format.open(row.key_id, row.request)
        if len(data) <= MAX_REQUEST_BYTES - _ROOM_FOR_A_DEADLINE:
            return Request.read(data)
        try:
            given = json.loads(data)
        except ValueError, RecursionError:
            given = None
        if not isinstance(given, dict):
            raise BadRow("request: is not a JSON object")
        return Request.read(await store_large(self._context, given))

    def _checked(self, request: Request, created_at: datetime | None) -> Request:
        if created_at is None:
            raise BadRow("created_at: is not a time such as 2027-01-31 09:00:00")
        now = datetime.now(UTC)
        try:
            check_whole(request, self.config)
            check_horizon(request, now)
        except InvalidRequest:
            raise
        except Exception as error:  # such as a bug in an adapter, whose text may quote the request
            raise BadRow(f"request: checking it failed with {type(error).__name__}") from None
        if request.expires_at or request.send_at:  # the deadline follows from either
            return request
        lifetime = self.config.settings.priorities[request.priority].expires_after
        # Even if this has passed: the worker then records the notification as expired.
        deadline = min(created_at, now) + timedelta(seconds=lifetime)
        return request.model_copy(update={"expires_at": deadline})
