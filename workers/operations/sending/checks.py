"""The workers' own checks, made before anything is submitted, as far as the settings allow."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from activities.admission.prepare import (
    check_horizon,
    check_whole,
    check_zone,
    normalised,
    rendered,
)
from activities.admission.templates import Templates
from activities.attachments.checks import allowed_files
from activities.recipients.addresses import mailbox, phone_number
from activities.settings.file import find_settings, load_settings, require_settings
from activities.settings.loaded import BadSettings, LoadedSettings
from activities.settings.model import Settings
from activities.unsubscribe.links import PATH, Link
from onceward import Channel, Request
from onceward.bulk import as_json

# Only the workers' settings say whether a purpose has a topic, so a template may use the link.
_UNKNOWN_LINK = Link(f"https://gateway.example{PATH}/{'0' * 64}")
_WORKERS_SECTIONS = ("attachments", "gateway", "providers", "purposes", "senders", "templates")
_SECRET_NOT_AT_HAND = re.compile(r"[^\n]+: (the environment variable \S+ is not set|cannot read )")


@dataclass(frozen=True)
class CheckedRequest:
    request: Request
    """Normalised, and rendered if the templates are at hand."""
    sender: str | None
    from_: str | None = None


class RequestChecker:
    def __init__(self, config: Path | None) -> None:
        self.templates: Templates | None = None
        self.not_checked: str | None = None
        self._config: LoadedSettings | None = None
        self._now = datetime.now(UTC)
        if config:
            load_settings(config, only=())  # a file that was named must at least be one
        with suppress(BadSettings):
            section = load_settings(require_settings(config), ["templates"]).templates
            if section and section.folder.is_dir():
                self.templates = Templates(section.folder, watch=False)
        try:
            self._config = _workers_configuration(config)
        except BadSettings as error:
            cause = "; ".join(str(error).splitlines())
            self.not_checked = (
                f"{'' if self.templates else 'templates, '}senders' permissions, providers' limits,"
                " copies, fallbacks and addresses other than email and SMS were not checked, so a"
                f" worker may still refuse what passed here. Cause: {cause}"
            )
        else:
            self.templates = self._config.templates = self.templates or Templates(None)

    def check(self, request: Request) -> CheckedRequest:
        """Raises `InvalidRequest`."""
        as_json(request)  # for the size limit
        check_horizon(request, self._now)
        if self._config:
            prepared = check_whole(request, self._config).with_link_headers()
            allowed_files(prepared, self._config)
            from_ = next(iter(prepared.from_by_provider.values()))
            checked = CheckedRequest(prepared.request, prepared.sender, from_)
        else:
            checked = CheckedRequest(self._without_settings(request), request.sender)
        if checked.request.content is not request.content:
            checked.request.to_json()
        return checked

    def _without_settings(self, request: Request) -> Request:
        check_zone(request)
        if self.templates:
            request = rendered(request, self.templates, _UNKNOWN_LINK)
        if request.channel not in (Channel.EMAIL, Channel.SMS):
            return request
        # Some providers of texts also take an email address.
        is_email = request.channel is Channel.EMAIL or "@" in request.to
        to = normalised("to", mailbox if is_email else phone_number, request.to)
        return request.model_copy(update={"to": to})


def require_sound_settings(config: Path | None) -> None:
    """For a dry run. Having no file, or lacking a secret that it names, is not a fault."""
    if not (path := find_settings(config)):
        return
    load_settings(path, only=())
    for section in Settings.model_fields:  # one by one, so that a missing secret hides no fault
        with _unless_a_secret_is_missing():
            load_settings(path, [section])
    with _unless_a_secret_is_missing():
        LoadedSettings(load_settings(path, _WORKERS_SECTIONS))


@contextmanager
def _unless_a_secret_is_missing() -> Iterator[None]:
    try:
        yield
    except BadSettings as error:
        if not _SECRET_NOT_AT_HAND.match(str(error)):
            raise


def _workers_configuration(config: Path | None) -> LoadedSettings:
    path = require_settings(config)
    settings = load_settings(path, _WORKERS_SECTIONS)
    if not settings.senders:  # a caller's file, which holds only the key
        raise BadSettings(f"{path} has no senders")
    return LoadedSettings(settings)
