"""Finds one person's rows in an outbox, whether they wait or are set aside, and deletes them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from activities.database.outbox import OutboxTable, Row
from onceward.errors import Undecryptable
from onceward.outbox.rows import RowFormat


@dataclass
class ErasedRows:
    found: int = 0
    unread: int = 0
    """Rows that could be anyone's, as they do not decrypt or are not JSON. They stay."""


async def erase_rows(
    url: str,
    keys: Mapping[str, str],
    is_theirs: Callable[[dict[str, Any]], bool],
    *,
    apply: bool,
) -> ErasedRows:
    """`is_theirs` gets each request unchecked, since a row that is set aside may be malformed."""
    row_format, erased, after = RowFormat(keys), ErasedRows(), None
    async with OutboxTable(url) as table:
        while rows := await table.next_rows(after):
            after, theirs = rows[-1].id, []
            for row in rows:
                if (request := _request(row_format, row)) is None:
                    erased.unread += 1
                elif is_theirs(request):
                    theirs.append(row.id)
            erased.found += len(theirs)
            if apply and theirs:
                await table.delete(theirs)
    return erased


def _request(row_format: RowFormat, row: Row) -> dict[str, Any] | None:
    try:
        request = json.loads(row_format.open(row.key_id, row.request))
    except KeyError, Undecryptable, ValueError, RecursionError:
        return None
    return request if isinstance(request, dict) else None
