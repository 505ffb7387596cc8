"""The five promises, against any run of answers, evidence, decisions and passing time."""

from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from onceward.record import CERTAINLY_UNSENT, COULD_SEND, TAKEN, EventKind, Rule, Signal, State
from tests.support.story import START, Story, answer, event, routine_result
from workflows.lifecycle import facts, permits, steps
from workflows.ui.page import page

REDIS_DOWN = facts.Blocked(code="redis", reason="down")
NOTHING_SENT = {
    "redis": lambda now: REDIS_DOWN,
    "breaker": lambda now: facts.Blocked(code="breaker", reason="down", listed=True),
    "quiet": lambda now: facts.Deferred(until=now + timedelta(seconds=200)),
    "suppressed": lambda now: facts.Suppressed(why="bounce"),
}
TURNS = ["unknown"] * 10 + ["503", "retryable"] * 3 + [*NOTHING_SENT]
TURNS += ["worker lost", "worker lost", "rate_limited", "account_fault", "rejected", "accepted"]
POLICIES = st.fixed_dictionaries(
    {
        "settle": st.sampled_from([0, 60]),
        "on_unknown": st.sampled_from(["review", "resend_if_absent", "resend"]),
        "look_in": st.sampled_from([[], ["mail"]]),
        "dedupe_window": st.sampled_from([None, None, 30]),
        "has_backup": st.booleans(),
    }
)
BLAMES = ["shared", "shared", "unclear", "alone", "recipient", "culprit", "culprit"]
ATTEMPTS = st.none() | st.integers(0, 3)


