"""Stores a mail's notifications, and words the reply."""

import asyncio
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from activities.attachments.uploads import LARGEST_INLINE_BYTES
from onceward.client import Submission
from onceward.concurrency import map_concurrently
from onceward.errors import InvalidRequest, KeyConflict, OncewardError
from workers.gateway.intake.errors import TooLarge, as_try_later
from workers.gateway.intake.room import MEDIUM_BYTES
from workers.gateway.intake.shared import Intake
from workers.gateway.intake.starter import AT_ONCE, Checked
from workers.gateway.smtp.mail import Mail, read_mail

MAX_BYTES_FOR_ALL = 256 * 1024 * 1024
"""A mail's size times its recipients, since each gets a stored copy of its own."""
_LONGEST_LINE = 480
_QUICK_BYTES = 2048
"""Up to here, handing a mail to a thread would cost about as much as parsing it."""
# Parsing takes six times a mail's size in memory, and a second thread would make it no quicker.
_FOR_LARGE_MAILS = ThreadPoolExecutor(1)


async def store_mail(intake: Intake, source: str, recipients: list[str], data: bytearray) -> str:
    """Every recipient is checked before any is started, as one reply must do for all."""
    if len(data) * len(recipients) > MAX_BYTES_FOR_ALL:
        most = MAX_BYTES_FOR_ALL // len(data)
        raise TooLarge("mail", f"at this size it can have at most {most} recipients")
    called_at, at_once = time.monotonic(), min(len(recipients), AT_ONCE)
    checks_at_once = 1 if len(data) > LARGEST_INLINE_BYTES else at_once
    settings = intake.context.config.settings.sources.get(source)
    mail = await _read(data, settings.purpose if settings else None)
    data_key = await intake.context.data_key()
    stored: list[Submission] = []

    async def check(address: str) -> Checked:
        return await intake.starter.check(source, mail.request_for(address, data_key))

    async def start(checked: Checked) -> Submission:
        started = await intake.starter.start(checked, called_at, among=len(recipients))
        stored.append(started)
        return started

    checked = await map_concurrently(recipients, check, checks_at_once)
    try:
        started = await map_concurrently(checked, start, at_once)
    except KeyConflict as error:  # with a run so new that the database lacks its key
        if new := sum(not one.repeated for one in stored):
            return _reply("554 5.6.0", [str(error), f"{new} other recipients will get the mail"])
        raise
    lines = [
        f"{'repeated' if one.repeated else 'stored'} {quote(one.workflow_id, safe=':/@')}"
        for one in started
    ]
    return _reply("250 2.0.0", lines)


async def _read(data: bytearray, purpose: str | None) -> Mail:
    if len(data) <= _QUICK_BYTES:
        return read_mail(data, purpose)
    threads = _FOR_LARGE_MAILS if len(data) > MEDIUM_BYTES else None
    return await asyncio.get_running_loop().run_in_executor(threads, read_mail, data, purpose)


def refusal(error: OncewardError) -> str:
    if isinstance(error, InvalidRequest | KeyConflict):
        return _reply("552 5.3.4" if isinstance(error, TooLarge) else "554 5.6.0", [str(error)])
    return _reply("451 4.3.0", [str(as_try_later(error))])


def _reply(codes: str, texts: list[str]) -> str:
    """In short lines of ASCII, whatever a key or a header's name holds."""
    escaped = (text.encode("unicode_escape").decode() for text in texts)
    *others, last = (line for text in escaped for line in textwrap.wrap(text, _LONGEST_LINE))
    continued = codes.replace(" ", "-")
    return "\r\n".join([*(f"{continued} {line}" for line in others), f"{codes} {last}"])
