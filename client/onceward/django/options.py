"""The `ONCEWARD` setting."""

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from pydantic import ConfigDict, ValidationError

from onceward.errors import OncewardError
from onceward.fields import Label, Strict, problems
from onceward.keys import find_keys
from onceward.outbox.rows import RowFormat
from onceward.request import Priority, Source


class Options(Strict):
    model_config = ConfigDict(alias_generator=str.upper)

    source: Source
    keys: dict[str, str] | None = None
    email_purpose: Label = "transactional"
    email_priority: Priority = Priority.NORMAL
    email_sender: Label | None = None

    def row_format(self) -> RowFormat:
        try:
            return RowFormat(find_keys(self.keys), self.source)
        except (OncewardError, ValueError) as error:
            raise ImproperlyConfigured(f'ONCEWARD["KEYS"]: {error}') from None


def read_options() -> Options:
    try:
        return Options.model_validate(getattr(settings, "ONCEWARD", {}))
    except ValidationError as error:
        found = (f'ONCEWARD["{name}"] {problem}' for name, problem in problems(error))
        raise ImproperlyConfigured("; ".join(found)) from None
