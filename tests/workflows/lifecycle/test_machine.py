from datetime import timedelta
from itertools import pairwise

import pytest

from onceward.record import Signal
from tests.support.story import START, Story, answer, event
from workflows.lifecycle import facts, steps
from workflows.lifecycle.decisions import read_decision
from workflows.lifecycle.machine import NewerLifecycle
from workflows.lifecycle.plan import LIFECYCLE_VERSION

LOOKS = {"look_in": ["mail"]}
RESENDS = {"on_unknown": "resend"}
OUTAGE = facts.Blocked(code="breaker", reason="down", listed=True)


def in_review(**plan):
    story = Story(**plan).call("unknown")
    story.wait(60)
    assert story.record.state == "review"
    return story


class TestAttempts:
    def test_backoff_is_1_2_4_8_with_jitter_and_then_it_parks(self):
        story = Story()
        for _ in range(5):
            story.call("retryable")
        offsets = [(attempt.at - START).total_seconds() for attempt in story.record.attempts]
        assert offsets == [1.125 * seconds for seconds in (0, 1, 3, 7, 15)]
        assert (story.record.state, story.record.maybe_sent) == ("parked", False)
        assert story.finish().state == "expired"

    @pytest.mark.parametrize("outcome", ["rate_limited", "account_fault", "retryable", "rejected"])
    @pytest.mark.parametrize("blame", ["shared", "alone"])
    def test_a_failure_that_is_not_its_own_uses_no_attempt(self, outcome, blame):
        story = Story()
        for _ in range(12):
            assert story.call(outcome, blame=blame).record.state == "held"
        assert story.call("accepted").record.state == "accepted"

    def test_a_culprit_is_parked_whatever_the_provider_calls_the_fault(self):
        story = Story().call("account_fault", blame="unclear")
        for _ in range(4):
            assert story.record.state == "held"
            story.call("account_fault")
        assert story.record.state == "parked"

    def test_a_not_now_is_retried_over_minutes_and_hours_until_the_deadline(self):
        story = Story()
        while story.record.state != "expired":
            if isinstance(step := story.next(), steps.Dispatch):
                story.life.finished(
                    step, answer(step, story.now, "retryable", blame="recipient"), story.now
                )
            elif isinstance(step, steps.Wait):
                story.now = step.until
        gaps = [(b.at - a.at).total_seconds() for a, b in pairwise(story.record.attempts)]
        assert gaps[0] == 15
        assert 3600 <= max(gaps) < 3 * 3600
        assert story.record.attempts[-1].at > START + timedelta(hours=71, minutes=59)

    @pytest.mark.parametrize("how", ["redis", "woken", "probe", "lost"])
    def test_a_year_of_trying_takes_under_500_tries(self, how):
        story, tries = Story(deadline=START + timedelta(days=400)), 0
        while not isinstance(step := story.life.next_step(story.now), steps.Close):
            if isinstance(step, steps.Wait):
                story.life.on_signal(facts.Woken(), story.now)
                step = story.life.next_step(story.now)
            if isinstance(step, steps.Wait):
                story.now = step.until
                continue
            if isinstance(step, steps.SaveRecord):
                story.life.finished(step, facts.Done(), story.now)
                continue
            results = {
                (steps.CheckHold, "probe"): facts.Clear(),
                (steps.Dispatch, "probe"): answer(step, story.now, "retryable", blame="shared"),
                (steps.Dispatch, "lost"): facts.DispatchLost(),
                (steps.Recover, "lost"): facts.NotCalled(),
            }
            blocked = OUTAGE if how == "woken" else facts.Blocked(code="redis", reason="down")
            result = results.get((type(step), how), blocked)
            tries += not isinstance(result, facts.Clear | facts.DispatchLost)
            story.life.finished(step, result, story.now)
        assert 60 < tries < 500

    def test_the_time_in_an_outage_does_not_lengthen_a_wait_of_its_own(self):
        story = Story().call("retryable", blame="shared")
        story.now += timedelta(hours=2)
        story.call("rate_limited", blame="alone")
        assert story.next().until - story.now == timedelta(seconds=1)

    def test_a_first_failure_just_before_the_deadline_is_retried_at_once(self):
        story = Story(deadline=START + timedelta(seconds=1)).call("retryable", blame="unclear")
        assert (story.dispatch().attempt, story.now) == (2, START)

    def test_a_held_code_looks_for_itself_before_its_deadline(self):
        story = Story(deadline=START + timedelta(minutes=5))
        story.life.finished(story.dispatch(), OUTAGE, story.now)
        assert story.next().until == START + timedelta(seconds=150)

    def test_the_failures_that_opened_a_breaker_are_refunded(self):
        story = Story()
        for _ in range(4):
            story.call("retryable")
        story.life.finished(story.dispatch(), OUTAGE, story.now)
        for _ in range(4):
            assert story.call("retryable").record.state == "pending"

    def test_a_held_one_looks_for_itself_once_in_forty_minutes(self):
        story = Story()
        story.life.finished(story.dispatch(), OUTAGE, story.now)
        story.now = story.next().until
        story.life.finished(story.life.next_step(story.now), OUTAGE, story.now)
        assert story.next().until - START > timedelta(minutes=40)

    def test_a_wake_that_overtakes_the_hold_is_not_lost(self):
        story = Story()
        order = story.dispatch()
        story.life.on_signal(facts.Woken(), story.now)
        assert not story.life.withdrawal()
        story.life.finished(order, OUTAGE, story.now)
        assert isinstance(story.next(), steps.Dispatch)

    def test_a_week_as_the_only_probe_stays_far_below_the_history_limit(self):
        story = Story(deadline=START + timedelta(days=8))
        while story.now < START + timedelta(days=7):
            story.call("account_fault", blame="shared")
        assert len(story.record.attempts) < 600

    def test_a_send_six_hours_ahead_waits_until_then(self):
        story = Story(send_at=(later := START + timedelta(hours=6)))
        assert (story.next().until, story.record.state) == (later, "scheduled")

    def test_an_unsent_one_closes_at_once_and_a_sent_one_after_tracking(self):
        assert isinstance(Story().call("rejected").next(), steps.Finish)
        assert Story().call("accepted").next().until == START + timedelta(hours=1)

    def test_a_rejection_after_a_503_is_unresolved(self):
        assert Story().call("503").call("rejected").finish().state == "unresolved"


