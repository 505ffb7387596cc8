"""The providers through which one message could go out."""

import re
from dataclasses import dataclass
from typing import Any

from activities.admission.from_address import is_same_address
from activities.admission.prepare import Prepared
from activities.attachments.checks import upload_seconds
from activities.holds import hold_ids
from activities.lookups.controls import account_of
from activities.lookups.text_match import same_text_group
from activities.providers.contract import Adapter, Message, Scope
from activities.recipients.addresses import mailbox
from activities.sending.rates import rate_buckets
from activities.settings.loaded import LoadedSettings
from activities.store.claim_script import Block, Option
from onceward.content import Channel, EmailContent, SmsContent
from workflows.lifecycle.facts import HoldCode
from workflows.lifecycle.steps import CallSpec


@dataclass(frozen=True, eq=False)
class ProviderOption:
    provider: str
    adapter: Adapter[Any, Any]
    message: Message[Any]
    breakers: dict[Scope, str]
    slot_hold: str
    same_text: str | None
    """Set if the provider's log can be searched only by recipient and text."""

    @property
    def account(self) -> str | None:
        return account_of(self.adapter) if self.adapter.capabilities.lookup else None

    @property
    def failure_hold(self) -> str:
        """The hold that an outage of this option counts against."""
        alone = self.adapter.capabilities.routes_fail_alone
        return self.breakers[Scope.ROUTE if alone else Scope.PROVIDER]

    def for_claim(
        self, to_hash: str, paused: frozenset[str], *, busy: bool, answers_ping: bool | None
    ) -> Option:
        takes_replies = self.adapter.capabilities.replies
        return Option(
            provider=self.provider,
            account=self.account,
            breakers=list(self.breakers.values()),
            failure_hold=self.failure_hold,
            slot_hold=self.slot_hold,
            busy=busy,
            answers_ping=answers_ping,
            timeout=int(self.adapter.settings.timeout * 1000),
            pause=pause_among([hold_ids.pause("provider", self.provider)], paused),
            rate=rate_buckets(self.adapter.settings),
            same_text=self.same_text,
            conversation=f"{to_hash}:{self.provider}" if takes_replies else None,
        )


def options_for(prepared: Prepared, spec: CallSpec, config: LoadedSettings) -> list[ProviderOption]:
    """In failover order, except that a provider which has just failed this message goes last."""
    pinned = spec.permit and spec.permit.provider
    providers = [name for name in prepared.from_by_provider if pinned in (None, name)]
    sender, options = _sender_in_holds(prepared, config), []
    extra_seconds = upload_seconds(prepared, spec.files)
    for name in sorted(providers, key=spec.failed_at.count):
        adapter = config.adapters[name]
        alone = adapter.capabilities.routes_fail_alone
        message = prepared.message(
            name, spec.reference, spec.attempt, spec.started_at, spec.deadline
        )
        if extra_seconds:
            adapter = adapter.with_timeout(adapter.settings.timeout + extra_seconds)
        route = adapter.route(message)
        by_text = adapter.capabilities.lookup == "text"
        options.append(
            ProviderOption(
                name,
                adapter,
                message,
                hold_ids.breakers(name, sender, route, routes_fail_alone=alone),
                hold_ids.slots(name, message.priority, route if alone else ""),
                same_text_group(config, name, message) if by_text else None,
            )
        )
    return options


def _sender_in_holds(prepared: Prepared, config: LoadedSettings) -> str:
    """A provider may refuse just one From address or template, so each has its own breakers."""
    content, parts = prepared.request.content, [prepared.sender]
    address = content.from_address if isinstance(content, EmailContent) else None
    if address and not is_same_address(address, config.settings.senders[prepared.sender].from_):
        # A helpdesk puts a ticket's number after a plus, which would make a breaker for each mail.
        email = re.sub(r'\+[^@"]*', "", mailbox(address).email)
        # A hold's id is stored plain, and the address may be a person's.
        parts += [email.rpartition("@")[2], config.address_hashes(Channel.EMAIL, email)[0][-8:]]
    if isinstance(content, EmailContent | SmsContent) and content.provider_template:
        parts += ["template", content.provider_template.name]
    return "/".join(parts)


def pause_among(holds: list[str], paused: frozenset[str]) -> Block | None:
    for hold in holds:
        if hold in paused:
            return Block(hold=hold, code=HoldCode.PAUSED, reason=hold_ids.pause_in_words(hold))
    return None
