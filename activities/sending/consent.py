"""Decides before a call who may get it, by `[staging]` and by the suppression list."""

import asyncio
import math
import time
from dataclasses import dataclass, field, replace

from activities.context import Context
from activities.database.connection import (
    TIMEOUT_SECONDS,
    URGENT_TIMEOUT_SECONDS,
    DatabaseUnavailable,
)
from activities.database.data_key import DataKeyLocked
from activities.database.opt_outs import Entry, OptOuts
from activities.privacy.masking import mask_address
from activities.providers.contract import Suppression
from activities.recipients.suppression import blocks
from activities.recipients.suppression_changes import SuppressionChanges
from activities.sending.loading import Sendable
from activities.sending.options import ProviderOption
from activities.sending.staging import Staged
from activities.settings.check_message import is_check_message
from activities.settings.model import PurposeSettings
from activities.settings.staging import redirection_in
from onceward.content import EmailContent
from onceward.record import LeftOut, Rule
from onceward.request import Priority
from workflows.lifecycle.facts import Suppressed

_CATCH_UP_EVERY_SECONDS = 1


@dataclass(frozen=True)
class Consent:
    refusal: Suppressed | None = None
    """Why nothing may be sent to the recipient."""
    left_out: list[LeftOut] = field(default_factory=list)
    voids_permit: bool = False
    """The permit is for an identical request, and its recipients would now be others."""

    def applied_to(self, option: ProviderOption) -> ProviderOption:
        content = option.message.content
        if not (gone := {(one.field, one.index) for one in self.left_out if one.field != "to"}):
            return option
        kept = {
            name: [one for i, one in enumerate(getattr(content, name)) if (name, i) not in gone]
            for name in ("cc", "bcc")
        }
        message = replace(option.message, content=content.model_copy(update=kept))
        return replace(option, message=message)


class ConsentReader:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._catching_up = asyncio.Lock()
        self._caught_up_at = -math.inf

    async def read(self, staged: Staged) -> Consent:
        """Raises if the list cannot be read, unless the notification is `critical`."""
        if staged.refusal:
            return Consent(refusal=Suppressed(code="staging", why=staged.refusal))
        sendable = staged.sendable
        request, spec, content = sendable.request, sendable.spec, sendable.request.content
        if spec.attempt > 1 and is_check_message(request):
            return Consent(refusal=Suppressed(code="check", why="a set-up check gets one call"))
        lists = {"cc": content.cc, "bcc": content.bcc} if isinstance(content, EmailContent) else {}
        copies = {(name, i): one for name, listed in lists.items() for i, one in enumerate(listed)}
        entries = await self._entries(sendable, [request.to, staged.to, *copies.values()])
        if entry := entries.get(request.to):
            unwanted = entry.reason in (Suppression.UNSUBSCRIBE, Suppression.COMPLAINT)
            return Consent(refusal=Suppressed(why=_reason(entry), unwanted=unwanted))
        if entry := entries.get(staged.to):
            why = f"the redirect address is suppressed: {_reason(entry)}"
            return Consent(refusal=Suppressed(code="staging", why=why))
        reasons = {one: _reason(entry) for one, entry in entries.items()} | staged.barred_copies
        # A copy that was left out stays out, so that a repeated call is the same call.
        still_out = [one for one in spec.left_out if one.field != "to"]
        earlier = {(one.field, one.index) for one in still_out}
        new = [
            LeftOut(
                field=name,
                index=index,
                address=mask_address(request.channel, address),
                reason=reasons[address],
            )
            for (name, index), address in copies.items()
            if address in reasons and (name, index) not in earlier
        ]
        must_be_identical = spec.permit and spec.permit.rule is Rule.PROVIDER_DEDUPLICATES
        differs = new or staged.redirection != redirection_in(spec.left_out)
        return Consent(
            left_out=([staged.redirection] if staged.redirection else []) + still_out + new,
            voids_permit=bool(differs and must_be_identical),
        )

    async def _entries(self, sendable: Sendable, addresses: list[str]) -> dict[str, Entry]:
        """The entry that blocks each address that is blocked."""
        request = sendable.request
        is_urgent = request.priority is Priority.CRITICAL
        timeout = URGENT_TIMEOUT_SECONDS if is_urgent else TIMEOUT_SECONDS
        try:
            if not is_urgent:
                await self._catch_up()
            data_key = await self._context.data_key(timeout)
            hashes = {one: data_key.address_hash(request.channel, one) for one in addresses}
            entries = await self._context.database.part(OptOuts).find(hashes.values(), timeout)
        except DatabaseUnavailable, DataKeyLocked:
            if is_urgent:
                return {}
            raise
        purpose = sendable.config.settings.purposes.get(request.purpose) or PurposeSettings()
        by_hash = {
            entry.address_hash: entry
            for entry in entries
            if entry.channel is request.channel and blocks(entry, request.priority, purpose)
        }
        return {address: by_hash[hashed] for address, hashed in hashes.items() if hashed in by_hash}

    async def _catch_up(self) -> None:
        """After an outage, the opt-outs that waited for the database go in before the backlog."""
        context = self._context
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS + 1), self._catching_up:
                if time.monotonic() - self._caught_up_at > _CATCH_UP_EVERY_SECONDS:
                    codec = context.config.codec
                    await SuppressionChanges(
                        context.store, context.database, codec
                    ).commit_waiting()
                    self._caught_up_at = time.monotonic()
        except TimeoutError:
            raise DatabaseUnavailable("opt-outs are still being written") from None


def _reason(entry: Entry) -> str:
    return f"{entry.reason} from {entry.topic}" if entry.topic else entry.reason.value
