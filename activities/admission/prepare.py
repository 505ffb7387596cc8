"""Checks a request against the settings, and puts its addresses in their one spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from activities.admission.fallback_request import fallback_of
from activities.admission.from_address import choose_sender
from activities.admission.templates import Templates
from activities.database.data_key import DataKey
from activities.providers.contract import Message, SettingsWithTemplates
from activities.recipients.addresses import mailbox
from activities.recipients.zones import time_zone
from activities.settings.check_message import is_check_message, sender_and_provider
from activities.settings.loaded import LoadedSettings
from activities.unsubscribe.links import Link, link_for, with_headers, with_variable
from onceward.content import Content, EmailContent, ProviderTemplate, TemplateContent
from onceward.errors import InvalidRequest
from onceward.request import Request

_FURTHEST_DEADLINE = timedelta(days=400)


@dataclass(frozen=True)
class Prepared:
    request: Request
    """Rendered and normalised."""
    sender: str
    from_by_provider: dict[str, str]
    """In failover order."""
    link: Link | None
    """Its headers are kept out of `request`, so that a topic changes no key's fingerprint."""

    def with_link_headers(self) -> Prepared:
        return replace(self, request=with_headers(self.request, self.link))

    def message(
        self, provider: str, reference: str, attempt: int, created_at: datetime, deadline: datetime
    ) -> Message[Any]:
        return Message(
            reference=reference,
            attempt=attempt,
            from_=self.from_by_provider[provider],
            to=self.request.to,
            content=cast("Content", self.request.content),
            priority=self.request.priority,
            created_at=created_at,
            deadline=deadline,
        )


def prepare(request: Request, config: LoadedSettings, data_key: DataKey | None = None) -> Prepared:
    """Raises `InvalidRequest`. Every provider of the sender must be able to carry the message,
    apart from those that lack its `provider_template`.

    Without the data key, an unsubscribe link is blank: good for checks and previews.
    """
    if is_check_message(request):
        sender, provider = sender_and_provider(request, config.settings)
        return _prepare_for([provider], request, config, sender, data_key)
    sender = choose_sender(request, config)
    providers = config.settings.senders[sender].providers
    return _prepare_for(providers, request, config, sender, data_key)


def prepare_admitted(
    request: Request, config: LoadedSettings, sender: str, data_key: DataKey | None
) -> Prepared:
    """For the providers that can carry it under today's settings. Permissions are not checked.

    Raises `InvalidRequest` if there is none.
    """
    if is_check_message(request):
        return prepare(request, config, data_key)
    senders = config.settings.senders
    if sender not in senders or senders[sender].channel is not request.channel:
        sender = choose_sender(request, config)
    providers = senders[sender].providers
    try:
        return _prepare_for(providers, request, config, sender, data_key)
    except InvalidRequest:
        if not (able := [one for one in providers if _can_carry(one, request, config, sender)]):
            raise
    return _prepare_for(able, request, config, sender, data_key)


def _can_carry(provider: str, request: Request, config: LoadedSettings, sender: str) -> bool:
    try:
        return bool(_prepare_for([provider], request, config, sender, None))
    except InvalidRequest:
        return False


def _prepare_for(
    providers: Sequence[str],
    request: Request,
    config: LoadedSettings,
    sender: str,
    data_key: DataKey | None,
) -> Prepared:
    to = request.to
    for provider in providers:
        to = normalised("to", config.adapters[provider].normalise, to)
    link = link_for(request, to, config.settings, data_key)
    request = rendered(request, config.templates, link)
    if template := getattr(request.content, "provider_template", None):
        providers = _keepers_of(template, providers, config)
    changes: dict[str, Any] = {"to": to}
    own_from = None
    if isinstance(request.content, EmailContent):
        changes["content"] = _with_normal_addresses(request.content, to)
        own_from = changes["content"].from_address
    prepared = Prepared(
        request.model_copy(update=changes),
        sender,
        {provider: own_from or config.from_addresses[sender, provider] for provider in providers},
        link,
    )
    as_sent = prepared.with_link_headers()
    options = {name for name, value in as_sent.request.content if value or value == 0}
    options.discard("from_address")  # every adapter gets it as `Message.from_`
    now = datetime.now(UTC)
    for provider in providers:
        adapter = config.adapters[provider]
        if unsupported := sorted(options - adapter.capabilities.options):
            raise InvalidRequest(f"content.{unsupported[0]}", f"{adapter.title} cannot carry it")
        adapter.check(as_sent.message(provider, "0" * 32, 1, now, now))
    return prepared


def _keepers_of(
    template: ProviderTemplate, providers: Sequence[str], config: LoadedSettings
) -> list[str]:
    ids = {
        provider: settings.templates
        for provider in providers
        if isinstance(settings := config.settings.providers[provider], SettingsWithTemplates)
    }
    if keepers := [provider for provider in ids if template.name in ids[provider]]:
        return keepers
    if not ids:
        raise InvalidRequest("content.provider_template", "no provider of this sender takes one")
    where = " or ".join(f"[providers.{provider}.templates]" for provider in ids)
    raise InvalidRequest(
        "content.provider_template.name",
        f'is not in the settings. Add "{template.name}" = "<its id>" to {where}',
    )


def check_whole(
    request: Request, config: LoadedSettings, data_key: DataKey | None = None
) -> Prepared:
    """`prepare`, and the checks that are needed only once."""
    prepared = prepare(request, config, data_key)
    check_zone(request)
    if request.fallback:
        try:
            prepare(fallback_of(request), config)
        except InvalidRequest as error:
            raise InvalidRequest(f"fallback.{error.field}", error.problem) from None
    return prepared


def check_zone(request: Request) -> None:
    if request.timezone:
        normalised("timezone", time_zone, request.timezone)


def check_horizon(request: Request, started_at: datetime) -> None:
    for field, moment in (("send_at", request.send_at), ("expires_at", request.expires_at)):
        if moment and moment > started_at + _FURTHEST_DEADLINE:
            raise InvalidRequest(field, f"is more than {_FURTHEST_DEADLINE.days} days away")


def rendered(request: Request, templates: Templates, link: Link | None = None) -> Request:
    if not isinstance(request.content, TemplateContent):
        return request
    given = with_variable(request.content, link) if link else request.content
    content = templates.render(request.channel, given)
    return Request.read(request.model_dump(exclude_defaults=True) | {"content": content})


def normalised(field: str, normalise: Callable[[str], object], address: str) -> str:
    try:
        return str(normalise(address))
    except ValueError as error:
        raise InvalidRequest(field, str(error)) from None


def _with_normal_addresses(content: EmailContent, to: str) -> EmailContent:
    if not (content.from_address or content.reply_to or content.cc or content.bcc):
        return content
    changes: dict[str, Any] = {"cc": [], "bcc": []}
    for field in ("from_address", "reply_to"):
        if address := getattr(content, field):
            changes[field] = normalised(f"content.{field}", mailbox, address)
    # Providers refuse a repeated address, and its owner gets the one copy either way.
    seen = {mailbox(to).email.lower()}
    for field, addresses in (("cc", content.cc), ("bcc", content.bcc)):
        for index, address in enumerate(addresses):
            normal = normalised(f"content.{field}.{index}", mailbox, address)
            if (email := mailbox(normal).email.lower()) not in seen:
                seen.add(email)
                changes[field].append(normal)
    return content.model_copy(update=changes)
