"""Finds where a call really went, since `[staging]` may have redirected it."""

from typing import Any

from activities.providers.contract import Message
from activities.sending.staging import readdressed
from activities.settings.loaded import LoadedSettings
from activities.settings.staging import redirection, redirection_in
from activities.store.connection import Store


class RedirectChanged(ValueError):
    """The call went to an address that the settings no longer hold."""


async def as_sent(
    message: Message[Any], provider: str, config: LoadedSettings, store: Store
) -> Message[Any]:
    """`message` is addressed as its request is."""
    channel, to = config.adapters[provider].capabilities.channel, config.redirects.get(provider)
    claim = await store.calls.latest_claim(message.reference)
    called = claim and (claim.provider or claim.called) and claim.as_call(message.attempt)
    if not called:
        # Redis has lost the call. Looking where a resend would go keeps that from being a repeat.
        is_allowed = config.may_reach(channel, message.to)
        return readdressed(message, to) if to and not is_allowed else message
    if (noted := redirection_in(called.attempt.left_out)) is None:
        return message
    if to is None or noted.reason != redirection(channel, message.to, to).reason:
        raise RedirectChanged
    return readdressed(message, to)
