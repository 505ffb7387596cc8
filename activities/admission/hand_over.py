"""Passes a checked request from `admit` to the first call, which follows on the same worker."""

import asyncio
from dataclasses import dataclass

from activities.admission.prepare import Prepared
from activities.settings.loaded import LoadedSettings

_KEPT_SECONDS = 5


@dataclass(frozen=True)
class Checked:
    prepared: Prepared
    config: LoadedSettings


class HandOver:
    def __init__(self) -> None:
        self._by_run: dict[str, tuple[Checked, asyncio.TimerHandle]] = {}

    def leave(self, run_id: str, checked: Checked) -> None:
        """It is dropped if no first call comes for it."""
        self._by_run[run_id] = (
            checked,
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self.take, run_id),
        )

    def take(self, run_id: str) -> Checked | None:
        if run_id not in self._by_run:
            return None
        checked, timer = self._by_run.pop(run_id)
        timer.cancel()
        return checked
