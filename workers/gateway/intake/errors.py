"""Refusals that are the gateway's own. The others are the client's errors."""

import structlog

from onceward.errors import InvalidRequest, OncewardError

log = structlog.get_logger()


class TooLarge(InvalidRequest):
    pass


class TryLater(OncewardError):
    """The same call may succeed after `seconds`, and repeating it is safe."""

    def __init__(self, cause: str, seconds: int = 5) -> None:
        super().__init__(cause)
        self.seconds = seconds


class OverRate(TryLater):
    pass


def as_try_later(error: OncewardError) -> TryLater:
    """A store's own error can name its host, which is for the log and not for the caller."""
    if isinstance(error, TryLater):
        return error
    log.warning("cannot serve a source", cause=str(error))
    return TryLater("a store cannot be used just now; repeating this is safe")