class TestDispatchLost:
    def test_its_outcome_is_recovered_before_anything_else_even_past_the_deadline(self):
        story = Story()
        story.life.finished(dispatch := story.dispatch(), facts.DispatchLost(), story.now)
        story.now += timedelta(days=4)
        recover = story.life.next_step(story.now)
        assert (type(recover), recover.attempt, recover.scheduled_at) == (steps.Recover, 1, START)
        story.life.finished(recover, answer(dispatch, START, "accepted"), story.now)
        assert story.finish().state == "accepted"

    def test_a_recovery_that_fails_leaves_the_call_unknown(self):
        story = Story()
        story.life.finished(story.dispatch(), facts.DispatchLost(), story.now)
        story.life.finished(story.life.next_step(story.now), OUTAGE, story.now)
        assert (story.record.state, story.record.code) == ("unknown", "dispatch_lost")

    def test_one_that_had_not_begun_its_call_is_dispatched_again_with_no_doubt(self):
        story = Story()
        story.life.finished(story.dispatch(), facts.DispatchLost(), story.now)
        story.life.finished(story.life.next_step(story.now), facts.NotCalled(), story.now)
        again = story.dispatch()
        assert (again.attempt, again.dispatch, again.permit, story.now) == (1, 2, None, START)

    def test_a_dispatch_is_withdrawn_only_once(self):
        story = Story()
        story.dispatch()
        story.decide("abandon")
        assert [type(story.life.withdrawal()) for _ in range(2)] == [steps.Withdraw, type(None)]


def test_a_run_of_a_newer_version_is_not_run():
    with pytest.raises(NewerLifecycle):
        Story(version=LIFECYCLE_VERSION + 1)


def test_an_older_run_takes_up_the_newer_rules_at_a_newer_workers_first_result():
    story = Story(version=1)
    story.life.finished(first := story.dispatch(), OUTAGE.model_copy(), story.now)
    story.life.on_signal(facts.Woken(), story.now)
    stored = facts.Clear.model_validate_json(facts.Clear().model_dump_json())
    story.life.finished(story.life.next_step(story.now), stored, story.now)
    assert (first.version, story.dispatch().version) == (1, LIFECYCLE_VERSION)
    with pytest.raises(NewerLifecycle):
        story.life.finished(first, facts.Clear(version=LIFECYCLE_VERSION + 1), story.now)


def test_an_event_after_a_reset_outranks_an_end_as_unsent():
    story = Story(deadline=START + timedelta(seconds=5))
    story.now += timedelta(seconds=5)
    story.life.next_step(story.now)
    story.hear(event("delivered"))
    assert story.record.state == "delivered"


