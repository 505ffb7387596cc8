"""What a process counts. Labels are names from the settings or fixed words, never user data."""

from collections.abc import Collection
from itertools import product

from prometheus_client import Counter, Gauge, Histogram

from onceward.record import COULD_SEND, EventKind, Outcome, Rule, State
from onceward.request import Priority
from workflows.lifecycle.facts import HoldCode

CALLS = Counter("onceward_calls", "Provider calls", ["provider", "priority", "outcome"])
CALL_SECONDS = Histogram("onceward_call_seconds", "Time a provider took", ["provider"])
PERMITS = Counter("onceward_permitted_calls", "Calls made under a permit", ["provider", "rule"])
REFUSED_REQUESTS = Counter("onceward_refused_requests", "Refused or repeated starts", ["cause"])
FAILED_FALLBACKS = Counter("onceward_failed_fallbacks", "Fallbacks that could not be started")
CLOSED = Counter("onceward_closed", "Notifications that closed", ["state"])
STUCK_TRIES = Counter("onceward_stuck_tries", "Tries held by a fault on our side", ["code"])
LOOKUPS = Counter("onceward_lookups", "Searches of a provider's log", ["provider", "answer"])
WEBHOOKS = Counter("onceward_webhooks", "Requests to the gateway", ["provider", "result"])
EVENTS = Counter("onceward_events", "Events and replies filed", ["provider", "kind"])
UNMATCHED = Counter("onceward_unmatched_events", "Events that fit no notification", ["provider"])
UNMATCHED_OPT_OUTS = Counter("onceward_unmatched_opt_outs", "Opt-outs that fit no address")
SETTINGS_REFUSED = Gauge("onceward_settings_refused", "Whether the settings file has a mistake")

STUCK_CODES = (HoldCode.SETTINGS, HoldCode.MISSING_KEY, HoldCode.WORKER_ERROR, HoldCode.FILE_STORE)
"""The holds that no breaker, pause or store's gauge shows."""
WEBHOOK_RESULTS = ("accepted", "unverified", "too_large", "incomplete", "unavailable")


def start_at_zero(providers: Collection[str]) -> None:
    """Prometheus sees no increase in a series whose first sample is already 1."""
    series: dict[Counter | Histogram, list[Collection[str]]] = {
        CALLS: [providers, list(Priority), list(Outcome)],
        CALL_SECONDS: [providers],
        PERMITS: [providers, list(Rule)],
        REFUSED_REQUESTS: [("invalid", "conflict", "duplicate")],
        CLOSED: [set(State) - COULD_SEND - {State.DUPLICATE}],
        STUCK_TRIES: [STUCK_CODES],
        LOOKUPS: [providers, ("found", "absent", "failed", "no_control")],
        WEBHOOKS: [providers, WEBHOOK_RESULTS],
        EVENTS: [providers, (*EventKind, "reply")],
        UNMATCHED: [providers],
    }
    for metric, choices in series.items():
        for labels in product(*choices):
            metric.labels(*labels)
