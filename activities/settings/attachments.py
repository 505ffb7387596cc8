"""The `[attachments]` section."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, field_validator

from activities.attachments.location import SOURCE, Location
from activities.setting_types import AwsCredentials, BaseUrl, Plain, Section, listed


def _prefix(value: Any) -> Location:
    text = str(value).strip()
    if "*" in text:
        raise ValueError("takes no pattern. A prefix covers everything below it")
    prefix = Location.read(text)
    if any(part != SOURCE and set(part) & set("{}") for part in prefix.parts):
        raise ValueError(f"takes only {SOURCE} in braces, as a whole name between slashes")
    return prefix


Prefix = Annotated[Location, PlainValidator(_prefix)]


class S3Settings(AwsCredentials):
    """What is left out comes from the `AWS_*` variables, or from the machine's role."""

    region: Plain | None = None
    endpoint: BaseUrl | None = None


class AttachmentSettings(Section):
    allow: Annotated[list[Prefix], BeforeValidator(listed)] = []
    """The prefixes under which an attachment's `uri` may lie. Each may hold `{source}`."""
    store: Prefix | None = None
    """Where the gateway keeps large attachments. Default: a folder beside the SQLite file."""
    s3: S3Settings = S3Settings()

    @field_validator("allow")
    @classmethod
    def _sources_stay_apart(cls, allow: list[Location]) -> list[Location]:
        shared = [one for one in allow if not one.is_per_source]
        if any(own.is_per_source and own.key_under(one) for own in allow for one in shared):
            raise ValueError(
                f"has a prefix with {SOURCE} inside one that is open to every source."
                " Remove or narrow the wider one"
            )
        return allow

    @field_validator("store")
    @classmethod
    def _store_is_one_place(cls, store: Location | None) -> Location | None:
        if store and store.is_per_source:
            raise ValueError(f"takes no {SOURCE}. Each source's uploads are kept apart already")
        return store
