"""The `[gateway]` section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from activities.setting_types import BaseUrl, Listen, Names, Plain, Secret, Section, Url


def _is_long(token: SecretStr) -> SecretStr:
    if len(token.get_secret_value()) < 32:
        raise ValueError("must be at least 32 characters, as `openssl rand -base64 32` prints")
    return token


def _is_origin(url: str) -> str:
    if not re.fullmatch(r"https?://[^/*?#@]+", url := url.lower()):
        raise ValueError('must be a scheme and a host, such as "https://temporal.bank.example"')
    return url


def _is_protected(url: str) -> str:
    if not re.match(r"https://|http://(127\.0\.0\.1|localhost)(:\d+)?/", url):
        raise ValueError("must start with https://")
    return url


class JwtSettings(Section):
    jwks_url: Annotated[Url, AfterValidator(_is_protected)]
    issuer: Plain
    audience: Plain
    # Required, as an issuer and an audience can be shared with other companies.
    allow: dict[str, Names] = Field(min_length=1)
    """Each of these claims must match one of its patterns."""


class CodecEndpointSettings(Section):
    token: Annotated[Secret, AfterValidator(_is_long)] | None = None
    jwt: JwtSettings | None = None
    origins: list[Annotated[BaseUrl, AfterValidator(_is_origin)]] = []
    max_body_bytes: int = Field(8 * 1024 * 1024, gt=0)

    @model_validator(mode="after")
    def _has_authentication(self) -> Self:
        if not (self.token or self.jwt):
            raise ValueError("needs `token` or [gateway.codec.jwt]: it is never open to all")
        return self


class GatewaySettings(Section):
    listen: Listen = ("127.0.0.1", 8480)
    public_url: BaseUrl | None = None
    max_body_bytes: int = Field(2 * 1024 * 1024, gt=0)
    codec: CodecEndpointSettings | None = None
