"""Writes requests in the transaction that Django has open."""

from collections.abc import Iterable

from django.db import router, transaction

from onceward.bulk import RequestLike
from onceward.django.models import OutboxRow
from onceward.django.options import read_options
from onceward.outbox.rows import RowFormat


def add(request: RequestLike, *, using: str | None = None) -> str:
    """Write one request, and return its workflow id. `using` names the database."""
    return add_all([request], using=using)[0]


def add_all(requests: Iterable[RequestLike], *, using: str | None = None) -> list[str]:
    """Write all of them, or none."""
    options = read_options()
    row_format = RowFormat.for_writing(options.keys, options.source)
    rows = [row_format.columns(request) for request in requests]
    using = using or router.db_for_write(OutboxRow)
    # A savepoint, so that a caller who catches an error can go on with the transaction.
    with transaction.atomic(using):
        OutboxRow._default_manager.using(using).bulk_create(OutboxRow(**row) for row in rows)
    return [str(row["workflow_id"]) for row in rows]
