"""What an SMTP failure proves, and whose fault it is.

The stage says whether the message may have arrived. The reply says who is at fault: first by
its enhanced status code (`5.1.1`; RFC 3463), and by its words where relays share one code among
many causes. No table knows every relay, so a refusal that none of this fits is unrecognised.
"""

import re
import ssl
from dataclasses import dataclass, replace
from enum import Enum, auto

import aiosmtplib

from activities.providers.contract import Answer, Scope, Suppression
from activities.providers.http import NotSent
from onceward.record import Outcome

FAILURES = (aiosmtplib.SMTPException, OSError, NotSent)
"""What a conversation with a relay can raise. A time-out is an `OSError`."""


class Stage(Enum):
    LOGIN = auto()
    """From fetching a token and connecting, through TLS, to AUTH."""
    MAIL = auto()
    RCPT = auto()
    DATA = auto()
    FINAL_DOT = auto()


_SERVER_TROUBLE = Answer(Outcome.RETRYABLE)
_RATE_LIMIT = Answer(Outcome.RATE_LIMITED)
_NOT_NOW = Answer(Outcome.RETRYABLE, scope=Scope.RECIPIENT)
_ACCOUNT_FAULT = Answer(Outcome.ACCOUNT_FAULT)
_SENDER_FAULT = Answer(Outcome.ACCOUNT_FAULT, scope=Scope.SENDER)
_DOMAIN_FAULT = Answer(Outcome.ACCOUNT_FAULT, scope=Scope.ROUTE)
_REJECTED = Answer(Outcome.REJECTED)
_DEAD_ADDRESS = Answer(Outcome.REJECTED, suppress=Suppression.BOUNCE)
_UNRECOGNISED = Answer(Outcome.REJECTED, recognised=False)

# Each pattern is searched for in a reply's lower-case words.
_GREYLISTED = r"gr[ae]y[ -]?list"
_OUR_HOST_REFUSED = r"client host .*(rejected|blocked)|helo command rejected"
_SENDER_REFUSED = (
    r"sender address rejected|sender verify failed|verified sender identity"
    r"|sendasdenied|send as this sender"  # Microsoft 365
)
_RELAYING_REFUSED = r"relay(ing| access)? (denied|not permitted)|unable to relay"
_ACCOUNT_STOPPED = (
    r"sending (paused|suspended)"  # Amazon SES
    r"|submission.*quotaexceeded"  # Microsoft 365: the daily limit, or our own mailbox is full
    r"|daily .*(limit|quota)|sending (limit|quota)|credits exceeded"
)
_TOO_FAST = r"rate.?limit|too much mail|relay limit|connections limit|too many (messages|connec)"
_ABOUT_THE_SERVER = r"\b(server|system|local|storedrv|ip|limit|too many|service unavailable)\b"
_MAILBOX_FULL = r"mailbox (is )?full|over quota"
_NO_SUCH_USER = r"user unknown|unknown user|no such (user|mailbox)"
_A_POLICY = r"block|spam|policy|denied"
_TOO_LARGE = r"too (big|large)|message size"


@dataclass(frozen=True)
class _Reply:
    stage: Stage
    code: int
    status: str
    """The enhanced code without its class: `1.1` for 5.1.1. Empty if there is none."""
    words: str

    @classmethod
    def of(cls, stage: Stage, code: int, text: str) -> _Reply:
        status = re.match(r"#?[45]\.(\d+\.\d+)", text)
        # Replies quote addresses, and `rate-limit@example.com` must not decide the reading.
        words = re.sub(r"<[^<>]*>|\S*@\S*|https?://\S*", " ", text.lower())
        return cls(stage, code, status[1] if status else "", " ".join(words.split()))

    def says(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.words))


def quoted(code: int, text: str) -> str:
    return f"{code} {' '.join(text.encode(errors='replace').decode().split())}"


def judge_failure(stage: Stage, error: Exception) -> Answer:
    if isinstance(error, NotSent):
        return error.answer
    if isinstance(error, aiosmtplib.SMTPResponseException):
        return judge_reply(stage, error.code, error.message)
    if not isinstance(error, FAILURES):  # its text could quote anything
        outcome = Outcome.UNKNOWN if stage is Stage.FINAL_DOT else Outcome.RETRYABLE
        return Answer(outcome, "adapter_error", type(error).__name__)
    code = "timeout" if isinstance(error, TimeoutError) else "connection_lost"
    detail = str(error) or "no answer in time"
    if stage is Stage.FINAL_DOT:
        # RFC 5321 says to retry here, which is how duplicates are made.
        return Answer(Outcome.UNKNOWN, code, detail)
    if stage is Stage.LOGIN:
        cause = error.__cause__
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            return Answer(Outcome.ACCOUNT_FAULT, "tls_refused", detail)
        if not isinstance(error, OSError):  # the server offers no STARTTLS, or no AUTH
            return Answer(Outcome.ACCOUNT_FAULT, "not_offered", detail)
        code = "no_connection"
    return Answer(Outcome.RETRYABLE, code, detail)


