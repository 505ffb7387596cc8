"""Looks up the keys of many requests in one query. Most are new, and need no second query."""

from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, select

from activities.database.batching import Batcher
from activities.database.connection import Database, DatabaseUnavailable
from activities.database.used_keys import UsedKey, UsedKeys, used_keys

_USED = select(used_keys.c.workflow_id).where(
    used_keys.c.workflow_id.in_(bindparam("ids", expanding=True))
)


@dataclass
class _Lookup:
    workflow_id: str
    is_used: bool = False
    failure: str | None = None


class KeyLookups:
    def __init__(self, database: Database) -> None:
        self._database = database
        # One for each timeout, so that a login code never waits for a more patient query.
        self._batchers: dict[float, Batcher[_Lookup]] = {}

    async def find(self, workflow_id: str, timeout: float) -> UsedKey | None:
        """As `UsedKeys.find`. The query that answers it begins after this call does."""
        if timeout not in self._batchers:
            self._batchers[timeout] = Batcher(partial(self._look_up, timeout))
        await self._batchers[timeout].add(lookup := _Lookup(workflow_id))
        if lookup.failure:
            raise DatabaseUnavailable(lookup.failure)
        if not lookup.is_used:
            return None
        return await self._database.part(UsedKeys).find(workflow_id, timeout)

    async def _look_up(self, timeout: float, lookups: list[_Lookup]) -> None:
        ids = {"ids": [one.workflow_id for one in lookups]}
        try:
            used = await self._database.read(lambda sql: set(sql.scalars(_USED, ids)), timeout)
        except DatabaseUnavailable as error:  # the batcher would try each again, one by one
            for one in lookups:
                one.failure = str(error)
        else:
            for one in lookups:
                one.is_used = one.workflow_id in used
