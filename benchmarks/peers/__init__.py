"""Other ways to send the same messages, each written as its own documentation suggests."""

import json
import os
import smtplib
from email.message import EmailMessage
from functools import cache

_FROM = "no-reply@bank.example"


@cache
def _providers():
    return json.loads(os.environ["PROVIDERS"])


def provider_of(request):
    """The settings of the provider that the request's sender uses."""
    name = request.get("sender", "bank-mail").removeprefix("bank-")
    return {"timeout": 10} | _providers()[name]


def http_call(request):
    """Arguments for an httpx POST to Twilio or SendGrid."""
    provider, content = provider_of(request), request["content"]
    if provider["kind"] == "twilio":
        account = provider["account_sid"]
        return {
            "url": f"{provider['base_url']}/2010-04-01/Accounts/{account}/Messages.json",
            "auth": (account, provider["auth_token"]),
            "timeout": provider["timeout"],
            "data": {"From": "+12025550100", "To": request["to"], "Body": content["text"]},
        }
    return {
        "url": f"{provider['base_url']}/v3/mail/send",
        "headers": {"authorization": f"Bearer {provider['api_key']}"},
        "timeout": provider["timeout"],
        "json": {
            "from": {"email": _FROM},
            "personalizations": [
                {"to": [{"email": request["to"]}], "custom_args": {"workflow_id": request["key"]}}
            ],
            "subject": content["subject"],
            "content": [{"type": "text/plain", "value": content["text"]}],
        },
    }


def send_by_smtp(request):
    provider, content, message = provider_of(request), request["content"], EmailMessage()
    message["From"], message["To"], message["Subject"] = _FROM, request["to"], content["subject"]
    message.set_content(content["text"])
    address = (provider["host"], provider["port"])
    with smtplib.SMTP(*address, "bank.example", timeout=provider["timeout"]) as relay:
        relay.login(provider["username"], provider["password"])
        relay.send_message(message)
