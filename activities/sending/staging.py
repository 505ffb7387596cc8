"""Applies `[staging]` to a call that is about to be claimed. See docs/staging.md."""

from dataclasses import dataclass, field, replace
from typing import Any

from activities.holds import hold_ids
from activities.lookups.text_match import same_text_group
from activities.providers.contract import Message, Scope
from activities.sending.loading import Sendable
from activities.sending.options import ProviderOption
from activities.settings.staging import bare_address, redirection
from onceward.content import ChatContent, EmailContent
from onceward.errors import InvalidRequest
from onceward.record import LeftOut


@dataclass(frozen=True)
class Staged:
    sendable: Sendable
    """Its options are addressed to the redirect, if one applies. Its request never changes."""
    refusal: str | None = None
    redirection: LeftOut | None = None
    barred_copies: dict[str, str] = field(default_factory=dict)
    """The reason for each address in `cc` and `bcc` that must be left out."""

    @property
    def to(self) -> str:
        """Where the call goes."""
        return self.sendable.options[0].message.to


def stage(sendable: Sendable) -> Staged:
    config, request = sendable.config, sendable.request
    staging, channel, content = config.settings.staging, request.channel, request.content
    if staging is None:
        return Staged(sendable)
    copies = [*content.cc, *content.bcc] if isinstance(content, EmailContent) else []
    barred = {one: "staging: not allowed" for one in copies if not config.may_reach(channel, one)}
    if config.may_reach(channel, request.to):
        return Staged(sendable, barred_copies=barred)
    refusal = "the recipient is not in staging.allow, and"
    if channel not in staging.redirect:
        return Staged(sendable, f"{refusal} there is no staging.redirect.{channel}")
    if not (options := [new for one in sendable.options if (new := _redirected(one, sendable))]):
        return Staged(sendable, f"{refusal} this sender cannot reach staging.redirect.{channel}")
    to = options[0].message.to
    for one in copies:  # providers refuse a repeated address
        if bare_address(channel, one) == bare_address(channel, to):
            barred[one] = "staging: it gets the redirected message"
    note = redirection(channel, request.to, to)
    return Staged(replace(sendable, options=options), redirection=note, barred_copies=barred)


def _redirected(option: ProviderOption, sendable: Sendable) -> ProviderOption | None:
    """None if this provider cannot carry the message there."""
    adapter, config = option.adapter, sendable.config
    if (to := config.redirects.get(option.provider)) is None:
        return None
    message = readdressed(option.message, to)
    try:
        adapter.check(message)
    except InvalidRequest:
        return None
    # A failure of the redirect must count against its own route.
    old_route, route = adapter.route(option.message), adapter.route(message)
    route_hold = option.breakers[Scope.ROUTE].removesuffix(old_route) + route
    slots_route = route if adapter.capabilities.routes_fail_alone else ""
    return replace(
        option,
        message=message,
        breakers=option.breakers | {Scope.ROUTE: route_hold},
        slot_hold=hold_ids.slots(option.provider, message.priority, slots_route),
        same_text=option.same_text and same_text_group(config, option.provider, message),
    )


def readdressed(message: Message[Any], to: str) -> Message[Any]:
    content = message.content
    if isinstance(content, ChatContent):  # the thread is in another conversation
        content = content.model_copy(update={"thread": None})
    if isinstance(content, EmailContent):  # a tester's mail app would unsubscribe the recipient
        headers = {
            name: value
            for name, value in content.headers.items()
            if not name.lower().startswith("list-unsubscribe")
        }
        content = content.model_copy(update={"unsubscribe_url": None, "headers": headers})
    return replace(message, to=to, content=content)
