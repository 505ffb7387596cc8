"""The `[sources.<name>]` sections."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, SecretStr

from activities.setting_types import Name, Plain, Rate, Secrets, Section
from onceward.fields import Label
from onceward.record import State


def _are_good_keys(keys: list[SecretStr]) -> list[SecretStr]:
    # A key must fit in an HTTP header, and in one line of an SMTP login.
    if not all(re.fullmatch("[!-~]{16,256}", key.get_secret_value()) for key in keys):
        raise ValueError(
            "must be 16 to 256 ASCII characters with no spaces, as `openssl rand -hex 32` prints"
        )
    return keys


class SourceSettings(Section):
    api_key: Annotated[Secrets, AfterValidator(_are_good_keys)] = []
    rate: Rate = 1000
    """Of the calls and notifications that each gateway takes from it."""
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


def with_own_keys[T: Mapping[str, "SourceSettings"]](sources: T) -> T:
    """A key decides the source, so two sources cannot share one."""
    owners: dict[str, str] = {}
    for name, source in sources.items():
        for key in source.api_key:
            if (owner := owners.setdefault(key.get_secret_value(), name)) != name:
                raise ValueError(f"{owner} and {name} have the same api_key; give each its own")
    return sources
