"""Content that a worker renders from a template."""

import re
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from onceward.fields import Json, Strict

_NAME = "[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_LOCALE = re.compile(
    r"(?P<tag>[A-Za-z]{2,3}([_-][A-Za-z0-9]{1,8}){0,8})"
    r"(\.[A-Za-z0-9_-]{1,20})?(@(?P<modifier>[A-Za-z]{1,20}))?"  # as in en_US.UTF-8 or sr_RS@latin
)
_SCRIPTS = {"latin": "Latn", "cyrillic": "Cyrl"}


class TemplateContent(Strict):
    """Content that a worker renders. Other fields, such as attachments, are added as they are."""

    model_config = ConfigDict(extra="allow")

    template: Annotated[str, Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
    locale: str | None = Field(None, description="A language tag, such as fr-CA")
    variables: Json = {}

    @field_validator("template")
    @classmethod
    def _names_a_folder(cls, template: str) -> str:
        if not re.fullmatch(_NAME, template):
            raise ValueError(
                "must be the name of a template's folder: up to 100 letters, digits, - and _,"
                " starting with a letter or a digit"
            )
        return template

    @field_validator("locale")
    @classmethod
    def _is_a_language_tag(cls, locale: str) -> str:
        if not (found := _LOCALE.fullmatch(locale.strip())):
            raise ValueError("must be one language tag, such as de, fr-CA or zh-Hant")
        if found["tag"] == locale:
            return locale  # as it was written, since a repeat of the key is compared with it
        language, *others = re.split("[_-]", found["tag"])
        return "-".join(filter(None, [language, _SCRIPTS.get(found["modifier"]), *others]))
