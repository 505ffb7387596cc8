"""Chooses the sender and the provider that the message goes through."""

from dataclasses import dataclass

from activities.settings.loaded import LoadedSettings
from onceward import Channel, OncewardError


@dataclass(frozen=True)
class Target:
    sender: str
    provider: str
    channel: Channel
    to: str
    """As the provider spells it."""


def choose_target(
    config: LoadedSettings, address: str, sender: str | None, provider: str | None
) -> Target:
    """It never guesses: exactly one pair of sender and provider must fit."""
    pairs = [
        pair
        for pair in config.from_addresses
        if sender in (None, pair[0]) and provider in (None, pair[1])
    ]
    if not pairs:
        known = _listed(list(config.from_addresses)) or " none"
        raise OncewardError(f"no sender and provider fit. The settings have:{known}")
    targets, problems = [], []
    for name, through in pairs:
        adapter = config.adapters[through]
        try:
            to = adapter.normalise(address)
            targets.append(Target(name, through, adapter.capabilities.channel, to))
        except ValueError as error:
            problems.append(f"\n  {through}: {error}")
    # A device token may be any text, so push would otherwise compete for every address.
    looks_like = Channel.EMAIL if "@" in address else Channel.SMS
    targets = [one for one in targets if one.channel is looks_like] or targets
    if not targets:
        raise OncewardError(f"no provider takes this address:{''.join(dict.fromkeys(problems))}")
    if len(targets) > 1:
        choices = _listed([(one.sender, one.provider) for one in targets])
        raise OncewardError(f"there are several ways to this address. Choose one:{choices}")
    return targets[0]


def _listed(pairs: list[tuple[str, str]]) -> str:
    return "".join(f"\n  --sender {sender} --provider {provider}" for sender, provider in pairs)
