"""The certificate for STARTTLS. It is read again when its files change, as after a renewal."""

import ssl
from pathlib import Path

import structlog

from activities.settings.loaded import BadSettings

log = structlog.get_logger()


class Certificate:
    def __init__(self, chain: Path, private_key: Path | None) -> None:
        self._files = [chain, private_key or chain]
        try:
            self._read_at, self._context = self._changed_at(), self._read()
        except OSError as error:
            raise BadSettings(
                "gateway.smtp_certificate: it and its private key must be readable PEM files,"
                f" with no password ({error.strerror})"
            ) from None

    def context(self) -> ssl.SSLContext:
        try:
            if (changed_at := self._changed_at()) != self._read_at:
                self._read_at = changed_at
                self._context = self._read()
        except OSError as error:  # a renewal may have written only one of the files so far
            log.warning("kept the previous SMTP certificate", cause=type(error).__name__)
        return self._context

    def _changed_at(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in self._files]

    def _read(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # With no password given, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(self._files[0], self._files[1], password="")
        return context
