"""A hold is anything that can keep a notification waiting. Each has an id and a waiting list."""

from typing import Literal

from activities.providers.contract import Scope
from onceward.request import Priority

PauseKind = Literal["provider", "source", "batch"]


def breakers(
    provider: str, sender: str, route: str, *, routes_fail_alone: bool
) -> dict[Scope, str]:
    """The holds that have a breaker and a shared wait, from the broadest to the narrowest."""
    # An endpoint is down for every sender, while a country is refused for one sender only.
    owner = provider if routes_fail_alone else f"{provider}:{sender}"
    return {
        Scope.PROVIDER: f"provider:{provider}",
        Scope.SENDER: f"sender:{provider}:{sender}",
        Scope.ROUTE: f"route:{owner}:{route}",
    }


def slots(provider: str, priority: Priority, route: str = "") -> str:
    return f"slots:{provider}:{priority}" + (f":{route}" if route else "")


def is_slots(hold: str) -> bool:
    return hold.startswith("slots:")


def pause(kind: PauseKind, name: str) -> str:
    return f"pause:{kind}:{name}"


def is_pause(hold: str) -> bool:
    return hold.startswith("pause:")


def pause_in_words(hold: str) -> str:
    """claim.lua words a pause in the same way."""
    _, kind, name = hold.split(":", 2)
    return f"{kind} {name} is paused"


def provider_in(hold: str) -> str | None:
    parts = hold.removeprefix("pause:").split(":")
    return None if parts[0] in ("source", "batch") else parts[1]
