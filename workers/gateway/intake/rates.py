"""Holds each source to its `rate`, in this process."""

import math
import time

from activities.context import Context
from workers.gateway.intake.errors import OverRate

BURST_SECONDS = 10
"""A source that has been quiet may use this much of its rate at once."""


class Rates:
    """A call is let in whole while any allowance is left, so no batch is too large ever to pass."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._allowances: dict[str, tuple[float, float]] = {}
        """For each source, what it had left, and when."""

    def admit(self, source: str) -> None:
        """Count one call, or raise `OverRate`."""
        if (left := self._left(source)) < 1:
            seconds = math.ceil((1 - left) / self._rate(source))
            raise OverRate(f"{source} is over its rate; try again in {seconds} s", seconds)
        self._allowances[source] = left - 1, time.monotonic()

    def charge(self, source: str, notifications: int) -> None:
        """Count the rest of a call that was admitted as one."""
        self._allowances[source] = self._left(source) - (notifications - 1), time.monotonic()

    def _left(self, source: str) -> float:
        rate = self._rate(source)
        left, at = self._allowances.get(source, (math.inf, 0))
        return min(left + rate * (time.monotonic() - at), max(rate * BURST_SECONDS, 1))

    def _rate(self, source: str) -> float:
        settings = self._context.config.settings.sources.get(source)
        return settings.rate if settings else 1  # it was removed during the call
