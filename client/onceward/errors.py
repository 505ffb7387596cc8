"""What the client raises. A workflow fails with the first two, under the same names."""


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
    """The key was already used for another recipient or other content."""

    def __init__(self, workflow_id: str) -> None:
        super().__init__(workflow_id)
        self.workflow_id = workflow_id

    def __str__(self) -> str:
        return f"key: {self.workflow_id} was already used for another recipient or other content"


class NotFound(OncewardError):
    """Temporal holds no notification with this id."""


class NoAnswer(OncewardError):
    """No worker answered in time. The notification is safe in Temporal."""


class Unavailable(OncewardError):
    """Temporal refused the call, or did not answer in time. Making the same call again is safe."""

    def __init__(self, cause: str, stored: bool | None = None) -> None:
        super().__init__(cause, stored)
        self.stored = stored
        """Whether Temporal has the notification. None if that is not known."""

    def __str__(self) -> str:
        return str(self.args[0])


class MissingKey(OncewardError):
    """A payload was encrypted with a key that this process does not have."""


class Undecryptable(OncewardError):
    """A payload names a key that this process has, but does not open with it."""
