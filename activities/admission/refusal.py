"""A refused request is never sent, but it is recorded and confirmed like any other."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.service import RPCError

from activities import metrics
from activities.admission.reading import NotRead, read_payload
from activities.context import Context, first_run_id, this_workflow_id
from activities.database.connection import DATABASE_DOWN, TIMEOUT_SECONDS, DatabaseUnavailable
from activities.database.data_key import DataKey
from activities.database.record_changes import revision_at
from activities.database.record_writer import RecordWriter, Snapshot
from activities.database.used_keys import UsedKeys
from activities.finishing.confirmations import confirm
from activities.privacy.masking import mask_address
from activities.recipients.spelling import spellings
from onceward.codec import Codec
from onceward.content import Channel
from onceward.errors import MissingKey, Unavailable, Undecryptable
from onceward.fields import Address, Label
from onceward.record import Change, Original, Record, State
from onceward.request import Priority
from workflows.lifecycle import facts, steps

REFUSAL_CODES = {"InvalidRequest": "invalid_request", "KeyConflict": "key_conflict"}
_CAUSES = {"InvalidRequest": "invalid", "KeyConflict": "conflict"}
_READABLE: dict[str, TypeAdapter[Any]] = {
    "channel": TypeAdapter(Channel),
    "priority": TypeAdapter(Priority),
    "to": TypeAdapter(Address),
    **{name: TypeAdapter(Label) for name in ("purpose", "summary", "sender", "batch", "customer")},
}


async def record_refusal(
    context: Context, task: steps.Admit, argument: RawValue, refusal: facts.Invalid
) -> facts.Invalid | facts.Blocked:
    """The run may fail only once its record is written. Until then it is held."""
    try:
        payload, data_key = await read_payload(context, argument), await context.data_key()
        fields, address_hash = readable_fields(payload, context.config.codec, data_key)
        record = _record(task, refusal, fields)
        record.duplicate_of = await _first_use(context, refusal)
        revision = revision_at(datetime.now(UTC))
        snapshot = Snapshot(record=record, revision=revision, address_hash=address_hash)
        await context.database.part(RecordWriter).save(snapshot)
        if _is_confirmed(context, record):
            await confirm(context, record)
    except DatabaseUnavailable:
        return DATABASE_DOWN
    except NotRead as error:
        return error.blocked
    except RPCError, Unavailable:
        return facts.Blocked(code=facts.HoldCode.TEMPORAL, reason="a refusal is not yet confirmed")
    metrics.REFUSED_REQUESTS.labels(_CAUSES[refusal.error]).inc()
    return refusal.model_copy(update={"record": record})


async def _first_use(context: Context, refusal: facts.Invalid) -> Original | None:
    """So that nobody takes this refusal for the outcome of a key that was sent."""
    used = await context.database.part(UsedKeys).find(this_workflow_id(), TIMEOUT_SECONDS)
    if used:
        return Original(run_id=first_run_id(used.reference), state=used.state)
    return Original(run_id=refusal.original_run_id) if refusal.original_run_id else None


def readable_fields(
    request: Payload, codec: Codec, data_key: DataKey
) -> tuple[dict[str, Any], str | None]:
    """The record's fields that are valid, however wrong the rest is, and the address's hash."""
    given, address_hash = None, None
    fields: dict[str, Any] = {"priority": Priority.NORMAL}
    with suppress(MissingKey, Undecryptable, ValueError, RecursionError):
        given = json.loads(codec.open(request).data)
    for name, kind in _READABLE.items() if isinstance(given, dict) else ():
        with suppress(ValidationError):
            fields[name] = kind.validate_python(given and given.get(name))
    if (to := fields.pop("to", None)) and (channel := fields.get("channel")):
        address = spellings(to).get(channel)
        address_hash = data_key.address_hash(channel, address or to)
        # A mask hides only what has the form of an address, and nothing of a webhook's `to`.
        is_maskable = channel is not Channel.WEBHOOK
        fields["to"] = mask_address(channel, address) if address and is_maskable else "***"
    return fields, address_hash


def _record(task: steps.Admit, refusal: facts.Invalid, fields: dict[str, Any]) -> Record:
    reason = f"{refusal.field}: {refusal.problem}"
    return Record(
        workflow_id=this_workflow_id(),
        reference=task.reference,
        started_at=task.started_at,
        state=State.REJECTED,
        code=REFUSAL_CODES[refusal.error],
        reason=reason,
        timeline=[Change(at=task.started_at, state=State.REJECTED, reason=reason)],
        **fields,
    )


def _is_confirmed(context: Context, record: Record) -> bool:
    source, *rest = record.workflow_id.split(":", 2)
    settings = context.config.settings.sources.get(source)
    return len(rest) == 2 and settings is not None and State.REJECTED in settings.states_to_confirm
