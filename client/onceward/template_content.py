"""Content that a worker renders from a template."""

from typing import Annotated

from pydantic import ConfigDict, StringConstraints

from onceward.fields import Json, Strict


class TemplateContent(Strict):
    """Content that a worker renders. Other fields, such as attachments, are added as they are."""

    model_config = ConfigDict(extra="allow")

    template: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")]
    locale: (
        Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{2,3}([_-][A-Za-z0-9]{2,8}){0,2}$")]
        | None
    ) = None
    variables: Json = {}
