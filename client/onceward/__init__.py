"""What a service imports to send notifications through Onceward."""

from onceward.blocking import BlockingClient
from onceward.bulk import Interrupted, Result, Summary, Verdict
from onceward.client import Client, Submission
from onceward.codec import Codec
from onceward.content import (
    Attachment,
    Channel,
    ChatContent,
    EmailContent,
    PushContent,
    SmsContent,
    TemplateContent,
    WebhookContent,
)
from onceward.errors import (
    InvalidRequest,
    KeyConflict,
    NoAnswer,
    NotFound,
    OncewardError,
    Unavailable,
)
from onceward.record import Decision, Record, State
from onceward.request import Fallback, Priority, Request

__all__ = [
    "Attachment",
    "BlockingClient",
    "Channel",
    "ChatContent",
    "Client",
    "Codec",
    "Decision",
    "EmailContent",
    "Fallback",
    "Interrupted",
    "InvalidRequest",
    "KeyConflict",
    "NoAnswer",
    "NotFound",
    "OncewardError",
    "Priority",
    "PushContent",
    "Record",
    "Request",
    "Result",
    "SmsContent",
    "State",
    "Submission",
    "Summary",
    "TemplateContent",
    "Unavailable",
    "Verdict",
    "WebhookContent",
]
