"""The `[staging]` section: who may be sent to, and where the others' messages go."""

import hashlib
import re
from functools import cached_property
from typing import Annotated

from pydantic import AfterValidator

from activities.privacy.masking import mask_address
from activities.recipients.addresses import mailbox, phone_number
from activities.setting_types import Plain, Section
from onceward.content import Channel
from onceward.record import LeftOut

# It crosses nothing that divides an address or a URL, nor the % and ! by which mail is relayed.
_STAR = r"[\w.+=:'-]*"


def _in_normal_form(pattern: str) -> str:
    """Spelt as the addresses that it will be compared with."""
    if "@" in pattern:
        local, _, domain = pattern.rpartition("@")
        subdomains = "*." if domain.startswith("*.") else ""
        try:
            if re.fullmatch(r'[^\s<>@",;]+', local):
                normal = mailbox(f"x@{domain.removeprefix(subdomains)}").email
                return f"{local}@{subdomains}{normal.removeprefix('x@')}"
        except ValueError:
            pass
        raise ValueError('must be like "ann@bank.example", "*@bank.example" or "*@*.bank.example"')
    if pattern.startswith("+"):
        return re.sub(r"[\s().-]", "", pattern) if "*" in pattern else phone_number(pattern)
    if not pattern.strip("*"):
        raise ValueError('must be more than "*". To send to everyone, remove [staging]')
    if re.search(r"[\s,]", pattern):
        raise ValueError("must be one address, number with + and its country code, or name")
    return pattern


class StagingSettings(Section):
    allow: list[Annotated[Plain, AfterValidator(_in_normal_form)]] = []
    redirect: dict[Channel, Plain] = {}

    def allows(self, channel: Channel, address: str) -> bool:
        """`address` has been normalised by its adapter."""
        bare = bare_address(channel, address)
        return any(pattern.fullmatch(bare) for pattern in self._patterns)

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [
            re.compile(_STAR.join(map(re.escape, pattern.split("*"))), re.IGNORECASE | re.ASCII)
            for pattern in self.allow
        ]


def bare_address(channel: Channel, address: str) -> str:
    return mailbox(address).email.lower() if channel is Channel.EMAIL else address


def redirection(channel: Channel, recipient: str, redirect: str) -> LeftOut:
    """What the record says. The tag tells apart two redirects that look the same once masked."""
    tag = hashlib.sha256(bare_address(channel, redirect).encode()).hexdigest()[:4]
    is_name = channel in (Channel.CHAT, Channel.WEBHOOK)
    shown = redirect if is_name else f"{mask_address(channel, redirect)} #{tag}"
    reason = f"staging: redirected to {shown}"
    return LeftOut(field="to", index=0, address=mask_address(channel, recipient), reason=reason)


def redirection_in(left_out: list[LeftOut]) -> LeftOut | None:
    return next((one for one in left_out if one.field == "to"), None)
