"""What a notification says, one model per channel."""

import re
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from onceward.attachment import Attachment as Attachment
from onceward.fields import Address, Json, Label, OneLine, Strict, Text, line
from onceward.template_content import TemplateContent as TemplateContent


class Channel(StrEnum):
    EMAIL = "email"
    SMS = "sms"
    PUSH = "push"
    CHAT = "chat"
    WEBHOOK = "webhook"


# A custom header must not change who gets the mail, whom it seems to be from, or how it is read.
_RESERVED_HEADER = re.compile(
    "to|cc|bcc|from|sender|subject|reply-to|date|message-id|received|return-path|mime-version"
    "|dkim-signature|content-.*|resent-.*|x-sg-.*|x-smtpapi|x-mailgun-.*|x-ses-.*|x-pm-.*"
    "|resend-.*|x-onceward-.*",
    re.IGNORECASE,
)

Addresses = Annotated[
    list[Address],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=20),
]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[!-9;-~]{1,76}$")]


class EmailContent(Strict):
    subject: Annotated[str, line(900), OneLine]
    text: Text | None = None
    html: Text | None = None
    from_address: Address | None = Field(
        None, description="In place of the sender's own From, if its settings allow it"
    )
    reply_to: Address | None = None
    cc: Addresses = []
    bcc: Addresses = []
    headers: dict[HeaderName, Annotated[str, line(900), OneLine]] = Field({}, max_length=30)
    attachments: list[Attachment] = Field([], max_length=20)
    unsubscribe_url: (
        Annotated[str, StringConstraints(pattern=r"^https://[!#-;=?-~]{1,900}$")] | None
    ) = Field(None, description="Your one-click unsubscribe endpoint (RFC 8058)")

    @field_validator("headers")
    @classmethod
    def _no_reserved_header(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if _RESERVED_HEADER.fullmatch(name):
                raise ValueError(f"{name} is reserved")
        if len({name.lower() for name in headers}) < len(headers):
            raise ValueError("names one header twice")
        return headers

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.text is None and self.html is None:
            raise ValueError("needs text or html")
        if self.unsubscribe_url and any(
            name.lower().startswith("list-unsubscribe") for name in self.headers
        ):
            raise ValueError("has both unsubscribe_url and a List-Unsubscribe header")
        return self


class SmsContent(Strict):
    text: Annotated[Text, Field(max_length=1600)]


class PushContent(Strict):
    title: Annotated[str, line(500), OneLine] | None = None
    text: Text | None = None
    data: dict[str, str] = {}
    badge: int | None = Field(None, ge=0, strict=True)
    sound: Label | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.title or self.text or self.data):
            raise ValueError("needs title, text or data")
        return self


class ChatContent(Strict):
    text: Annotated[Text, Field(max_length=40_000)]
    blocks: list[Json] = Field([], max_length=50, description="Slack's Block Kit, sent as it is")
    thread: Label | None = Field(None, description="The provider's id of the message to reply to")


class WebhookContent(Strict):
    type: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*$")]
    data: Json = {}


Content = EmailContent | SmsContent | PushContent | ChatContent | WebhookContent

CONTENT_MODELS: dict[Channel, type[Content]] = {
    Channel.EMAIL: EmailContent,
    Channel.SMS: SmsContent,
    Channel.PUSH: PushContent,
    Channel.CHAT: ChatContent,
    Channel.WEBHOOK: WebhookContent,
}


def read_content(channel: Channel, content: Any) -> Content | TemplateContent:
    """Choose the model by channel, so that an error names one field and not five guesses."""
    if isinstance(content, Strict):
        content = content.model_dump(exclude_defaults=True)
    if isinstance(content, dict) and content.get("template") is not None:
        return TemplateContent.model_validate(content)
    return CONTENT_MODELS[channel].model_validate(content)
