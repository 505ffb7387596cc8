"""A file that goes with an email."""

import base64
import binascii
from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator

from onceward.fields import Label, Strict


class Attachment(Strict):
    filename: Label
    content: str = Field(min_length=1, description="The file's bytes in base64")
    content_type: Annotated[str, StringConstraints(pattern=r"^[\w.+-]+/[\w.+-]+$")] | None = None
    content_id: Annotated[str, StringConstraints(pattern=r"^[\w.@-]{1,100}$")] | None = Field(
        None, description="Makes the file inline, for a cid: link in the HTML"
    )

    @classmethod
    def of(cls, filename: str, data: bytes, content_type: str | None = None) -> Self:
        encoded = base64.b64encode(data).decode()
        return cls(filename=filename, content=encoded, content_type=content_type)

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.content)

    @field_validator("content")
    @classmethod
    def _is_base64(cls, content: str) -> str:
        unwrapped = "".join(content.split())  # the base64 command wraps its lines
        try:
            base64.b64decode(unwrapped, validate=True)
        except (binascii.Error, ValueError):
            raise ValueError("is not base64") from None
        return unwrapped