def judge_reply(stage: Stage, code: int, text: str, *, has_copies: bool = False) -> Answer:
    """Read a reply that is not the one that the stage needs."""
    detail = quoted(code, text)
    if not 400 <= code < 600:
        outcome = Outcome.UNKNOWN if stage is Stage.FINAL_DOT else Outcome.RETRYABLE
        return Answer(outcome, "bad_reply", detail)
    reply = _Reply.of(stage, code, text)
    reading = _read_4xx(reply) if code < 500 else _read_5xx(reply, has_copies)
    return replace(reading, code=f"smtp_{code}", detail=detail)


def passes_in_minutes(code: int, text: str) -> bool:
    """Whether a refusal at RCPT is like greylisting, and not like a full mailbox or a typo."""
    reply = _Reply.of(Stage.RCPT, code, text)
    lasts = reply.status in ("1.1", "1.2", "2.2", "5.3") or reply.says(_MAILBOX_FULL)
    return code in (450, 451) and not lasts


def _read_4xx(reply: _Reply) -> Answer:
    if reply.code == 454 and reply.says("throttling"):  # Amazon SES
        return _RATE_LIMIT
    if reply.stage is Stage.LOGIN and reply.says("credits"):  # SendGrid
        return _ACCOUNT_FAULT
    if reply.code == 421 or reply.stage is Stage.LOGIN:
        return _SERVER_TROUBLE
    if reply.stage is not Stage.MAIL and reply.says(_GREYLISTED):
        return _NOT_NOW
    if reply.says(_OUR_HOST_REFUSED):
        return _SERVER_TROUBLE
    if reply.says(_TOO_FAST) and not reply.says("receiving mail"):
        return _RATE_LIMIT
    if fault := _fault_of_ours(reply):
        return fault
    return _NOT_NOW if _recipient_says_not_now(reply) else _SERVER_TROUBLE


def _recipient_says_not_now(reply: _Reply) -> bool:
    if reply.stage is Stage.MAIL:
        return False
    at_rcpt = reply.stage is Stage.RCPT
    if reply.status.startswith(("1.", "2.")) or (at_rcpt and reply.says(_MAILBOX_FULL)):
        return True
    if reply.status in ("4.3", "4.4"):  # no DNS answer or no route for the recipient's domain
        return at_rcpt
    if reply.status not in ("", "7.1") or reply.says(_ABOUT_THE_SERVER):
        return False
    # Many greylisters do not name themselves, and say only this much.
    return reply.code == 450 or (reply.code == 451 and (at_rcpt or reply.says("try again later")))


def _read_5xx(reply: _Reply, has_copies: bool) -> Answer:
    if reply.stage is Stage.LOGIN or reply.code in (530, 535) or reply.says(_OUR_HOST_REFUSED):
        return _ACCOUNT_FAULT
    if fault := _fault_of_ours(reply):
        return fault
    if reply.status in ("2.3", "3.4") or (reply.code == 552 and reply.says(_TOO_LARGE)):
        return _REJECTED
    if reply.stage is Stage.MAIL:
        # A bare 552 here answers the size that we declared (RFC 1870).
        return _REJECTED if (reply.code, reply.status) == (552, "") else _SENDER_FAULT
    if reply.stage is Stage.RCPT:
        return _read_refused_recipient(reply)
    if reply.status == "2.2":
        return _NOT_NOW
    # After DATA, a reply does not say which of several recipients it means.
    return _REJECTED if reply.status == "1.1" and not has_copies else _UNRECOGNISED


def _read_refused_recipient(reply: _Reply) -> Answer:
    if reply.status == "7.1" and reply.says("recipient address rejected: access denied"):
        return _ACCOUNT_FAULT  # Postfix's answer to a client that none of its rules permits
    if (reply.code, reply.status) == (552, "5.3"):  # too many recipients: RFC 5321, 4.5.3.1.10
        return _SERVER_TROUBLE
    if reply.status == "2.2" or (reply.code, reply.status) == (552, ""):
        return _NOT_NOW
    if reply.says(_MAILBOX_FULL):
        return _NOT_NOW
    if reply.says(_A_POLICY):
        return _UNRECOGNISED
    if reply.status in ("1.1", "1.6", "1.10"):
        return _DEAD_ADDRESS
    # Final for this message, but a domain or a disabled mailbox can come back.
    if reply.status in ("1.2", "1.3", "2.1", "6.7") or reply.code == 556:  # 556: RFC 7504
        return _REJECTED
    return _REJECTED if reply.says(_NO_SUCH_USER) else _UNRECOGNISED


def _fault_of_ours(reply: _Reply) -> Answer | None:
    """These come at any stage: Postfix saves them for RCPT, and hosted relays for the final dot."""
    if reply.says(_ACCOUNT_STOPPED) or (reply.code >= 500 and reply.status == "4.5"):
        return _ACCOUNT_FAULT
    if reply.status in ("1.7", "1.8") or reply.says(_SENDER_REFUSED):
        return _SENDER_FAULT
    if reply.stage is Stage.RCPT and reply.says(_RELAYING_REFUSED):
        return _DOMAIN_FAULT
    return None
