"""The `ONCEWARD` setting, and the `OPTIONS` of a mailer."""

from collections.abc import Mapping

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import InvalidMailer
from pydantic import ConfigDict, ValidationError

from onceward.fields import Label, Strict, problems
from onceward.request import Priority, Source


class Options(Strict):
    model_config = ConfigDict(alias_generator=str.upper)

    source: Source
    keys: dict[str, str] | None = None


class MailerOptions(Strict):
    purpose: Label = "transactional"
    priority: Priority = Priority.NORMAL
    sender: Label | None = None
    database: str | None = None


def read_options() -> Options:
    try:
        return Options.model_validate(getattr(settings, "ONCEWARD", {}))
    except ValidationError as error:
        raise ImproperlyConfigured(_described(error, "ONCEWARD")) from None


def read_mailer_options(given: Mapping[str, object], alias: str | None) -> MailerOptions:
    try:
        options = MailerOptions.model_validate(given)
    except ValidationError as error:
        raise InvalidMailer(_described(error, "OPTIONS"), alias=alias) from None
    if options.database and options.database not in settings.DATABASES:
        raise InvalidMailer('OPTIONS["database"] is not in DATABASES', alias=alias)
    return options


def _described(error: ValidationError, setting: str) -> str:
    return "; ".join(f'{setting}["{name}"] {problem}' for name, problem in problems(error))
