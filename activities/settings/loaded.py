"""Settings made ready for use: adapters built, keys loaded, and cross-references checked."""

import asyncio
from typing import Any

from activities.admission.templates import Templates
from activities.providers import adapter_class
from activities.providers.contract import Adapter
from activities.settings.model import CONFIRMATION_PURPOSE, OWN_SOURCE, Sender, Settings
from activities.settings.staging import bare_address
from activities.unsubscribe.links import public_url_problem
from onceward.codec import Codec
from onceward.content import Channel
from onceward.errors import InvalidRequest, OncewardError
from onceward.request import fold_address


class BadSettings(OncewardError):
    pass


class LoadedSettings:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.codec = Codec(settings.encryption.revealed())
        folder = settings.templates.folder if settings.templates else None
        if folder and not folder.is_dir():
            raise BadSettings(f"templates.folder: {folder} is not a folder")
        self.templates = Templates(folder)
        public_url = settings.gateway.public_url
        self.adapters: dict[str, Adapter[Any, Any]] = {
            name: adapter_class(provider.kind)(
                provider, public_url and f"{public_url}/webhooks/{name}"
            )
            for name, provider in settings.providers.items()
        }
        self.from_addresses = {
            (name, provider): self._from_address(name, sender, provider)
            for name, sender in settings.senders.items()
            for provider in sender.providers
        }
        for source in settings.sources:
            self._check_confirmations(source)
        self._check_unsubscribe_links()
        self.redirects: dict[str, str] = {}
        """`staging.redirect`, as each provider that can reach it spells it."""
        for channel, address in settings.staging.redirect.items() if settings.staging else ():
            self._add_redirect(channel, address)

    def require_encryption_choice(self) -> None:
        if self.settings.encryption.enabled and not self.codec.encrypts:
            raise BadSettings(
                "encryption.keys: is required. Make a key with `openssl rand -base64 32`,"
                " or say `enabled = false` under [encryption]"
            )

    def sender_for(self, name: str | None, channel: Channel, source: str, purpose: str) -> str:
        """The sender that a request names or implies, if it is permitted."""
        senders = self.settings.senders
        if name is not None and name not in senders:
            raise InvalidRequest("sender", "is not in the workers' settings")
        objections = {
            candidate: _objection(senders[candidate], channel, source, purpose)
            for candidate in ([name] if name else senders)
        }
        permitted = [candidate for candidate, objection in objections.items() if not objection]
        if len(permitted) == 1:
            return permitted[0]
        if permitted:
            raise InvalidRequest("sender", f"is required, to choose from {', '.join(permitted)}")
        if name:
            raise InvalidRequest("sender", f"{name} does not allow this {objections[name]}")
        raise InvalidRequest("sender", f"none allows this source and purpose on channel {channel}")

    def address_hashes(self, channel: Channel, address: str) -> list[str]:
        """Keyed hashes of a normalised address. Store the first; search for any."""
        return self.codec.keyed_hashes(fold_address(channel, address).encode())

    def may_reach(self, channel: Channel, address: str) -> bool:
        """Whether `[staging]` lets a normalised address be sent to. The redirect always may."""
        if (staging := self.settings.staging) is None or staging.allows(channel, address):
            return True
        return any(
            bare_address(channel, redirect) == bare_address(channel, address)
            for provider, redirect in self.redirects.items()
            if self.adapters[provider].capabilities.channel is channel
        )

    async def close(self) -> None:
        await asyncio.gather(*(adapter.close() for adapter in self.adapters.values()))

    def _from_address(self, name: str, sender: Sender, provider: str) -> str:
        adapter = self.adapters.get(provider)
        if adapter is None:
            raise BadSettings(f"senders.{name}.providers: there is no [providers.{provider}]")
        if adapter.capabilities.channel is not sender.channel:
            raise BadSettings(f"senders.{name}.providers: {provider} cannot send {sender.channel}")
        try:
            return adapter.normalise_from(sender.from_)
        except ValueError as error:
            problem = error if sender.from_ else "is required"
            raise BadSettings(f"senders.{name}.from: {problem}") from None

    def _add_redirect(self, channel: Channel, address: str) -> None:
        """One provider is enough, as a device token or an endpoint belongs to only one."""
        names = [name for name, one in self.adapters.items() if one.capabilities.channel is channel]
        problems = []
        for name in names:
            try:
                self.redirects[name] = self.adapters[name].normalise(address)
            except ValueError as error:
                problems.append(error)
        if names and len(problems) == len(names):
            raise BadSettings(f"staging.redirect.{channel}: {problems[0]}")

    def _check_unsubscribe_links(self) -> None:
        with_topic = [name for name, purpose in self.settings.purposes.items() if purpose.topic]
        public_url = self.settings.gateway.public_url
        if with_topic and public_url and (problem := public_url_problem(public_url)):
            raise BadSettings(
                f"gateway.public_url: {problem}, because purposes.{with_topic[0]} has a topic"
                " and its unsubscribe links lead to the gateway"
            )

    def _check_confirmations(self, source: str) -> None:
        if source == OWN_SOURCE:
            raise BadSettings(f"sources.{source}: that name is kept for Onceward's confirmations")
        settings = self.settings.sources[source]
        if settings.confirm_to is None:
            return
        try:
            sender = self.sender_for(
                settings.confirm_sender, Channel.WEBHOOK, OWN_SOURCE, CONFIRMATION_PURPOSE
            )
            for provider in self.settings.senders[sender].providers:
                self.adapters[provider].normalise(settings.confirm_to)
        except InvalidRequest as error:
            raise BadSettings(
                f"sources.{source}.confirm_sender: {error.problem} (confirmations are webhooks"
                f" with source {OWN_SOURCE} and purpose {CONFIRMATION_PURPOSE})"
            ) from None
        except ValueError as error:
            raise BadSettings(f"sources.{source}.confirm_to: {error}") from None


def _objection(sender: Sender, channel: Channel, source: str, purpose: str) -> str | None:
    if sender.channel is not channel:
        return "channel"
    asked = {"source": source, "purpose": purpose}
    return next((field for field, value in asked.items() if not sender.allows(field, value)), None)
