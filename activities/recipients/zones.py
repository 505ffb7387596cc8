"""A recipient's time zone, however an export spells its name."""

from contextlib import suppress
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones


@lru_cache(maxsize=1024)
def time_zone(name: str) -> ZoneInfo:
    """`america/new york` is America/New_York. The `ValueError` does not quote the name."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)  # first, because listing the zones opens every one's file
    if exact := _by_lower_case().get(name.strip().lower().replace(" ", "_")):
        return ZoneInfo(exact)
    raise ValueError("is not an IANA zone, such as Europe/Paris")


@cache
def _by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
