"""What a notification says, one model per channel."""

import re
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from onceward.attachment import Attachment as Attachment
from onceward.fields import Address, Json, Label, Matching, OneLine, Strict, Text, line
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
    "|dkim-signature|content-(?!language$).*|resent-.*|x-sg-.*|x-smtpapi|x-mailgun-.*|x-ses-.*"
    "|x-pm-.*|resend-.*|x-onceward-.*",
    re.IGNORECASE,
)

_LONGEST_MAIL_LINE = 998


def _foldable(name: str, value: str) -> str:
    """A header that is too long for one line can be broken only before a space."""
    room = _LONGEST_MAIL_LINE - len(f"{name}: ")
    if len(value) <= room:
        return value
    if name.lower() in ("references", "in-reply-to"):  # a space between two ids changes nothing
        value = value.replace("><", "> <")
    if any(len(word) > room for word in re.findall(r"[ \t]*[^ \t]+", value)):
        raise ValueError(f"{name} has more than {room} characters without a space")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _unless_templated(text: Any, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if text != "":
        return check(text)
    # A template that was not valid is missing from the data, and has an error of its own.
    if info.data.get("provider_template", "invalid") is None:
        raise ValueError("is required")
    return text


Addresses = Annotated[list[Address], BeforeValidator(_listed), Field(max_length=20)]
HeaderName = Annotated[
    str,
    Matching(
        r"[!-9;-~]{1,76}",
        "must be a header's name: up to 76 ASCII characters, with no space or colon",
    ),
]
HeaderValue = Annotated[str, line(8000), OneLine]
HttpsUrl = Annotated[
    str,
    Matching(
        r"https://[!#-;=?-~]{1,900}",
        "must be an https:// URL of up to 900 ASCII characters, with no spaces",
    ),
]
AppUrl = Annotated[
    str,
    Matching(
        r"[A-Za-z][A-Za-z0-9+.-]*://[!#-;=?-~]{1,900}",
        "must be a URL such as https://shop.example/orders or shop://orders, in ASCII",
    ),
]
TemplateName = Annotated[
    str,
    Matching(
        r"[A-Za-z0-9_.-]{1,64}",
        "must be a name from the settings: up to 64 letters, digits, _, . and -",
    ),
]
Tag = Annotated[str, Matching(r"[!-~]([ -~]{0,126}[!-~])?", "must be 1 to 128 ASCII characters")]
EventType = Annotated[
    str,
    Matching(
        r"[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*",
        "must be words of letters, digits and _, joined by dots, such as payment.received",
    ),
]


class ProviderTemplate(Strict):
    """A template that is kept at the provider, which also fills it in."""

    name: TemplateName = Field(description="Each provider's settings give its id for this name")
    variables: Json = {}


class EmailContent(Strict):
    provider_template: ProviderTemplate | None = None
    subject: Annotated[str, line(900), OneLine, WrapValidator(_unless_templated)] = Field(
        default_factory=str,
        validate_default=True,
        description="Required, unless there is a provider_template",
    )
    text: Text | None = None
    html: Text | None = None
    from_address: Address | None = Field(
        None, description="In place of the sender's own From, if its settings allow it"
    )
    reply_to: Address | None = None
    cc: Addresses = []
    bcc: Addresses = []
    headers: dict[HeaderName, HeaderValue] = Field({}, max_length=30)
    attachments: list[Attachment] = Field([], max_length=20)
    unsubscribe_url: HttpsUrl | None = Field(
        None, description="Your one-click unsubscribe endpoint (RFC 8058)"
    )
    provider_tags: Annotated[list[Tag], BeforeValidator(_listed)] = Field(
        [], max_length=10, description="Labels for the provider's own reports"
    )

    @field_validator("provider_tags")
    @classmethod
    def _each_tag_once(cls, tags: list[str]) -> list[str]:
        return list(dict.fromkeys(tags))

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if _RESERVED_HEADER.fullmatch(name):
                raise ValueError(f"{name} is reserved")
        if len({name.lower() for name in headers}) < len(headers):
            raise ValueError("names one header twice")
        return {name: _foldable(name, value) for name, value in headers.items()}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.provider_template and (self.text or self.html):
            raise ValueError("takes no text or html beside a provider_template")
        if not (self.provider_template or self.text or self.html):
            raise ValueError("needs text or html")
        if self.unsubscribe_url and any(
            name.lower().startswith("list-unsubscribe") for name in self.headers
        ):
            raise ValueError("has both unsubscribe_url and a List-Unsubscribe header")
        return self


class SmsContent(Strict):
    provider_template: ProviderTemplate | None = None
    text: Annotated[Text, Field(max_length=1600), WrapValidator(_unless_templated)] = Field(
        default_factory=str,
        validate_default=True,
        description="Required, unless there is a provider_template",
    )

    @model_validator(mode="after")
    def _has_one_wording(self) -> Self:
        if self.provider_template and self.text:
            raise ValueError("takes no text beside a provider_template")
        return self


class PushContent(Strict):
    title: Annotated[str, line(500), OneLine] | None = None
    text: Text | None = None
    data: dict[str, str] = {}
    badge: int | None = Field(None, ge=0, strict=True)
    sound: Label | None = None
    image_url: HttpsUrl | None = Field(None, description="A picture that the device downloads")
    link_url: AppUrl | None = Field(None, description="What a tap opens")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.title or self.text or self.data):
            raise ValueError("needs title, text or data")
        if (self.image_url or self.link_url) and not (self.title or self.text):
            raise ValueError("needs a title or text with an image_url or a link_url")
        return self


class ChatContent(Strict):
    text: Annotated[Text, Field(max_length=40_000)]
    blocks: list[Json] = Field([], max_length=50, description="Slack's Block Kit, sent as it is")
    thread: Label | None = Field(None, description="The provider's id of the message to reply to")


class WebhookContent(Strict):
    type: EventType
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
