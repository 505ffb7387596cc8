"""An email backend that writes to the outbox."""

import logging
from collections.abc import Sequence
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error as DatabaseError

from onceward.django import outbox
from onceward.django.mail_requests import requests_of
from onceward.django.options import read_options
from onceward.errors import InvalidRequest

log = logging.getLogger("onceward")


class EmailBackend(BaseEmailBackend):
    def __init__(
        self, fail_silently: bool = False, *, using: str | None = None, **others: Any
    ) -> None:
        super().__init__(fail_silently=fail_silently, **others)
        self._using = using

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Return how many were written. Each of those gets its workflow ids as `onceward_ids`."""
        options, written = read_options(), 0
        for message in email_messages:
            if not message.recipients():
                continue
            try:
                ids = outbox.add_all(requests_of(message, options), using=self._using)
            except (InvalidRequest, DatabaseError) as error:
                if not self.fail_silently:
                    raise
                # A database's error can quote the row. An ERROR could be mailed to the admins.
                cause = error if isinstance(error, InvalidRequest) else type(error).__name__
                log.warning("An email was not written to the outbox: %s", cause)
            else:
                vars(message)["onceward_ids"] = ids
                written += 1
        return written
