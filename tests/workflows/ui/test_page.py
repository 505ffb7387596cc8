"""What the page tells an operator, in states that the pure lifecycle is driven into."""

import re
from datetime import timedelta

import pytest

from tests.support.story import START, Story, event
from workflows.lifecycle import facts
from workflows.ui.holds import HOLDS
from workflows.ui.page import page

QUESTIONS = [
    "Must I act?",
    "What is this message?",
    "What happened?",
    "What happens if I do nothing?",
]


def answers(story):
    parts = page(story.life.run, story.now).split("\n\n")
    assert [re.match(r"\*\*(.*?\?)", part)[1] for part in parts] == QUESTIONS
    return parts


def held(code):
    story = Story()
    story.life.finished(story.dispatch(), facts.Blocked(code=code, reason="why"), story.now)
    return story


def in_review(**policy):
    story = Story().call("unknown", **policy)
    story.wait(200)
    assert story.record.state == "review"
    return story


def test_an_approver_sees_what_it_is_and_when_it_would_go():
    send_at = START + timedelta(hours=1)
    story = Story(
        "require_approval", summary="EUR 5", customer="c42", template="t", send_at=send_at
    )
    act, message, _, future = answers(story)
    assert "Must I act? Yes" in act
    assert '"attempt"' not in act
    for text in ("`EUR 5`", "Customer `c42`", "Template `t`", "01:00:00 UTC", "onceward show"):
        assert text in message
    assert "2027-01-04 00:00:00 UTC, it expires" in future
    assert "leave the attempt out" in story.decide("approve", attempt=1).cause
    story.decide("approve")
    assert "It is sent at 2027-01-01 01:00:00 UTC" in answers(story)[3]


@pytest.mark.parametrize("code", facts.HoldCode)
def test_every_hold_has_advice_of_its_own(code):
    assert HOLDS[code].advice in answers(held(code))[0]


@pytest.mark.parametrize(
    ("code", "verdict"),
    [("breaker", "Only if it lasts"), ("account_fault", "Yes"), ("rate", "No")],
)
def test_a_hold_says_whether_to_act(code, verdict):
    assert answers(held(code))[0].startswith(f"**Must I act? {verdict}.**")


def test_a_review_says_that_it_may_resend_only_if_it_can():
    story = in_review(look_in=["mail"])
    assert "may still be sent again by itself" in answers(story)[3]
    assert "ends as unresolved" in answers(story)[3]
    story.looked("absent")
    assert story.record.state == "pending"
    for policy in ({}, {"look_in": ["mail"], "on_unknown": "review"}):
        assert "not sent again by itself" in answers(in_review(**policy))[3]


def test_a_decision_stays_however_much_follows():
    story = Story("require_approval")
    story.decide("approve", by="ana", reason="checked")
    story.call("accepted").wait(1)
    story.hear(*(event("other", number, received_at=story.now) for number in range(30)))
    for _ in range(60):
        story.decide("abandon")
    assert "**approve** by `ana` (`checked`)" in answers(story)[2]
    assert len(answers(story)[2].splitlines()) < 20


@pytest.mark.parametrize("named", [None, 1])
def test_a_second_approval_is_told_of_the_first(named):
    story = in_review()
    story.decide("approve", by="ana", attempt=named)
    told = "already approved by ana at 2027-01-01 00:03:20 UTC"
    assert story.decide("approve", attempt=named).cause == told
    story.call("unknown")
    assert story.decide("approve", attempt=named).cause == told
    assert told in answers(story)[0]


def test_a_stop_during_a_call_is_shown_as_waiting():
    (story := Story()).dispatch()
    story.decide("abandon")
    assert "`abandon` applies when the call has ended" in answers(story)[0]


def test_an_unsent_one_names_resend_and_any_fallback():
    for has_fallback in (False, True):
        (story := Story(has_fallback=has_fallback).call("rejected")).finish()
        act, _, _, future = answers(story)
        assert "`onceward resend ID`" in act
        assert ("statements:sms:k" in act) == has_fallback
        assert "It has closed" in future


def test_unknown_signals_are_answered_and_grow_nothing():
    story = in_review()
    before = story.record.model_dump()
    for number in range(500):
        story.life.on_stray_signal(f"{number}" * 1000, story.now)
    story.life.on_stray_signal("Mark-Sent", story.now)
    assert "Did you mean `mark_sent`?" in answers(story)[0]
    assert story.record.model_dump() == before
    assert len(repr(story.life.run.unheeded)) < 2000


def test_a_users_text_never_leaves_its_code_span():
    text = "`` <b>x</b>\n\n# [x](/x) \u202e`"
    story = Story("require_approval", summary=text, customer=text, batch=text, purpose=text)
    story.life.on_stray_signal(text, story.now)
    story.life.on_stray_signal("", story.now)
    for _ in range(2):
        story.decide("approve", by=text, reason=text)
    whole = "".join(answers(story))
    assert "<b>" in whole
    assert "\u202e" not in whole
    assert not re.search(r"[<\[#`]", re.sub("`[^`\n]+`", "", whole))
