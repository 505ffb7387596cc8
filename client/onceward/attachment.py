"""A file that goes with an email."""

import base64
import binascii
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from onceward.fields import MAX_LABEL, Matching, OneLine, Strict, line

MAX_ATTACHMENT_BYTES = 25 * 1024 * 1024
"""For the files of one message together."""

_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+")
# RFC 2045, less the forms that can hide a line break: escapes, and names that end in a star.
_PARAMETER = re.compile(
    r"""[ \t]*;[ \t]*([A-Za-z0-9_.-]+)=([A-Za-z0-9!#$%&'*+.^_`{|}~-]+|"[ !#-\[\]-~]*")"""
)
_LONGEST_PARAMETERS = 500


def _media_type(text: str) -> str:
    """Returns it as `type/subtype; name=value; name=value`."""
    bare = _TYPE.match(text := text.strip(" \t").removesuffix(";"))
    rest = text[bare.end() :] if bare else ""
    if not bare or rest.lstrip(" \t")[:1] not in ("", ";"):
        raise ValueError("must be a media type on one line, such as application/pdf")
    if len(rest) > _LONGEST_PARAMETERS:
        raise ValueError(f"has more than {_LONGEST_PARAMETERS} characters of parameters")
    if _PARAMETER.sub("", rest) or "=?" in rest:  # mail programs decode what follows "=?"
        raise ValueError(
            "must have its parameters in plain ASCII on one line, as in"
            " text/calendar; method=REQUEST; charset=utf-8"
        )
    parameters = _PARAMETER.findall(rest)
    if len({name.lower() for name, _ in parameters}) < len(parameters):
        raise ValueError("names one parameter twice")
    return "; ".join([bare[0], *(f"{name}={value}" for name, value in parameters)])


class Attachment(Strict):
    """It has either `content` or a `uri`."""

    filename: Annotated[str, line(MAX_LABEL), OneLine]
    content: str | None = Field(None, min_length=1, description="The file's bytes in base64")
    uri: Annotated[str, line(2000), OneLine] | None = Field(
        None, description="Where the workers can read the file: file:///path or s3://bucket/key"
    )
    content_type: Annotated[str, AfterValidator(_media_type)] | None = Field(
        None, description="A media type, which may have parameters"
    )
    content_id: (
        Annotated[
            str, Matching(r"[\w.@+$=%-]{1,200}", "must be up to 200 letters, digits and .@+$=%-_")
        ]
        | None
    ) = Field(None, description="Makes the file inline, for a cid: link in the HTML")

    @classmethod
    def of(cls, filename: str, data: bytes, content_type: str | None = None) -> Self:
        encoded = base64.b64encode(data).decode()
        return cls(filename=filename, content=encoded, content_type=content_type)

    @property
    def data(self) -> bytes:
        """The file's bytes. A worker reads a `uri` just before it gives the message to `send`."""
        if self.content is None:
            raise ValueError("the file at this attachment's uri has not been read")
        return binascii.a2b_base64(self.content)

    @field_validator("content", mode="before")
    @classmethod
    def _bytes_are_the_file(cls, content: Any) -> Any:
        is_binary = isinstance(content, bytes | bytearray | memoryview)
        return base64.b64encode(content).decode() if is_binary else content

    @field_validator("content")
    @classmethod
    def _is_base64(cls, content: str) -> str:
        unwrapped = "".join(content.split())  # the base64 command wraps its lines
        try:
            base64.b64decode(unwrapped, validate=True)
        except binascii.Error, ValueError:
            raise ValueError("is not base64") from None
        return unwrapped

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.content is None and self.uri is None:
            raise ValueError("needs content or a uri")
        if self.content is not None and self.uri is not None:
            raise ValueError("has both content and a uri; remove one")
        return self
