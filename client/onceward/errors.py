"""What the client raises. A workflow fails with the first two, under the same names."""

_STORED = {
    True: "It is stored, so it will be handled",
    False: "This call stored nothing",
    None: "It may or may not be stored",
}


class OncewardError(Exception):
    pass


class InvalidRequest(OncewardError):
    """The request cannot be sent as it is. Its key is not used up."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"


class KeyConflict(OncewardError):
    """The key was already used for a different notification. `repeats.py` says what differs."""

    problem = "was already used with another recipient, content, sender, time, approval or fallback"

    def __init__(self, workflow_id: str) -> None:
        super().__init__(workflow_id)
        self.workflow_id = workflow_id

    def __str__(self) -> str:
        return f"key: {self.workflow_id} {self.problem}"


class NotFound(OncewardError):
    """Temporal holds no notification with this id."""


class NoAnswer(OncewardError):
    """Temporal answered, but no worker did in time."""

    def __init__(self, cause: str, stored: bool = True) -> None:
        super().__init__(cause)
        self.stored = stored
        """False only if the key is held by a bad request, which a worker has yet to refuse."""


class Unavailable(OncewardError):
    """Temporal refused the call, or did not answer in time. Making the same call again is safe."""

    def __init__(self, cause: str, stored: bool | None = None) -> None:
        super().__init__(cause)
        self.stored = stored
        """Whether Temporal has what the call gave it. None if that is not known."""

    def of_a_write(self, stored: bool | None) -> Unavailable:
        """The same error, saying whether the request or decision was stored."""
        return Unavailable(f"{str(self).rstrip('. ')}. {_STORED[stored]}", stored)


class BadSetup(OncewardError, ValueError):
    """The client's keys or Temporal options are missing or wrong. Nothing was stored."""


class MissingKey(OncewardError):
    """A payload was encrypted with a key that this process does not have."""


class Undecryptable(OncewardError):
    """A payload names a key that this process has, but does not open with it."""
