"""For each code of a held notification: what holds it, and whether anyone must act."""

from typing import NamedTuple

from onceward.record import Outcome
from workflows.lifecycle.facts import NOT_NOW, HoldCode

YES, IF_IT_LASTS, NO = "Yes", "Only if it lasts", "No"


class Hold(NamedTuple):
    cause: str
    must_act: str
    advice: str


_FAILED_CALL = Hold(
    "a failed call",
    IF_IT_LASTS,
    "It is tried again by itself. `onceward status` shows whether the provider is down.",
)
HOLDS: dict[str, Hold] = {
    HoldCode.PAUSED: Hold(
        "a pause",
        "Yes, when the pause should end",
        "Ask whoever paused it, then run `onceward resume`.",
    ),
    HoldCode.BREAKER: Hold(
        "an outage at the provider",
        IF_IT_LASTS,
        "It goes out when the provider is back. For a long outage, add a provider to its sender.",
    ),
    HoldCode.ACCOUNT_FAULT: Hold(
        "a fault in the provider account",
        YES,
        "Correct the key, credit or sender that the provider refuses. It then goes out by itself.",
    ),
    HoldCode.UNRECOGNISED_REFUSAL: Hold(
        "an unrecognised refusal",
        YES,
        "Read the provider's answer. If it is about the account, correct that."
        " If it is about this message, `abandon` it.",
    ),
    HoldCode.RATE_LIMITED: Hold(
        "the provider's rate limit", NO, "It goes out when the provider allows."
    ),
    HoldCode.RATE: Hold("the rate in the settings", NO, "It goes out in its turn."),
    HoldCode.BUSY: Hold(
        "busy workers",
        IF_IT_LASTS,
        "It goes out in its turn. More workers, or a higher `concurrency`, shorten the wait.",
    ),
    HoldCode.DRAINING: Hold("the backlog ahead of it", NO, "It goes out in its turn."),
    HoldCode.EVIDENCE: Hold(
        "an event that has just arrived", NO, "The event may show that it was sent already."
    ),
    HoldCode.SETTINGS: Hold(
        "the settings", YES, "Correct the workers' settings. It then goes out by itself."
    ),
    HoldCode.MISSING_KEY: Hold(
        "a missing encryption key",
        YES,
        "Add the key to `[encryption]` in the workers' settings. It then goes out by itself.",
    ),
    HoldCode.REDIS: Hold(
        "a fault in Redis", YES, "Bring Redis back. `onceward status` names the fault."
    ),
    HoldCode.DATABASE: Hold(
        "a fault in the database",
        YES,
        "Bring the database back. `onceward status` names the fault.",
    ),
    HoldCode.TEMPORAL: Hold(
        "a failed call to Temporal",
        IF_IT_LASTS,
        "Check the Temporal server, and the namespace's rate limit.",
    ),
    HoldCode.FILE_STORE: Hold(
        "an attachment's store",
        YES,
        "Check that the store is up, and that workers may read it. It then goes out by itself.",
    ),
    HoldCode.WORKER_ERROR: Hold(
        "an error in a worker",
        IF_IT_LASTS,
        "Search the workers' logs for this workflow id, and finish any upgrade that is under way.",
    ),
    NOT_NOW: Hold(
        "the recipient's side, which said not now", NO, "It is tried again, ever less often."
    ),
    Outcome.RETRYABLE: _FAILED_CALL,
    Outcome.UNKNOWN: _FAILED_CALL,
}


def hold_of(code: str) -> Hold:
    return HOLDS.get(code, _FAILED_CALL)
