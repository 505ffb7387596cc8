"""Logs a lasting fault without a line for every try."""

import math
import time

import structlog

_REMINDER_SECONDS = 30
log = structlog.get_logger()


class FaultLog:
    def __init__(self, event: str) -> None:
        self._event, self._logged_at = event, -math.inf

    def failed(self, cause: str, **details: object) -> None:
        if time.monotonic() - self._logged_at > _REMINDER_SECONDS:
            self._logged_at = time.monotonic()
            log.error(self._event, cause=cause, **details)
