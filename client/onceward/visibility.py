"""The workflow type, its search attributes and its summary."""

import json

from temporalio.common import SearchAttributeKey

from onceward.markdown import literal
from onceward.request import Request

WORKFLOW_TYPE = "Notification"
_SUMMARY_BYTES = 400
"""Temporal's limit, for the summary as JSON with its encoding's name."""

STATE = SearchAttributeKey.for_keyword("OncewardState")
PRIORITY = SearchAttributeKey.for_keyword("OncewardPriority")
CHANNEL = SearchAttributeKey.for_keyword("OncewardChannel")
PROVIDER = SearchAttributeKey.for_keyword("OncewardProvider")
SOURCE = SearchAttributeKey.for_keyword("OncewardSource")
PURPOSE = SearchAttributeKey.for_keyword("OncewardPurpose")
BATCH = SearchAttributeKey.for_keyword("OncewardBatch")
CUSTOMER = SearchAttributeKey.for_keyword("OncewardCustomer")
# SQL visibility allows ten keywords a namespace, so the rest share one list.
TAGS = SearchAttributeKey.for_keyword_list("OncewardTags")
"""`key:<key>`, `id:<provider's id>`, and `to:` and `fallback:` with an address's keyed hash."""
NEEDS_A_PERSON = "needs:person"
"""A tag, for as long as a hold or a failed fallback waits for someone to act."""

ATTRIBUTES = (STATE, PRIORITY, CHANNEL, PROVIDER, SOURCE, PURPOSE, BATCH, CUSTOMER, TAGS)


def tag(name: str, value: str) -> str:
    return f"{name}:{value}"[:255]


def summary_of(request: Request) -> str:
    """In Markdown. It names nobody, as "Start Workflow Like This One" copies it for good."""
    start, text = f"A {request.priority} {request.channel}: ", request.summary or request.purpose
    while len(json.dumps(summary := start + literal(text))) > _SUMMARY_BYTES - 40:
        text = text[:-5] + "…"
    return summary
