"""A plan in JSON Lines: a heading, then one line a notification. It is never all in memory."""

import uuid
from collections.abc import AsyncIterator, Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from onceward import OncewardError
from onceward.record import Signal
from workers.operations.selection import SelectedRun, Selection


class PlanHeading(BaseModel):
    onceward_plan: Literal[1]
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:8], pattern="^[0-9a-f]{8}$")
    signal: Signal
    namespace: str
    made_at: datetime
    selection: Selection
    not_listed: dict[str, int] = {}
    """Counts of notifications that fit the filters but are in other states."""


class PlanLine(SelectedRun):
    run_id: str = Field(min_length=1)
    """An empty one would mean whichever run is the latest."""
    left_out: str | None = None


class ReplayPlan:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as lines:
            self.heading = self._read(PlanHeading, 1, lines.readline())

    @classmethod
    async def write(
        cls, path: Path, heading: PlanHeading, entries: AsyncIterator[PlanLine]
    ) -> Self:
        """The file appears only when it is whole."""
        if path.exists():
            raise OncewardError(f"{path} exists. Apply it with --plan, or save under another name")
        if not path.parent.is_dir():
            raise OncewardError(f"there is no folder {path.parent}")
        draft = path.with_name(f"{path.name}.{heading.id}.part")
        try:
            with draft.open("w", encoding="utf-8") as file:
                print(heading.model_dump_json(exclude_none=True), file=file)
                async for entry in entries:
                    print(entry.model_dump_json(exclude_none=True), file=file)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        return cls(path)

    @property
    def journal(self) -> Path:
        """Where each entry's result is kept. The id stops a later plan from inheriting it."""
        return self.path.with_name(f"{self.path.name}.{self.heading.id}.done")

    def entries(self) -> Iterator[PlanLine]:
        with self.path.open("rb") as lines:
            for number, line in enumerate(lines, start=1):
                if number > 1 and line.strip():
                    yield self._read(PlanLine, number, line)

    def _read[Line: BaseModel](self, model: type[Line], number: int, line: bytes) -> Line:
        try:
            return model.model_validate_json(line)
        except ValidationError:
            raise OncewardError(
                f"{self.path}, line {number}: this is not a plan as --save writes it"
            ) from None
