"""Reports bad settings at start-up. Django's password reset hides an error from sending."""

from collections.abc import Iterator

from django.apps import apps
from django.conf import settings
from django.core.checks import ERROR, WARNING, CheckMessage, Error
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from onceward.django.options import read_mailer_options, read_options
from onceward.errors import BadSetup
from onceward.outbox.rows import RowFormat

_BACKEND = "onceward.django.mail.EmailBackend"


def check_setup(**_: object) -> list[CheckMessage]:
    try:
        return [*_check_keys(), *_check_databases()]
    except ImproperlyConfigured as error:
        return [Error(str(error), id="onceward.E001")]


def _check_keys() -> Iterator[CheckMessage]:
    options = read_options()
    try:
        RowFormat.for_writing(options.keys)
    except BadSetup as error:
        # A developer must be able to run `makemigrations` while `onceward dev` is stopped.
        level = WARNING if settings.DEBUG else ERROR
        hint = 'In Django, `keys=` is ONCEWARD["KEYS"].'
        yield CheckMessage(level, str(error), hint, id="onceward.E002")


def _check_databases() -> Iterator[CheckMessage]:
    routed = router.db_for_write(apps.get_model("onceward", "OutboxRow"))
    names = {
        read_mailer_options(mailer.get("OPTIONS", {}), alias).database or routed
        for alias, mailer in getattr(settings, "MAILERS", {}).items()
        if mailer.get("BACKEND") == _BACKEND
    }
    for name in sorted(names or {routed}):
        if connections[name].vendor not in ("postgresql", "sqlite"):
            problem = f"The outbox needs PostgreSQL or SQLite, and the database {name!r} is neither"
            yield Error(problem, id="onceward.E003")
