"""Keeps a notification's search attributes and memo in step with its record."""

from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from onceward import visibility
from onceward.record import Record, State
from workflows.lifecycle.plan import Plan
from workflows.lifecycle.state import RunState
from workflows.ui.actions import waits_for_a_person

OPERATOR_MEMO = "onceward"
_OUR_NAMES = frozenset(key.name for key in visibility.ATTRIBUTES)
_NEEDS_AN_OPERATOR = (State.PARKED, State.REVIEW)


class SearchIndex:
    def __init__(self) -> None:
        self._attributes: dict[SearchAttributeKey[Any], Any] = {}
        self._memo: dict[str, Any] | None = None
        # The UI's "Start Workflow Like This One" copies them from another notification.
        at_start = workflow.info().typed_search_attributes
        self._inherited = [pair.key for pair in at_start if pair.key.name in _OUR_NAMES]

    def clear_inherited(self) -> None:
        self._upsert({})

    def update(self, run: RunState) -> None:
        record, wanted = run.record, _attributes(run.record, run.plan)
        if run.version > 1 and record.state not in _NEEDS_AN_OPERATOR and waits_for_a_person(run):
            wanted[visibility.TAGS] = [*(wanted[visibility.TAGS] or ()), visibility.NEEDS_A_PERSON]
        changed = {
            key: value for key, value in wanted.items() if value != self._attributes.get(key)
        }
        self._upsert(changed)
        # With this in the list itself, a replay's preview needs no query per notification.
        if record.state in _NEEDS_AN_OPERATOR and (memo := _memo(record)) != self._memo:
            self._memo = memo
            workflow.upsert_memo({OPERATOR_MEMO: memo})

    def _upsert(self, changed: dict[SearchAttributeKey[Any], Any]) -> None:
        updates = [key.value_unset() for key in self._inherited if key not in changed]
        updates += [key.value_set(v) if v else key.value_unset() for key, v in changed.items()]
        self._inherited = []
        if updates:
            self._attributes |= changed
            workflow.upsert_search_attributes(updates)


def _attributes(record: Record, plan: Plan | None) -> dict[SearchAttributeKey[Any], Any]:
    if plan is None:
        return {visibility.STATE: record.state.value, visibility.TAGS: None}
    provider_ids = [one.provider_id for one in record.attempts if one.provider_id] or [
        one.provider_id for one in record.events[:1] if one.provider_id
    ]
    return {
        visibility.STATE: record.state.value,
        visibility.PRIORITY: plan.priority.value,
        visibility.CHANNEL: plan.channel.value,
        visibility.PROVIDER: _provider(record, plan),
        visibility.SOURCE: plan.source,
        visibility.PURPOSE: plan.purpose,
        visibility.BATCH: plan.batch,
        visibility.CUSTOMER: plan.customer,
        visibility.TAGS: [
            visibility.tag("key", plan.key),
            visibility.tag("to", plan.to_digest),
            *([visibility.tag("fallback", plan.fallback_digest)] if plan.fallback_digest else []),
            *(visibility.tag("id", provider_id) for provider_id in provider_ids[-2:]),
        ],
    }


def _provider(record: Record, plan: Plan) -> str:
    if not record.attempts:
        return plan.provider
    last = record.attempts[-1]
    return next(iter(last.possible_providers), last.provider)


def _memo(record: Record) -> dict[str, Any]:
    return {
        "code": record.code,
        "attempt": len(record.attempts),
        "maybe_sent": record.maybe_sent,
        "deadline": record.deadline and record.deadline.isoformat(),
        "since": record.timeline[-1].at.isoformat(),
    }
