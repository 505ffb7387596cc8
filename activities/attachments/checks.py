"""What a request's attachments must pass before it is admitted."""

from collections.abc import Sequence
from dataclasses import replace

from activities.admission.prepare import Prepared
from activities.attachments.files import StoredFile, attachments_of, describe_all, stored_files
from activities.providers.shared.body import decoded_size
from activities.settings.loaded import LoadedSettings
from onceward.attachment import MAX_ATTACHMENT_BYTES
from onceward.errors import InvalidRequest
from workflows.lifecycle.plan import FileMark

_MIB = 1024 * 1024
_SECONDS_PER_MIB = 4  # about 3 Mbit/s in base64


def allowed_files(prepared: Prepared, config: LoadedSettings) -> list[StoredFile]:
    """Raises `InvalidRequest` for a `uri` that is not allowed, also in the fallback. No I/O."""
    request = prepared.request
    if request.fallback:
        stored_files(request.fallback.content, request.source, config.settings, "fallback.content")
    return stored_files(request.content, request.source, config.settings)


async def check_files(
    prepared: Prepared, config: LoadedSettings
) -> tuple[Prepared, list[FileMark]]:
    """Return it with the providers that can carry its files, and a mark for each `uri`.

    Raises `InvalidRequest` or `StoreDown`. It reads no large file.
    """
    files = allowed_files(prepared, config)
    marks = await describe_all(files, hash_small=True) if files else []
    for file, mark in zip(files, marks, strict=True):
        if not mark.size:
            raise file.fault("is empty")
    return within_limits(prepared, marks, config), marks


def within_limits(
    prepared: Prepared, marks: Sequence[FileMark], config: LoadedSettings
) -> Prepared:
    """Leave out each provider that cannot carry the files. Raises `InvalidRequest` if all go."""
    if not (size := _total_size(prepared, marks)):
        return prepared
    limits = {name: _limit(name, config) for name in prepared.from_by_provider}
    able = {name: one for name, one in prepared.from_by_provider.items() if size <= limits[name]}
    if not able:
        most = max(limits, key=limits.__getitem__)
        is_ours = limits[most] == MAX_ATTACHMENT_BYTES
        raise too_large(size, limits[most], "" if is_ours else f" at {config.adapters[most].title}")
    return replace(prepared, from_by_provider=able)


def upload_seconds(prepared: Prepared, marks: Sequence[FileMark]) -> int:
    """What a call is given for its files, on top of its provider's `timeout`."""
    return _total_size(prepared, marks) // _MIB * _SECONDS_PER_MIB


def too_large(size: int, limit: int, where: str = "") -> InvalidRequest:
    problem = f"are {size:,} bytes together; the limit{where} is {limit:,}"
    return InvalidRequest("content.attachments", problem)


def _total_size(prepared: Prepared, marks: Sequence[FileMark]) -> int:
    inline = (one.content for one in attachments_of(prepared.request.content) if one.content)
    return sum(mark.size for mark in marks) + sum(map(decoded_size, inline))


def _limit(provider: str, config: LoadedSettings) -> int:
    own = config.adapters[provider].capabilities.max_attachment_bytes
    return MAX_ATTACHMENT_BYTES if own is None else min(own, MAX_ATTACHMENT_BYTES)
