"""Refusals that are the gateway's own. The others are the client's errors."""

from onceward.errors import InvalidRequest, OncewardError


class TooLarge(InvalidRequest):
    pass


class TryLater(OncewardError):
    """The same call may succeed after `seconds`, and repeating it is safe."""

    def __init__(self, cause: str, seconds: int = 5) -> None:
        super().__init__(cause)
        self.seconds = seconds


class OverRate(TryLater):
    pass
