"""When a recipient should be left in peace."""

from datetime import UTC, datetime, timedelta

from activities.recipients.zones import time_zone
from activities.settings.model import QuietHours
from onceward.request import Priority, Request


def quiet_until(hours: QuietHours | None, request: Request, now: datetime) -> datetime | None:
    """The end of the quiet hours that hold this request now, if any do."""
    if not hours or request.priority is Priority.CRITICAL or request.channel not in hours.channels:
        return None
    local = now.astimezone(time_zone(request.timezone) if request.timezone else hours.timezone)
    started, ended = local.time() >= hours.start, local.time() >= hours.end
    if not ((started and not ended) if hours.start <= hours.end else (started or not ended)):
        return None
    day = local.date() + timedelta(days=ended)
    # On the night that clocks go back, the end may come twice.
    ends = (
        datetime.combine(day, hours.end.replace(fold=fold), local.tzinfo).astimezone(UTC)
        for fold in (0, 1)
    )
    return next((end for end in ends if end > now), None)
