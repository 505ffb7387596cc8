"""The `[sources.<name>]` sections."""

from activities.setting_types import Name, Plain, Secrets, Section
from onceward.fields import Label
from onceward.record import State


class SourceSettings(Section):
    api_key: Secrets = []
    purpose: Label | None = None
    """For mail over SMTP that names none."""
    confirm_to: Plain | None = None
    confirm_sender: Name | None = None
    confirm_states: list[State] = [
        state for state in State if state not in (State.SCHEDULED, State.PENDING, State.HELD)
    ]

    @property
    def states_to_confirm(self) -> list[State]:
        return self.confirm_states if self.confirm_to else []
