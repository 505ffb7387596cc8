"""An email backend that writes to the outbox."""

import logging
from collections.abc import Sequence
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error as DatabaseError

from onceward.django import outbox
from onceward.django.mail_requests import requests_of
from onceward.django.options import MailerOptions, read_mailer_options
from onceward.errors import OncewardError

log = logging.getLogger("onceward")


class EmailBackend(BaseEmailBackend):
    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, **options: Any
    ) -> None:
        super().__init__(alias=alias)
        self.fail_silently = fail_silently
        # Django's deprecated `get_connection` passes on what was meant for SMTP, such as a login.
        if alias is None or "_ignore_unknown_kwargs" in options:
            options = {k: v for k, v in options.items() if k in MailerOptions.model_fields}
        self._options = read_mailer_options(options, alias)

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Return how many were written. Each of those gets its workflow ids as `onceward_ids`."""
        options, written = self._options, 0
        for message in email_messages:
            if not message.recipients():
                continue
            try:
                ids = outbox.add_all(requests_of(message, options), using=options.database)
            except (OncewardError, DatabaseError) as error:
                if not self.fail_silently:
                    raise
                # A database's error can quote the row. An ERROR could be mailed to the admins.
                cause = error if isinstance(error, OncewardError) else type(error).__name__
                log.warning("An email was not written to the outbox: %s", cause)
            else:
                vars(message)["onceward_ids"] = ids
                written += 1
        return written
