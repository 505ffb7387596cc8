"""Checks that webhook signatures share."""

import hmac
import time
from collections.abc import Callable, Iterable

from pydantic import SecretStr


def signed_by_any(
    secrets: Iterable[SecretStr], claimed: str | None, sign: Callable[[bytes], str]
) -> bool:
    """Whether `sign(secret)` gives `claimed` for one of the secrets, compared in constant time."""
    return bool(claimed) and any(
        hmac.compare_digest(
            sign(secret.get_secret_value().encode()).encode(),
            str(claimed).encode(errors="replace"),
        )
        for secret in secrets
    )


def is_recent(timestamp: object, *, seconds: float = 300, per_second: int = 1) -> bool:
    """Whether a signed Unix time is near enough to now to rule out a replay."""
    try:
        return abs(time.time() - int(str(timestamp)) / per_second) <= seconds
    except ValueError, OverflowError:
        return False
