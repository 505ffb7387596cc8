"""Decides whether a message that only looks like ours can be nobody else's."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from activities.providers.contract import Lookalike, LookupFailed, Message, Report
from activities.settings.loaded import LoadedSettings
from activities.store.connection import Store
from onceward.request import fold_address

_CLOCK_SKEW_SECONDS = 5


def _letters(text: str) -> str:
    # Providers may straighten quotes and drop accents to save segments.
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text))).casefold()


def same_text_group(config: LoadedSettings, provider: str, message: Message[Any]) -> str:
    """Names the set of notifications that a text lookup could not tell from this one."""
    part = config.adapters[provider].log_part(message.from_)
    return _groups(config, provider, message, part)[0]


def _groups(config: LoadedSettings, provider: str, message: Message[Any], part: str) -> list[str]:
    """The group's name under each encryption key, as any of them may have been the first."""
    channel = config.adapters[provider].capabilities.channel
    text = _letters(message.content.text or "") + (part and f" {part}")
    to_hashes = config.address_hashes(channel, message.to)
    pairs = zip(to_hashes, config.codec.keyed_hashes(text.encode()), strict=True)
    return [f"{to_hash}:{provider}:{text_hash}" for to_hash, text_hash in pairs]


async def went_to_same_part(
    message: Message[Any], provider: str, config: LoadedSettings, store: Store
) -> bool:
    """Whether Redis shows a call that went to the part of the log that this `from` names."""
    part = config.adapters[provider].log_part(message.from_)
    for group in _groups(config, provider, message, part):
        if message.reference in await store.calls.same_text(group):
            return True
    return False


async def _members(
    message: Message[Any], provider: str, config: LoadedSettings, store: Store
) -> tuple[str | None, dict[str, float]]:
    """The group that holds this message, and the time of each other member's first call."""
    own_group, others = None, dict[str, float]()
    # A template that the provider fills in has no text here, and may have become this very text.
    textless = replace(message, content=message.content.model_copy(update={"text": ""}))
    # Release 0.1.0 put no part of the log in a group's name.
    for part in {config.adapters[provider].log_part(message.from_), ""}:
        for group in {g for m in (message, textless) for g in _groups(config, provider, m, part)}:
            for reference, at in (await store.calls.same_text(group)).items():
                if reference == message.reference:
                    own_group = group
                else:
                    others[reference] = min(at, others.get(reference, at))
    return own_group, others


async def find_own_match(
    lookalikes: Sequence[Lookalike],
    message: Message[Any],
    provider: str,
    between: tuple[datetime, datetime],
    config: LoadedSettings,
    store: Store,
) -> Report | None:
    """Ours, None if none can be, or `LookupFailed` if it cannot be told."""
    channel = config.adapters[provider].capabilities.channel
    to, text = fold_address(channel, message.to), _letters(message.content.text or "")
    alike = [
        one
        for one in lookalikes
        if fold_address(channel, one.to) == to and (not one.text or _letters(one.text) == text)
    ]
    if not alike:
        return None
    group, others = await _members(message, provider, config, store)
    owners = [await store.calls.find_reference(provider, one.provider_ids) for one in alike]
    if message.reference in owners:
        return _report(alike[owners.index(message.reference)], message.reference)
    unowned = [one for one, owner in zip(alike, owners, strict=True) if owner is None]
    if not unowned:
        return None
    # Without our own entry, Redis has lost the set, and any rival with it.
    if group:
        rivals = [at for reference, at in others.items() if reference not in owners]
        earliest, latest = (moment.timestamp() for moment in between)
        for one in unowned:
            created = one.created_at.timestamp()
            in_time = earliest - _CLOCK_SKEW_SECONDS <= created <= latest + _CLOCK_SKEW_SECONDS
            contested = any(at <= created + _CLOCK_SKEW_SECONDS for at in rivals)
            if one.text and in_time and not contested:
                await store.calls.assign_id(provider, one.provider_ids[0], message.reference, group)
                return _report(one, message.reference)
    raise LookupFailed("a message like it is in the log, but may be another notification's")


def _report(lookalike: Lookalike, reference: str) -> Report:
    return Report(
        id=f"{lookalike.provider_ids[0]}:{lookalike.name}",
        kind=lookalike.kind,
        name=lookalike.name,
        reference=reference,
        provider_ids=lookalike.provider_ids,
    )
