"""Before each provider call a worker writes a marker, the claim. A claimed call is made once."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple, cast

from pydantic import BaseModel, Json, TypeAdapter

from activities.store.claim_script import ClaimAnswer, ClaimRequest
from activities.store.client import StorePart, milliseconds
from activities.store.schema import Key
from onceward.record import LeftOut, Outcome, Permit
from workflows.lifecycle.facts import Blame, Called
from workflows.lifecycle.steps import CallSpec

_CLAIM_ANSWER = TypeAdapter[ClaimAnswer](ClaimAnswer)


class Claim(BaseModel):
    """Open, finished with `called`, or void: taken so that the call can never be made."""

    open_for: str | None = None
    """The run that took it."""
    dispatch: int = 0
    """Which of that run's dispatches."""
    fenced: bool = False
    """It was free when its dispatch was lost, and was taken to keep that one from calling."""
    provider: str | None = None
    account: str | None = None
    left_out: list[LeftOut] = []
    at: float = 0
    called: Called | None = None
    void: bool = False

    def dump(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def as_call(
        self, number: int, permit: Permit | None = None, providers: Sequence[str] = ()
    ) -> Called | None:
        """An open claim counts as a lost call. It went to one of `providers` if it names none."""
        if self.called or self.void:
            return self.called
        at = datetime.fromtimestamp(self.at / 1000, UTC)
        lost = Called.lost(number, [self.provider] if self.provider else providers, at, permit)
        lost.attempt.left_out = self.left_out
        return lost


class Fenced(BaseModel):
    claim: Json[Claim]
    """The claim that stands."""
    epoch: str | None = None
    epoch_at_admission: str | None = None


class CallResult(StrEnum):
    """What a call shows of its provider."""

    ACCEPTED = "accepted"
    ANSWERED = "answered"
    """The provider works, and the fault is known to be this message's or this recipient's."""
    FAILED = "failed"
    ACCOUNT_FAULT = "account_fault"
    RATE_LIMITED = "rate_limited"
    UNRECOGNISED_REFUSAL = "unrecognised_refusal"
    NOT_TRIED = "not_tried"


class Recipient(NamedTuple):
    workflow_id: str | None
    primary: str | None
    """The hash of its `to`, if it has copies."""
    is_known: bool
    """False if Redis has lost the call, and with it whether there were copies."""
    is_accepted: bool
    """Its last call was accepted, and no other may have arrived."""


class ScheduledPoll(BaseModel):
    job: str
    rank: int
    after: int


class NewControl(BaseModel):
    """An accepted message, with which a later lookup can test the provider's log."""

    account: str
    entry: str
    """JSON, with the notification's `reference`."""


class CallOutcome(BaseModel):
    """What `lua/record_outcome.lua` is given. Times are in milliseconds."""

    workflow_id: str
    reference: str
    attempt: int
    keep_until: int
    claim: str
    provider: str
    provider_id: str | None = None
    result: CallResult
    began_at: int
    probe: str | None
    breakers: list[str]
    hold: str | None
    """The one among `breakers` that the failure counts against, if it counts against any."""
    reason: str
    wait: int | None = None
    """What the provider itself stated."""
    can_park: bool = True
    leaves_same_text: str | None = None
    """Its group of messages with the same text, if it is certainly not in the provider's log."""
    poll: ScheduledPoll | None = None
    control: NewControl | None = None


class Calls(StorePart):
    async def claim(self, request: ClaimRequest) -> ClaimAnswer:
        return _CLAIM_ANSWER.validate_python(await self._client.run("claim", **dict(request)))

    async def record_outcome(self, outcome: CallOutcome) -> Blame | None:
        """Whose fault it was, if it has a `hold`."""
        blame = (await self._client.run("record_outcome", **dict(outcome))).get("blame")
        return Blame(blame) if blame else None

    async def fence(self, workflow_id: str, run_id: str, spec: CallSpec, claim: Claim) -> Fenced:
        """Put `claim` in place if the call is still unclaimed."""
        answer = await self._client.run(
            "fence",
            workflow_id=workflow_id,
            run_id=run_id,
            reference=spec.reference,
            attempt=spec.attempt,
            dispatch=spec.dispatch,
            keep_until=milliseconds(spec.keep_until),
            claim=claim.dump(),
        )
        return Fenced.model_validate(answer)

    async def give_back(self, run_id: str, spec: CallSpec) -> None:
        """Remove this dispatch's claim, unless another has taken its place."""
        await self._client.run(
            "give_back",
            run_id=run_id,
            reference=spec.reference,
            attempt=spec.attempt,
            dispatch=spec.dispatch,
        )

    async def latest_claim(self, reference: str) -> Claim | None:
        fields = cast("dict[str, str]", await self._redis.hgetall(self._key(Key.CALLS, reference)))
        numbers = [name for name in fields if name.isdigit()]
        return Claim.model_validate_json(fields[max(numbers, key=int)]) if numbers else None

    async def forbid(self, reference: str, at_least: timedelta) -> None:
        """Let no call be claimed, as when evidence has come."""
        calls = self._key(Key.CALLS, reference)
        async with self._redis.pipeline() as pipeline:
            pipeline.hset(calls, "heard", 1)
            pipeline.expire(calls, at_least, nx=True)
            await pipeline.execute()

    async def expire(self, reference: str, after: timedelta) -> None:
        await self._redis.expire(self._key(Key.CALLS, reference), after)

    async def recipient_of(self, reference: str) -> Recipient:
        name = self._key(Key.CALLS, reference)
        fields = cast("dict[str, str]", await self._redis.hgetall(name))
        claims = [Claim.model_validate_json(text) for n, text in fields.items() if n.isdigit()]
        calls = (claim.as_call(0) for claim in claims)
        maybe_sent = [call.attempt.outcome for call in calls if call and call.attempt.maybe_sent]
        return Recipient(
            fields.get("workflow_id"),
            fields.get("primary"),
            is_known="primary" in fields or "1" in fields,
            is_accepted="1" in fields and maybe_sent == [Outcome.ACCEPTED],
        )

    async def find_reference(
        self, provider: str, provider_ids: Sequence[str], address_hashes: Sequence[str] = ()
    ) -> str | None:
        """By a provider's id, or else the last notification to one of these addresses."""
        names = [self._key(Key.PROVIDER_ID, provider, one) for one in provider_ids]
        names += [self._key(Key.CONVERSATION, one, provider) for one in address_hashes]
        references = cast("list[str | None]", await self._redis.mget(names)) if names else []
        return next(filter(None, references), None)

    async def same_text(self, group: str) -> dict[str, float]:
        """The references in a group, each with the Unix time of its first call."""
        members = await self._redis.zrange(self._key(Key.SAME_TEXT, group), 0, -1, withscores=True)
        return {name: at / 1000 for name, at in cast("list[tuple[str, float]]", members)}

    async def assign_id(self, provider: str, provider_id: str, reference: str, group: str) -> None:
        """Record whose a matched message is, for as long as its group is kept."""
        lifetime = await self._redis.pttl(self._key(Key.SAME_TEXT, group))
        await self._redis.set(
            self._key(Key.PROVIDER_ID, provider, provider_id), reference, px=lifetime
        )
