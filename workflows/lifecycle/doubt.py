"""A doubt is the wait for evidence after a call that may have arrived."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from onceward.record import Lookup, Permit, Rule
from workflows.lifecycle.plan import DoubtPolicy, OnUnknown
from workflows.lifecycle.timing import last_try_by

_BRIEF_WAIT = timedelta(seconds=5)
_LOOKUP_GRACE = timedelta(minutes=1)


@dataclass
class Doubt:
    attempt: int
    rule: OnUnknown
    look_in: list[str]
    began_at: datetime
    settled_at: datetime
    """When an empty lookup starts to count."""
    give_up_at: datetime
    """When to stop waiting for that lookup."""
    needs_later_control: bool = False
    """An empty log counts only if it shows a message that was sent after this call."""
    lookup_asked: bool = False

    @classmethod
    def begin(cls, attempt: int, rule: OnUnknown, policy: DoubtPolicy, now: datetime) -> Doubt:
        wait, grace = timedelta(seconds=policy.settle), _LOOKUP_GRACE
        if rule == "resend":
            wait, grace = min(wait, _BRIEF_WAIT), _BRIEF_WAIT
        give_up_at = now + wait + (grace if policy.look_in else timedelta())
        return cls(attempt, rule, policy.look_in, now, now + wait, give_up_at)

    def leave_time_to_resend(self, deadline: datetime) -> None:
        self.give_up_at = min(self.give_up_at, last_try_by(deadline, self.began_at))
        self.settled_at = min(self.settled_at, self.give_up_at)

    def trust_the_control(self) -> None:
        """A code cannot wait for `settle`, and a later control shows that the log is current."""
        self.settled_at = min(self.settled_at, self.began_at + _BRIEF_WAIT)

    def is_answered_by(self, lookup: Lookup) -> bool:
        return lookup.attempt == self.attempt and lookup.at >= self.settled_at

    def findings(self, lookup: Lookup | None) -> tuple[str, str]:
        """A code and a sentence for what is known once the wait has brought no evidence."""
        if not self.look_in:
            code, found = "no_lookup", "there is no lookup"
        elif lookup is None:
            code, found = "lookup_pending", "no lookup has answered"
        elif lookup.answer == "absent":
            code, found = "absent", f"the log of {' and '.join(self.look_in)} lacks it"
        else:
            code, found = "lookup_failed", f"the lookup failed ({lookup.detail})"
        return code, f"attempt {self.attempt} has no event, and {found}"

    def permit(self, lookup: Lookup | None, now: datetime) -> Permit | None:
        is_absent = bool(self.look_in and lookup and lookup.answer == "absent")
        if self.rule == "resend" or (self.rule == "resend_if_absent" and is_absent):
            return Permit(rule=Rule(self.rule), evidence=self.findings(lookup)[1], at=now)
        return None
