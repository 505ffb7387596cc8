"""Wording that the parts of the page and the history's rows share."""

from onceward.markdown import literal
from onceward.record import Attempt, Outcome

_ENDINGS = {
    Outcome.ACCEPTED: "was accepted",
    Outcome.REJECTED: "was refused",
    Outcome.ACCOUNT_FAULT: "met an account fault",
    Outcome.RATE_LIMITED: "met a rate limit",
    Outcome.RETRYABLE: "failed",
    Outcome.UNKNOWN: "got no clear answer",
}


def ending(attempt: Attempt) -> str:
    return _ENDINGS[attempt.outcome]


def aside(text: str | None) -> str:
    return f" ({literal(text)})" if text else ""
