"""The `[gateway]` section."""

import re
from ipaddress import ip_address
from pathlib import Path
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


def _is_absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("must be the full path of a PEM file")
    return path


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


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
    """Of a provider's webhook."""
    codec: CodecEndpointSettings | None = None
    smtp_listen: Listen | None = None
    # Paths, so that workers can share the settings without being given the private key.
    smtp_certificate: Annotated[Path, AfterValidator(_is_absolute)] | None = None
    smtp_private_key: Annotated[Path, AfterValidator(_is_absolute)] | None = None
    """Unless it is in the certificate's file."""

    @model_validator(mode="after")
    def _protects_smtp_logins(self) -> Self:
        if self.smtp_private_key and not self.smtp_certificate:
            raise ValueError("has smtp_private_key, which needs smtp_certificate")
        if self.smtp_listen and not (self.smtp_certificate or _is_loopback(self.smtp_listen[0])):
            raise ValueError(
                "smtp_listen is not on loopback, so logins need TLS."
                " Set smtp_certificate and smtp_private_key"
            )
        return self
