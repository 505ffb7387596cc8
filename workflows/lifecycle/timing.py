"""How long the lifecycle waits. `chance` is a random number from 0 to 1."""

from datetime import UTC, datetime, timedelta

LONGEST_UNREAD = timedelta(days=10)
KEPT_PAST_CLOSE = timedelta(hours=48)
# Room for the waits for a slot and for the rate, and for Redis before and after the call.
DISPATCH_MARGIN_SECONDS = 10
# What a dispatch gets on top of that to read its attachments.
FILE_SECONDS = 45
LONGEST_FIRST_CALL_SECONDS = 30
"""The record is written after the first call, and must be under a minute behind."""
CLOCK_SKEW = timedelta(seconds=0.5)
"""A first call is made only while Redis's clock is no further behind Temporal's."""


def backoff(failures: int, chance: float) -> timedelta:
    """1, 2, 4, 8 seconds and so on, plus up to a quarter."""
    return timedelta(seconds=2 ** min(failures - 1, 8) * (1 + chance / 4))


def patient_delay(failing_for: timedelta, *, not_now: bool) -> timedelta:
    """Between the tries of a message that fails alone. It grows to an hour, as in mail servers."""
    return timedelta(seconds=min(max(failing_for.total_seconds() / 2, 15 if not_now else 1), 3600))


def retry_delay(waited: timedelta, chance: float) -> timedelta:
    """Between tries at something that is down: short at first, and five minutes at most."""
    return timedelta(seconds=min(max(waited.total_seconds() / 4, 1), 240) * (1 + chance / 4))


def self_check_delay(waited: timedelta, chance: float) -> timedelta:
    """Before a held notification checks its hold itself, in case its wake signal was lost."""
    return min(max(waited, timedelta(minutes=20)), timedelta(hours=3)) * (1 + chance / 4)


def wait_for_room(chance: float) -> timedelta:
    """Before a message with files tries again at a worker that has no memory free for them."""
    return timedelta(seconds=20 * (1 + chance))


def probe_delay(calls: int) -> timedelta:
    """Before a failed probe waits for its next turn. It grows, for a message that is alone."""
    return timedelta(seconds=min(5 * max(calls - 20, 0), 1800))


def rest(tries: int, trying_for: timedelta) -> timedelta:
    """The least time between tries. With it, even a year of trying takes under 500."""
    return max(trying_for / 25, timedelta(seconds=1)) if tries > 60 else timedelta()


def before(time_left: timedelta, delay: timedelta) -> timedelta:
    """Shorten a delay that would leave no room for another try before the deadline."""
    return min(delay, max(time_left / 2, timedelta(seconds=2)))


def last_try_by(deadline: datetime, now: datetime) -> datetime:
    """A later timer may come too late, as Temporal's are exact only to about a second."""
    latest = deadline - timedelta(seconds=2.5)
    return latest if latest - now > timedelta(seconds=1) else now


def keep_until(deadline: datetime, track_for: float) -> datetime:
    """The latest that a run can close by itself, plus the time that its key outlives it."""
    return deadline + timedelta(seconds=track_for) + KEPT_PAST_CLOSE


def in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
