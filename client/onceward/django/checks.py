"""Reports bad settings at start-up. Django's password reset hides an error from sending."""

from django.apps import apps
from django.core.checks import Error
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from onceward.django.options import read_options


def check_setup(**_: object) -> list[Error]:
    errors = []
    try:
        read_options().row_format()
    except ImproperlyConfigured as error:
        errors.append(Error(str(error), id="onceward.E001"))
    database = connections[router.db_for_write(apps.get_model("onceward", "OutboxRow"))]
    if database.vendor not in ("postgresql", "sqlite"):
        errors.append(Error("The outbox needs PostgreSQL or SQLite", id="onceward.E002"))
    return errors
