"""Finds the source that an API key belongs to."""

import hashlib
import hmac

from activities.settings.model import Settings


def source_of(key: bytes, settings: Settings) -> str | None:
    """All keys are compared, as hashes, so the time taken shows neither a key nor its length."""
    given = hashlib.sha256(key).digest()
    owners = {
        name
        for name, source in settings.sources.items()
        for own in source.api_key
        if hmac.compare_digest(given, hashlib.sha256(own.get_secret_value().encode()).digest())
    }
    return owners.pop() if len(owners) == 1 else None