class Promises(RuleBasedStateMachine):
    @initialize(
        lifetime=st.sampled_from([300, 72 * 3600]),
        delay=st.sampled_from([None, None, 100]),
        park=st.sampled_from([None, None, None, "require_approval"]),
        track_for=st.sampled_from([0, 3600]),
        fallback_after=st.sampled_from([None, None, 40]),
        policy=POLICIES,
        first_task=st.sampled_from([None, "calls", "was lost"]),
    )
    def start(self, lifetime, delay, park, track_for, fallback_after, policy, first_task):
        self.deadline = START + timedelta(seconds=lifetime)
        self.story = Story(
            park,
            None if park or delay else first_task,
            deadline=self.deadline,
            send_at=delay and START + timedelta(seconds=delay),
            track_for=track_for,
            has_fallback=fallback_after is not None,
            fallback_after=fallback_after,
            confirm_states=[State.ACCEPTED, State.EXPIRED],
        )
        self.policy, self.record = policy, self.story.record
        # The test's own account, kept apart from the lifecycle's.
        self.may_have_arrived_at = None
        self.last_outcome_in_doubt = None
        self.approved_since = park is None
        self.absent_since = False
        self.must_never_send = False
        self.rule_permits = {}
        self.met_an_outage = False
        self.failures_as_culprit = 0
        self.refused = False
        self.step = self.story.first_call
        self.ask()

    def ask(self):
        """Take the next step, unless one is under way."""
        if isinstance(self.step, steps.Task | steps.Finish):
            return
        self.step = step = self.story.life.next_step(self.story.now)
        if isinstance(step, steps.Wait):
            assert step.until > self.story.now
        if isinstance(step, steps.Dispatch | steps.StartFallback):
            assert self.story.now < self.deadline, "something stale goes out"
        if isinstance(step, steps.Dispatch):
            assert not self.must_never_send
            assert self.story.now >= (self.record.send_at or START)
            self.check_permit(step.permit)
        if isinstance(step, steps.StartFallback) and self.record.events:
            assert not step.permit
        elif isinstance(step, steps.StartFallback) and self.record.state not in TAKEN:
            assert self.record.state not in COULD_SEND
            self.check_permit(step.permit)
            assert not (step.permit and step.permit.provider)

    def check_permit(self, permit):
        if not self.may_have_arrived_at:
            assert self.approved_since
            return
        assert permit, "something is repeated blindly"
        assert permit.at >= self.may_have_arrived_at, "an old permit is used again"
        earned = {
            Rule.OPERATOR: self.approved_since,
            Rule.RETRY_AFTER_503: self.last_outcome_in_doubt == "503",
            Rule.PROVIDER_DEDUPLICATES: permit.until and self.story.now < permit.until,
            Rule.RESEND: self.policy["on_unknown"] == "resend",
            Rule.RESEND_IF_ABSENT: self.policy["on_unknown"] != "review" and self.absent_since,
        }
        assert earned[permit.rule]
        if permit.rule in (Rule.RESEND, Rule.RESEND_IF_ABSENT):
            self.rule_permits[permit.at] = permit.rule
            assert [*self.rule_permits.values()].count(Rule.RESEND) <= 1 + self.met_an_outage
            assert len(self.rule_permits) <= permits.MAX_RESENDS + self.met_an_outage

    def end_step(self, result):
        step, self.step = self.step, None
        self.story.life.finished(step, result, self.story.now)
        self.ask()

    @rule(
        turns=st.lists(st.sampled_from(TURNS), min_size=1, max_size=12),
        blame=st.sampled_from(BLAMES),
    )
    def steps_end(self, turns, blame):
        """Several at a time, as the rules that matter lie many steps deep."""
        for turn in turns:
            if isinstance(self.step, steps.Wait):
                self.time_passes(turn)
            elif isinstance(self.step, steps.Dispatch) and turn == "worker lost":
                self.end_step(facts.DispatchLost())
            elif isinstance(self.step, steps.Recover) and turn == "breaker":
                self.end_step(facts.NotCalled())
            elif isinstance(self.step, steps.Recover):
                self.recovery_ends(turn, blame)
            elif isinstance(self.step, steps.CallSpec) and turn in NOTHING_SENT:
                self.must_never_send |= turn == "suppressed"
                self.refused |= turn == "suppressed"
                self.end_step(NOTHING_SENT[turn](self.story.now))
            elif isinstance(self.step, steps.Dispatch):
                self.the_provider_answers(turn, blame)
            elif isinstance(self.step, steps.Task):
                self.end_step(REDIS_DOWN if turn == "redis" else routine_result(self.step))

    def recovery_ends(self, turn, blame):
        if turn == "redis" and self.step.may_wait:
            self.end_step(REDIS_DOWN)
        elif turn in NOTHING_SENT or turn == "worker lost":  # the recovery itself fails
            self.story.now += self.story.life.time_for_a_dispatch
            self.may_have_arrived_at, self.last_outcome_in_doubt = self.story.now, "unknown"
            self.approved_since = self.absent_since = False
            self.end_step(facts.Blocked(code="worker_error", reason="failed"))
        else:
            self.the_provider_answers(turn, blame)

    def the_provider_answers(self, outcome, blame):
        self.met_an_outage |= blame == "shared"
        self.failures_as_culprit += blame == "culprit" and outcome != "accepted"
        self.refused |= outcome == "rejected" and blame == "culprit"
        called = answer(self.step, self.story.now, outcome, blame=blame, **self.policy)
        self.story.now += timedelta(seconds=10 if outcome == "unknown" else 0)
        if called.attempt.maybe_sent:
            self.may_have_arrived_at, self.last_outcome_in_doubt = self.story.now, outcome
            self.approved_since = self.absent_since = False
        self.must_never_send |= outcome == "accepted" or self.refused
        self.end_step(called)

    def time_passes(self, turn):
        """Until the timer, or less or far more. In doubt, a lookup may answer meanwhile."""
        seconds = {"unknown": 31, "503": 1, "retryable": 61, "quiet": 10**6}.get(turn)
        self.story.now = self.story.now + timedelta(seconds=seconds) if seconds else self.step.until
        if seconds and self.may_have_arrived_at and self.policy["look_in"]:
            found, stale = "failed" if turn == "retryable" else "absent", turn == "503"
            settle = min(self.policy["settle"], 5 if self.policy["on_unknown"] == "resend" else 60)
            settled_at = self.may_have_arrived_at + timedelta(seconds=settle)
            self.absent_since |= found == "absent" and self.story.now >= settled_at and not stale
            self.story.looked(found, len(self.record.attempts) - stale)
        self.ask()

    @precondition(lambda self: isinstance(self.step, steps.Wait | steps.Dispatch))
    @rule(
        news=st.sampled_from([Signal.APPROVE] * 6 + [*Signal, *EventKind, "wake", "supersede"]),
        attempt=ATTEMPTS,
    )
    def news_comes(self, news, attempt):
        if isinstance(news, Signal):
            count = len(self.record.decisions)
            self.story.decide(news, attempt=attempt)
            if [decision for decision in self.record.decisions[count:] if decision.applied]:
                self.approved_since |= news is Signal.APPROVE
                self.must_never_send |= news is not Signal.APPROVE
            is_current = attempt in (None, len(self.record.attempts))
            self.must_never_send |= news is Signal.ABANDON and is_current
        elif isinstance(news, EventKind) and self.may_have_arrived_at:
            self.must_never_send = True
            self.story.hear(event(news, attempt=attempt))
        else:
            self.must_never_send |= news == "supersede"
            newer = facts.Superseded(fact="superseded", by="k2")  # as it is read from a signal
            own = newer if news == "supersede" else facts.Woken()
            self.story.life.on_signal(own, self.story.now)
        if isinstance(self.step, steps.Dispatch) and (withdraw := self.story.life.withdrawal()):
            assert self.must_never_send, "a message that is still wanted is withdrawn"
            self.story.life.finished(withdraw, facts.Done(), self.story.now)
            if attempt is None:  # in time to stop the call
                self.end_step(facts.Withdrawn())
        self.ask()

    @invariant()
    def the_record_claims_no_more_than_is_known(self):
        if self.may_have_arrived_at:
            assert self.record.maybe_sent
            assert self.record.state not in CERTAINLY_UNSENT
        else:
            assert self.record.state not in TAKEN | {State.UNRESOLVED, State.UNKNOWN, State.REVIEW}

    @invariant()
    def only_its_own_fault_stops_it(self):
        if self.record.state is State.REJECTED:
            assert self.refused
        if self.record.state is State.PARKED and self.record.attempts:
            assert self.failures_as_culprit

    @invariant()
    def the_page_names_the_state(self):
        assert f"State: **{self.record.state}**" in page(self.story.life.run, self.story.now)

    def teardown(self):
        """Left alone with a working provider, it is sent if it can be, or ends and says why."""
        if hasattr(self, "step"):
            can_be_sent = (
                not (self.must_never_send or self.may_have_arrived_at)
                and self.record.state is not State.PARKED
                and self.story.now < self.deadline - timedelta(seconds=210)  # past quiet hours
            )
            self.steps_end(["accepted"] * 60, blame=None)
            if can_be_sent:
                assert self.record.state in TAKEN or self.record.fallback, (
                    "a sendable one is unsent"
                )
            assert isinstance(self.step, steps.Finish)
            assert self.record.state not in COULD_SEND
            assert self.record.code not in ("new", "admitted", "sending", "released", "permitted")


TestPromises = Promises.TestCase
TestPromises.settings = settings(max_examples=600, stateful_step_count=8)

EVENTS = st.lists(
    st.builds(
        event,
        st.sampled_from(list(EventKind)),
        st.integers(0, 3),
        attempt=st.sampled_from([None, 1, 2]),
        about_copy=st.booleans(),
    ),
    min_size=1,
    max_size=6,
    unique_by=lambda one: one.id,
)


@given(EVENTS, st.sampled_from(["accepted", "unknown", "503", "rejected"]), st.data())
def test_every_order_of_one_set_of_events_gives_one_state(events, outcome, data):
    def state_after(ordered, early):
        story = Story().call("503")
        order = story.dispatch()
        for one in ordered[:early]:
            story.hear(one)
        story.life.finished(order, answer(order, story.now, outcome), story.now)
        for one in ordered[early:]:
            story.hear(one)
        record = story.finish()
        assert len(record.events) == len(events)
        return record.state

    repeated_and_shuffled = data.draw(st.permutations(events + events[:2]))
    beat_the_answer = data.draw(st.integers(0, len(events)))
    assert state_after(repeated_and_shuffled, beat_the_answer) == state_after(events, 0)
