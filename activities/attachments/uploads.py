"""Keeps the large attachments that come in over HTTP or SMTP. Each is called an upload."""

import asyncio
import hashlib
import json
from datetime import UTC, datetime, timedelta
from typing import Any

import structlog
from pydantic import ValidationError

from activities.admission.prepare import check_horizon
from activities.attachments import sealing
from activities.attachments.checks import too_large
from activities.attachments.contract import StoreDown
from activities.attachments.stores import UPLOAD_SCHEME, store_at, upload_prefix
from activities.context import Context
from activities.database.connection import DatabaseUnavailable
from activities.database.data_key import DataKey, DataKeyLocked
from activities.database.uploads import Upload, Uploads
from activities.providers.shared.body import decoded_size
from activities.recipients.spelling import spellings
from activities.settings.model import Settings
from onceward.attachment import MAX_ATTACHMENT_BYTES, Attachment
from onceward.errors import InvalidRequest, Unavailable
from onceward.fields import problems
from onceward.request import Addressed, Request

LARGEST_INLINE_BYTES = 512 * 1024
"""Changing it would turn a retry across the upgrade into a conflict."""
KEPT_PAST_DEADLINE = timedelta(days=1)
_WRITE_SECONDS = 60
_MAIN, _FALLBACK = "content", "fallback.content"
log = structlog.get_logger()

_Files = dict[tuple[str, int], Any]
"""By the content's field, and the index among its attachments."""


async def store_large(context: Context, request: dict[str, Any]) -> dict[str, Any]:
    """Return the request with its large inline attachments replaced by a `uri` each.

    Call it on the whole request, just before `Request.read`. The same request always gives the
    same result. Raises `InvalidRequest`, or `Unavailable` while a store is down.
    """
    inline = _inline_files(request)
    if sum(map(_rough_size, inline.values())) <= LARGEST_INLINE_BYTES:
        return request
    settings = context.config.settings
    # Nothing is stored for a request that is malformed.
    checked = Request.read(_with_uris(request, dict.fromkeys(inline, UPLOAD_SCHEME)))
    keep_until = _deadline(checked, settings) + KEPT_PAST_DEADLINE
    files = await asyncio.to_thread(_decoded, inline)
    if not (prefix := upload_prefix(settings)):
        raise InvalidRequest(
            f"{next(iter(inline))[0]}.attachments",
            f"are over {LARGEST_INLINE_BYTES:,} bytes together, which needs attachments.store in"
            " the settings: a folder or an S3 prefix that the gateways and workers share",
        )
    try:
        data_key = await context.data_key()
        uploads = {
            at: await asyncio.to_thread(_upload, checked, at[0], data, data_key, keep_until)
            for at, data in files.items()
        }
        # The rows come first, so that no file is ever stored that nothing would remove.
        await context.database.part(Uploads).keep(list(uploads.values()))
        async with asyncio.timeout(_WRITE_SECONDS):
            for at, upload in uploads.items():
                sealed = await asyncio.to_thread(sealing.seal, data_key, upload.name, files.pop(at))
                await store_at(prefix, settings).write(upload.name, sealed)
    except (StoreDown, DatabaseUnavailable, DataKeyLocked, TimeoutError) as error:
        log.error("cannot store an attachment", cause=str(error) or "the store is too slow")
        raise Unavailable("large attachments cannot be stored now", stored=False) from None
    return _with_uris(request, {at: UPLOAD_SCHEME + one.name for at, one in uploads.items()})


def _inline_files(request: Any) -> _Files:
    """What is malformed is passed over, for `Request.read` to name."""
    found: _Files = {}
    for field in (_MAIN, _FALLBACK):
        part = request
        for name in (*field.split("."), "attachments"):
            part = part.get(name) if isinstance(part, dict) else None
        for index, file in enumerate(part if isinstance(part, list) else ()):
            is_inline = isinstance(file, dict) and file.get("uri") is None
            if is_inline and isinstance(file.get("content"), str | bytes):
                found[field, index] = file
    return found


def _rough_size(file: dict[str, Any]) -> int:
    content = file["content"]
    return len(content) if isinstance(content, bytes) else decoded_size(content)


def _decoded(inline: _Files) -> _Files:
    files: _Files = {}
    for (field, index), file in inline.items():
        try:
            files[field, index] = Attachment.model_validate(file).data
        except ValidationError as error:
            name, problem = problems(error)[0]
            raise InvalidRequest(f"{field}.attachments.{index}.{name}", problem) from None
    if (size := sum(map(len, files.values()))) > MAX_ATTACHMENT_BYTES:
        raise too_large(size, MAX_ATTACHMENT_BYTES)
    return files


def _with_uris(request: dict[str, Any], uris: _Files) -> dict[str, Any]:
    """A copy. The caller may use the same content for another recipient."""

    def changed(message: dict[str, Any], field: str) -> dict[str, Any]:
        if not (here := {index: uri for (at, index), uri in uris.items() if at == field}):
            return message
        files = list(message["content"]["attachments"])
        for index, uri in here.items():
            files[index] = files[index] | {"uri": uri}
            del files[index]["content"]
        return message | {"content": message["content"] | {"attachments": files}}

    if request.get("fallback"):
        request = request | {"fallback": changed(request["fallback"], _FALLBACK)}
    return changed(request, _MAIN)


def _deadline(request: Request, settings: Settings) -> datetime:
    check_horizon(request, now := datetime.now(UTC))
    lifetime = timedelta(seconds=settings.priorities[request.priority].expires_after)
    return max(now, request.expires_at or (request.send_at or now) + lifetime)


def _upload(
    request: Request, field: str, data: bytes, data_key: DataKey, keep_until: datetime
) -> Upload:
    """Each notification has its own copy, so that erasing one person takes nothing from another."""

    def hash_of(message: Addressed) -> str:
        address = spellings(message.to).get(message.channel, message.to)
        return data_key.address_hash(message.channel, address)

    to_hash = hash_of(request)
    named = json.dumps([request.workflow_id, to_hash, field, hashlib.sha256(data).hexdigest()])
    fallback = request.fallback if field == _FALLBACK else None
    return Upload(
        name=f"{request.source}/{data_key.hash_of(named)}-{len(data)}",
        workflow_id=request.workflow_id,
        address_hash=to_hash,
        fallback_hash=hash_of(fallback) if fallback else None,
        customer=request.customer,
        keep_until=keep_until,
    )