def test_each_time_that_it_is_parked_is_confirmed():
    story = Story(confirm_states=["parked"])
    for _ in range(2):
        for _ in range(5):
            story.call("retryable")
        story.next()
        story.decide("approve", attempt=len(story.record.attempts))
    assert [type(step) for step in story.done] == [steps.Confirm] * 2


def test_a_move_that_the_table_lacks_is_reported():
    story = Story().call("accepted")
    with pytest.raises(AssertionError, match="BLOCKED cannot lead from accepted to held"):
        story.life.finished(story.life.admission(START), OUTAGE, story.now)


class TestUnknown:
    def test_only_an_empty_lookup_after_settle_permits_a_resend(self):
        story = Story().call("unknown", **LOOKS)
        story.wait(59)
        story.looked("absent")
        assert story.record.state == "unknown"
        story.wait(1)
        story.looked("absent")
        assert story.dispatch().permit.rule == "resend_if_absent"

    def test_further_resends_need_a_later_control_and_end_at_the_fifth_call(self):
        story = Story()
        for attempt in range(1, 6):
            story.call("unknown", blame="unclear", **LOOKS).wait(60)
            story.looked("absent", attempt)
        assert [step.needs_later_control for step in story.done] == [False] + [True] * 4
        assert story.record.state == "review"

    def test_a_resend_that_meets_an_outage_is_refunded_once_and_then_kept_back(self):
        story = Story(deadline=START + timedelta(seconds=310)).call("unknown", **RESENDS)
        story.call("unknown", blame="shared", **RESENDS)
        last = story.dispatch()
        assert (last.is_resend, last.probe_after) == (True, START + timedelta(seconds=55.833333))
        story.life.finished(
            last, answer(last, story.now, "unknown", blame="shared", **RESENDS), story.now
        )
        assert story.finish().state == "unresolved"

    def test_a_code_whose_resend_is_proved_absent_does_not_wait_for_settle(self):
        story = Story().call("unknown", **RESENDS, **LOOKS).call("unknown", **RESENDS, **LOOKS)
        story.wait(5)
        story.looked("failed", attempt=2)
        assert story.record.state == "unknown"
        story.looked("absent", attempt=2)
        assert story.dispatch().permit.rule == "resend_if_absent"

    def test_a_late_log_does_not_hurry_a_resend_but_the_deadline_does(self):
        story = Story().call("unknown", **RESENDS, **LOOKS)
        story.wait(5)
        story.looked("failed")
        story.dispatch()
        hurried = Story(deadline=START + timedelta(seconds=4)).call("unknown", **RESENDS, **LOOKS)
        hurried.dispatch()
        assert [(one.now - START).total_seconds() for one in (story, hurried)] == [10, 1.5]

    @pytest.mark.parametrize(("has_backup", "pinned_to"), [(True, None), (False, "mail")])
    def test_a_503_allows_failover_from_a_provider_that_deduplicates(self, has_backup, pinned_to):
        story = Story().call("503", dedupe_window=3600, has_backup=has_backup)
        assert story.dispatch().permit.provider == pinned_to

    def test_a_pinned_permit_does_not_hide_the_resend_rule(self):
        story = Story().call(
            "unknown", blame="shared", dedupe_window=3600, has_backup=True, **RESENDS
        )
        story.life.finished(pinned := story.dispatch(), OUTAGE, story.now)
        free = story.dispatch()
        assert (pinned.permit.provider, free.permit.provider) == ("mail", None)
        assert (free.permit.rule, story.now) == ("resend", START + timedelta(seconds=5))

    def test_a_permit_whose_provider_is_gone_gives_way_to_the_usual_rules(self):
        story = Story().call("unknown", dedupe_window=3600, **RESENDS)
        story.life.finished(story.dispatch(), facts.PermitVoid(), story.now)
        assert story.dispatch().permit.rule == "resend"

    def test_a_resend_that_bounces_leaves_the_doubt_about_the_first_call(self):
        story = Story(has_fallback=True).call("unknown", **RESENDS).call("accepted")
        story.hear(event("undelivered", attempt=2))
        story.next()
        assert (story.record.state, story.record.fallback) == ("unresolved", None)
        story.hear(event("undelivered", 1, attempt=1))
        assert (story.finish().state, bool(story.record.fallback)) == ("undelivered", True)

    def test_an_empty_log_rules_out_no_call_to_another_provider(self):
        story = Story().call("unknown", **RESENDS)
        story.record.attempts[0].provider = "relay"
        story.call("unknown", **LOOKS).wait(60)
        story.looked("absent", attempt=2)
        story.call("accepted").hear(event("undelivered", attempt=3))
        assert story.record.state == "unresolved"

    def test_a_bounce_is_final_if_the_first_call_was_ruled_out_or_is_the_same_message(self):
        absent = Story().call("unknown", **LOOKS)
        absent.wait(60)
        absent.looked("absent")
        for story in (absent, Story().call("unknown", dedupe_window=3600)):
            story.call("accepted").hear(event("undelivered", attempt=2))
            assert story.record.state == "undelivered"

    def test_a_failed_or_missing_lookup_leads_to_review_and_never_to_a_send(self):
        failed, silent = (Story().call("unknown", **LOOKS) for _ in range(2))
        failed.wait(60)
        failed.looked("failed")
        silent.wait(120)
        assert failed.record.state == silent.record.state == "review"
        assert failed.finish().state == silent.finish().state == "unresolved"

    def test_a_lookup_that_works_again_settles_a_review(self):
        story = Story().call("unknown", **LOOKS)
        story.wait(3600)
        story.looked("absent")
        assert story.dispatch().permit.rule == "resend_if_absent"

    def test_the_resend_rule_waits_only_briefly(self):
        story = Story().call("unknown", on_unknown="resend", settle=1800)
        assert story.dispatch().permit.rule == "resend"
        assert story.now == START + timedelta(seconds=5)

    def test_the_review_rule_never_resends(self):
        story = Story().call("unknown", on_unknown="review", **LOOKS)
        story.wait(60)
        story.looked("absent")
        assert story.finish().state == "unresolved"

    def test_deduplication_permits_five_attempts_at_the_same_provider(self):
        story = Story()
        for _ in range(5):
            story.call("unknown", dedupe_window=3600)
        assert story.record.attempts[-1].permit.provider == "mail"
        assert story.record.state == "unknown"

    def test_a_dedupe_permit_lapses_with_its_window(self):
        story = Story().call("unknown", dedupe_window=30)
        story.life.finished(story.dispatch(), OUTAGE, story.now)
        assert story.finish().state == "unresolved"

    def test_a_503_does_not_stand_in_for_a_lapsed_dedupe_permit(self):
        story = Story().call("unknown", dedupe_window=30)
        order = story.dispatch()
        late = answer(order, story.now, "503", dedupe_window=30)
        story.life.finished(order, late, story.now + timedelta(seconds=30))
        assert story.record.state == "unknown"

    def test_evidence_withdraws_a_permit(self):
        story = in_review()
        story.decide("approve")
        story.hear(event("accepted"))
        assert story.finish().state == "accepted"

    def test_an_event_that_beats_a_timeout_stands(self):
        story = Story()
        order = story.dispatch()
        story.hear(event("delivered", attempt=1))
        story.life.finished(order, answer(order, story.now, "unknown"), story.now)
        assert story.finish().state == "delivered"

    @pytest.mark.parametrize(
        ("events", "state"),
        [
            ([event("delivered"), event("undelivered")], "undelivered"),
            ([event("undelivered", about_copy=True)], "accepted"),
            ([event("delivered", about_copy=True)], "accepted"),
            ([event("undelivered", attempt=1)], "accepted"),
            ([event("delivered", attempt=1), event("undelivered", attempt=2)], "delivered"),
        ],
    )
    def test_what_events_add_up_to(self, events, state):
        story = Story().call("503").call("accepted")
        story.hear(*events)
        assert story.record.state == state


