"""One module per provider. Other packages add theirs through an entry point."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

from activities.providers.contract import Adapter

ENTRY_POINT_GROUP = "onceward.providers"

BUILT_IN = {
    "sendgrid": "sendgrid:SendGrid",
    "postmark": "postmark:Postmark",
    "resend": "resend:Resend",
    "ses": "ses:Ses",
    "mailgun": "mailgun:Mailgun",
    "smtp": "smtp:Smtp",
    "twilio": "twilio:Twilio",
    "messages-dev": "messages_dev:MessagesDev",
    "fcm": "fcm:Fcm",
    "apns": "apns:Apns",
    "slack": "slack:Slack",
    "apprise": "apprise:Apprise",
    "webhook": "webhook:StandardWebhook",
}


def adapter_class(kind: str) -> type[Adapter[Any, Any]]:
    """Import on demand, so that an unused provider's libraries need not be installed."""
    if kind in BUILT_IN:
        point = EntryPoint(kind, f"{__name__}.{BUILT_IN[kind]}", ENTRY_POINT_GROUP)
    elif kind in (installed := entry_points(group=ENTRY_POINT_GROUP)).names:
        point = installed[kind]
    else:
        raise ValueError(f"must be one of {', '.join([*BUILT_IN, *sorted(installed.names)])}")
    try:
        loaded: type[Adapter[Any, Any]] = point.load()
    except ModuleNotFoundError as error:
        raise ValueError(f"{kind} needs the package {error.name}, which is not installed") from None
    return loaded
