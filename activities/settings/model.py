"""The contents of `onceward.toml`. See docs/settings.md."""

import re
from datetime import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    field_validator,
    model_validator,
)

from activities.database.engine import read_url
from activities.providers import adapter_class
from activities.providers.contract import ProviderSettings
from activities.recipients.keywords import Keywords
from activities.setting_types import (
    Duration,
    Listen,
    LongDuration,
    Name,
    Names,
    Plain,
    Secret,
    Section,
)
from activities.settings.attachments import AttachmentSettings
from activities.settings.gateway import GatewaySettings
from activities.settings.sources import SourceSettings, with_own_keys
from activities.settings.staging import StagingSettings
from activities.store.client import check_url
from onceward.codec import decode_key
from onceward.content import Channel
from onceward.fields import Label
from onceward.request import Priority, Source
from workflows.lifecycle.plan import OnUnknown

OWN_SOURCE = "onceward"
CONFIRMATION_PURPOSE = "confirmation"
SQLITE_FILE = "onceward.db"
_HOUR = 3600


def _is_key(key: SecretStr) -> SecretStr:
    decode_key(key.get_secret_value())
    return key


class RedisSettings(Section):
    url: Secret = SecretStr("redis://127.0.0.1:6379/0")
    prefix: Name = "onceward"

    @field_validator("url")
    @classmethod
    def _is_redis_url(cls, url: SecretStr) -> SecretStr:
        check_url(url.get_secret_value())
        return url


class DatabaseSettings(Section):
    url: Secret = SecretStr(f"sqlite:///{SQLITE_FILE}")
    keep_for: LongDuration = Field(400 * 24 * _HOUR, gt=0)

    @field_validator("url")
    @classmethod
    def _is_database_url(cls, url: SecretStr) -> SecretStr:
        read_url(url.get_secret_value())
        return url


class EncryptionSettings(Section):
    enabled: bool = True
    keys: dict[Name, Annotated[Secret, AfterValidator(_is_key)]] = {}
    require: bool = False
    """Refuse a notification whose start was not encrypted."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.keys and not self.enabled:
            raise ValueError("has keys and also `enabled = false`; remove one")
        if self.require and not self.keys:
            raise ValueError("has `require = true`, which needs `keys`")
        return self

    def revealed(self) -> dict[str, str]:
        return {key_id: key.get_secret_value() for key_id, key in self.keys.items()}


class Sender(Section):
    channel: Channel
    from_: Plain = Field("", alias="from")
    allow_from: list[Plain] = []
    """Patterns for the addresses that a request may name as its From, besides `from`."""
    providers: Names
    sources: Names
    purposes: Names

    def allows(self, field: str, value: str) -> bool:
        patterns = self.sources if field == "source" else self.purposes
        return any(fnmatchcase(value, pattern) for pattern in patterns)


class PrioritySettings(Section):
    expires_after: Duration = Field(gt=0)
    on_unknown: OnUnknown
    track_for: Duration = 72 * _HOUR


_PRIORITY_DEFAULTS = {
    Priority.CRITICAL: {"expires_after": "5m", "on_unknown": "resend"},
    Priority.NORMAL: {"expires_after": "72h", "on_unknown": "resend_if_absent"},
    Priority.BULK: {"expires_after": "7d", "on_unknown": "resend_if_absent"},
}


def _clock_time(value: Any) -> Any:
    if isinstance(value, time) or re.fullmatch(r"\d?\d:\d\d", str(value).strip()):
        return value if isinstance(value, time) else value.strip().zfill(5)
    raise ValueError('must be a time of day such as "21:00"')


class QuietHours(Section):
    start: Annotated[time, BeforeValidator(_clock_time)]
    end: Annotated[time, BeforeValidator(_clock_time)]
    timezone: ZoneInfo
    """For a request that names none."""
    channels: list[Channel] = [Channel.EMAIL, Channel.SMS, Channel.PUSH, Channel.CHAT]


class RecipientCap(Section):
    count: int = Field(ge=1)
    per: Duration = Field(gt=0)
    channels: list[Channel] = [Channel.EMAIL, Channel.SMS, Channel.PUSH]


class PurposeSettings(Section):
    topic: Name | None = None
    """What a person opts out of. Several purposes can share one."""
    essential: bool = False
    """It goes out despite an unsubscribe with no topic, or a complaint."""


class TemplateSettings(Section):
    folder: Path


class MetricsSettings(Section):
    listen: Listen | None = None


class _Kind(BaseModel):
    kind: Annotated[str, AfterValidator(lambda kind: adapter_class(kind) and kind)]


def _provider(table: Any) -> ProviderSettings:
    return adapter_class(_Kind.model_validate(table).kind).Settings.model_validate(table)


class Settings(Section):
    redis: RedisSettings = RedisSettings()
    database: DatabaseSettings = DatabaseSettings()
    gateway: GatewaySettings = GatewaySettings()
    encryption: EncryptionSettings = EncryptionSettings()
    metrics: MetricsSettings = MetricsSettings()
    providers: dict[Name, Annotated[ProviderSettings, PlainValidator(_provider)]] = {}
    senders: dict[Name, Sender] = {}
    priorities: dict[Priority, PrioritySettings] = Field({}, validate_default=True)
    sources: Annotated[dict[Source, SourceSettings], AfterValidator(with_own_keys)] = {}
    purposes: dict[Label, PurposeSettings] = {}
    keywords: Keywords = Keywords()
    templates: TemplateSettings | None = None
    attachments: AttachmentSettings = AttachmentSettings()
    quiet_hours: QuietHours | None = None
    recipient_cap: RecipientCap | None = None
    staging: StagingSettings | None = None

    @field_validator("priorities", mode="before")
    @classmethod
    def _over_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not all(isinstance(v, dict) for v in given.values()):
            raise ValueError("must hold tables, such as [priorities.normal]")
        return given | {
            name.value: defaults | given.get(name, {})
            for name, defaults in _PRIORITY_DEFAULTS.items()
        }
