"""The label of each activity and timer in the history.

A label is set before its row runs, so the row after a call tells how that call ended. Labels hold
only our own words, as one view of the history renders Markdown and another does not.
"""

import re

from onceward.record import State
from workflows.lifecycle import steps
from workflows.lifecycle.state import RunState
from workflows.ui.holds import hold_of
from workflows.ui.words import ending

_PLAIN_CODE = re.compile("[a-z0-9]{1,20}(_[a-z0-9]{1,20}){0,3}")
_TASKS = {
    steps.Admit: "Check the request again",
    steps.CheckHold: "See whether it is still held",
    steps.Withdraw: "Stop the send if its call has not begun",
    steps.Recover: "A worker was lost. Find out whether it called",
    steps.AskLookup: "Ask for a search of the provider's log",
    steps.StartFallback: "Start the fallback",
    steps.Confirm: "Tell the calling service",
    steps.Close: "Check that no reset has hidden a call",
}
_WAITS_FOR = {
    "send_at": "Scheduled by the caller",
    "quiet_hours": "Quiet hours",
    "require_approval": "Needs approval",
    "recipient_cap": "Over the recipient cap",
}


class Rows:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._attempts_told = 0
        self._tried_to_send = False

    def for_task(self, task: steps.Task) -> str:
        if isinstance(task, steps.Withdraw | steps.Recover):  # the try has not ended yet
            return _TASKS[type(task)]
        news, record = self._news(), self._run.record
        if isinstance(task, steps.Dispatch):
            self._tried_to_send = True
            again = " again" if record.attempts else ""
            permit = f" (permit: {task.permit.rule})" if task.permit else ""
            return f"{news}Try to send the {record.channel}{again}{permit}"
        if isinstance(task, steps.Admit) and not task.is_retry:
            return "Check the request, and send it if it is due"
        if isinstance(task, steps.SaveRecord):
            return f"{news}Save the record as {record.state}"
        return news + _TASKS[type(task)]

    def for_timer(self, wait: steps.Wait) -> str:
        if self._run.sending.flight:
            return wait.why
        news, cause = self._news(), self._cause()
        return f"{news}{cause}. {wait.why}" if cause else news + wait.why

    def _cause(self) -> str | None:
        record = self._run.record
        match record.state:
            case State.HELD:
                return f"Held by {hold_of(record.code).cause}"
            case State.SCHEDULED | State.PARKED:
                return _WAITS_FOR.get(record.code, "Parked after repeated failures")
            case State.PENDING if record.code == "backing_off":
                return "The call failed"
            case State.REVIEW:
                return "Needs a decision"
        return None

    def _news(self) -> str:
        """How the latest try at sending ended, if no row has told that yet."""
        attempts = self._run.record.attempts
        tried, self._tried_to_send = self._tried_to_send, False
        told, self._attempts_told = self._attempts_told, len(attempts)
        if told == len(attempts):
            return "No call was made. " if tried else ""
        last = attempts[-1]
        code = f" ({last.code})" if _PLAIN_CODE.fullmatch(last.code) else ""
        return f"Attempt {last.number} {ending(last)}{code}. "
