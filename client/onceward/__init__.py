"""What a service imports to send notifications through Onceward.

The names here, and the modules that the docs name, are the public interface. The other modules
are shared with the workers or private, and can change in any release.
"""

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
    BadSetup,
    InvalidRequest,
    KeyConflict,
    MissingKey,
    NoAnswer,
    NotFound,
    OncewardError,
    Unavailable,
    Undecryptable,
)
from onceward.record import Answer, Decision, Record, State
from onceward.request import Fallback, Priority, Request

__all__ = [
    "Answer",
    "Attachment",
    "BadSetup",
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
    "MissingKey",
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
    "Undecryptable",
    "Verdict",
    "WebhookContent",
]