class TestDecisions:
    def test_a_second_approval_must_name_the_attempt(self):
        story = in_review()
        assert story.decide("approve").applied
        story.call("unknown").wait(60)
        assert "already approved" in story.decide("approve").cause
        assert "already approved" in story.decide("approve", attempt=1).cause
        assert "stale attempt" in story.decide("abandon", attempt=1).cause
        assert story.decide("approve", attempt=2).applied

    def test_an_abandon_that_named_the_attempt_stays_valid_past_the_call_in_flight(self):
        story = Story()
        order = story.dispatch()
        story.decide("abandon", attempt=0)
        story.life.finished(order, answer(order, story.now, "unknown", **RESENDS), story.now)
        assert story.finish().code == "abandoned"

    def test_refused_decisions_do_not_pile_up(self):
        story = in_review()
        story.decide("approve")
        for _ in range(200):
            story.decide("approve")
        assert [one.applied for one in story.record.decisions] == [True] + [False] * 50

    def test_in_unknown_an_approval_must_name_the_attempt(self):
        story = Story().call("unknown")
        assert not story.decide("approve").applied
        assert story.decide("approve", attempt=1).applied

    def test_an_approval_past_the_deadline_is_recorded_and_sends_nothing(self):
        story = in_review(deadline=START + timedelta(minutes=5))
        story.now += timedelta(minutes=5)
        assert story.decide("approve").cause == "past the deadline"
        assert story.decide("mark_sent").applied
        assert story.finish().state == "accepted"

    @pytest.mark.parametrize(
        ("outcome", "state", "applied"),
        [
            ("accepted", "accepted", False),
            ("unknown", "unresolved", True),
            ("retryable", "cancelled", True),
        ],
    )
    def test_a_call_in_flight_finishes_before_an_abandon(self, outcome, state, applied):
        story = Story()
        order = story.dispatch()
        assert story.decide("abandon") is None
        assert story.life.withdrawal()
        story.life.finished(order, answer(order, story.now, outcome), story.now)
        assert (story.finish().state, story.record.decisions[0].applied) == (state, applied)

    @pytest.mark.parametrize(
        ("payloads", "reason", "cause"),
        [
            ([], None, None),
            ([b""], None, None),
            ([b"null"], None, None),
            ([b'"resend"'], "resend", None),
            ([b'{"by": "ana", "reason": "asked", "attempt": "1"}'], "asked", None),
            ([b"resend"], None, "unreadable"),
            ([b'{"by": '], None, "unreadable"),
            ([b'{"atempt": 1}'], None, "unreadable: atempt"),
            ([b"[1]"], None, "unreadable"),
            ([b"\xff"], None, "unreadable"),
            ([b'"a"', b'"b"'], None, "unreadable"),
        ],
    )
    def test_what_an_operator_may_type(self, payloads, reason, cause):
        decision = read_decision(Signal.APPROVE, payloads, START)
        assert decision.reason == reason
        assert decision.cause.startswith(cause) if cause else decision.cause is None


