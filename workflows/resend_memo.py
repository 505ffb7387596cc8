"""A resend is an ordinary start whose memo holds the decision. `admit` checks that it applies."""

from contextlib import suppress

from temporalio import workflow

from onceward.record import Resend

RESEND_MEMO = "onceward_resend"


def resend_in_memo() -> Resend | None:
    if payload := workflow.info().raw_memo.get(RESEND_MEMO):
        with suppress(ValueError):  # it is then a plain repeat
            return Resend.model_validate_json(payload.data)
    return None
