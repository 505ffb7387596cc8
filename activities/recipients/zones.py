"""A recipient's time zone, however an export spells its name."""

from functools import cache
from zoneinfo import ZoneInfo, available_timezones


def time_zone(name: str) -> ZoneInfo:
    """`america/new york` is America/New_York. The `ValueError` does not quote the name."""
    try:
        return ZoneInfo(_by_lower_case().get(name.strip().lower().replace(" ", "_"), name))
    except (KeyError, ValueError, OSError):
        raise ValueError("is not an IANA zone, such as Europe/Paris") from None


@cache
def _by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
