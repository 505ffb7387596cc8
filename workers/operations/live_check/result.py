"""What the check reports."""

from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Step:
    status: Literal["worked", "failed", "not offered"]
    detail: str

    @classmethod
    def failed(cls, cause: str) -> Self:
        return cls("failed", cause)


@dataclass
class LiveCheck:
    sender: str
    provider: str
    workflow_id: str | None
    """None if no notification was started."""
    acceptance: Step
    event: Step
    lookup: Step

    @property
    def steps(self) -> dict[str, Step]:
        return {"acceptance": self.acceptance, "event": self.event, "lookup": self.lookup}
