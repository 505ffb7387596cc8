"""Values in the settings file, as people write them."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    PlainValidator,
    SecretStr,
    model_validator,
)

from onceward.fields import Matching

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(\d+(?:\.\d+)?)"
_UNIT = "(ms|s|m|h|d)"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    compact = value.replace(" ", "")
    if not re.fullmatch(f"({_NUMBER}{_UNIT})+|0", compact):
        raise ValueError('must be a duration such as "10s", "30m", "72h" or "7d"')
    return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(_NUMBER + _UNIT, compact))


def _per_second(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(f"{_NUMBER}/{_UNIT}", value.replace(" ", "")):
        return float(match[1]) / _UNIT_SECONDS[match[2]]
    raise ValueError('must be a rate such as "100/s", "6/m" or "1000/h"')


def _trimmed(value: Any) -> Any:
    if isinstance(value, str) and not (value := value.strip()):
        raise ValueError("is empty")
    return value


def listed(value: Any) -> Any:
    """One value may be written without the brackets of a list."""
    return [value] if isinstance(value, str) else value


def _web_address(url: str) -> str:
    if not re.match(r"https?://", url, re.IGNORECASE):
        raise ValueError("must start with https:// or http://")
    HttpUrl(url)
    return url


def _host_and_port(listen: Any) -> tuple[str, int]:
    found = re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", str(listen).strip())
    if not found or int(found[2]) > 65535:
        raise ValueError('must be a host and a port, such as "127.0.0.1:8480"')
    return found[1], int(found[2])


Name = Annotated[
    str, Matching(r"[A-Za-z0-9_.-]{1,64}", "must be up to 64 letters, digits, ., - and _")
]
Listen = Annotated[tuple[str, int], PlainValidator(_host_and_port)]
Duration = Annotated[
    float, BeforeValidator(_seconds), Field(ge=0, le=30 * _UNIT_SECONDS["d"], strict=True)
]
"""Seconds."""
LongDuration = Annotated[
    float, BeforeValidator(_seconds), Field(le=36_500 * _UNIT_SECONDS["d"], strict=True)
]
Rate = Annotated[float, BeforeValidator(_per_second), Field(gt=0, strict=True)]
"""Calls a second."""
Plain = Annotated[str, BeforeValidator(_trimmed)]
Secret = Annotated[SecretStr, BeforeValidator(_trimmed)]
Secrets = Annotated[list[Secret], BeforeValidator(listed), Field(max_length=2)]
"""One secret, or two while it is being rotated."""
Names = Annotated[list[Plain], BeforeValidator(listed), Field(min_length=1)]
Url = Annotated[Plain, AfterValidator(_web_address)]
BaseUrl = Annotated[Url, AfterValidator(lambda url: url.rstrip("/"))]


class AwsCredentials(Section):
    access_key_id: Plain | None = None
    secret_access_key: Secret | None = None
    session_token: Secret | None = None

    @model_validator(mode="after")
    def _are_whole(self) -> Self:
        pair = (self.access_key_id, self.secret_access_key)
        if not all(pair) and (any(pair) or self.session_token):
            raise ValueError("needs both access_key_id and secret_access_key, or no credentials")
        return self