class TestFallback:
    SOON = {"has_fallback": True, "fallback_after": 30}

    def test_it_follows_a_rejection_or_a_bounce_but_not_a_delivery(self):
        rejected, bounced, delivered = (Story(**self.SOON) for _ in range(3))
        rejected.call("rejected")
        bounced.call("accepted").hear(event("undelivered"))
        delivered.call("accepted").hear(event("delivered"))
        followed = [bool(story.finish().fallback) for story in (rejected, bounced, delivered)]
        assert followed == [True, True, False]

    def test_it_follows_silence_even_with_no_tracking(self):
        record = Story(track_for=0, **self.SOON).call("accepted").finish()
        assert record.fallback.at == START + timedelta(seconds=30)

    def test_it_replaces_one_that_is_still_held(self):
        story = Story(**self.SOON)
        story.life.finished(story.dispatch(), OUTAGE, story.now)
        assert (story.finish().state, story.record.code) == ("cancelled", "fell_back")
        assert story.record.fallback

    def test_in_doubt_it_needs_a_permit_and_uses_it_up(self):
        story = in_review(**self.SOON)
        assert story.record.fallback is None
        story.decide("approve", by="ana")
        record = story.finish()
        assert (record.state, record.fallback.permit.by) == ("unresolved", "ana")

    def test_it_never_follows_an_abandon(self):
        story = in_review(**self.SOON)
        story.decide("abandon")
        story.hear(event("undelivered"))
        assert story.finish().fallback is None


def lost_call(story):
    recover = story.life.next_step(story.now)
    assert isinstance(recover, steps.Recover)
    story.life.finished(recover, facts.Called.lost(1, ["mail"], story.now, None), story.now)


def test_a_lost_first_call_is_not_in_doubt_until_it_must_be_over():
    story = Story(first_task="was lost")
    lost_call(story)
    story.decide("abandon")
    wait = story.life.next_step(story.now)
    assert (story.record.state, wait.until) == ("pending", START + story.life.time_for_a_dispatch)
    story.now = wait.until
    lost_call(story)
    assert (story.record.state, len(story.record.attempts)) == ("unresolved", 1)


def test_the_recipient_cap_still_parks_it_after_a_lost_task_that_made_no_call():
    story = Story("recipient_cap", "was lost")
    story.life.finished(story.life.next_step(START), facts.NotCalled(), START)
    assert (story.record.state, story.record.code) == ("parked", "recipient_cap")
