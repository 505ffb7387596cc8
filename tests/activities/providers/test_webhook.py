import json
from dataclasses import replace
from datetime import UTC, datetime

import httpx
import pytest
from pydantic import SecretStr, ValidationError

from activities.providers.contract import Scope
from activities.providers.http import Response
from activities.providers.webhook import Endpoint, signed_headers
from onceward.record import Outcome
from tests.support.specs import provider_file
from workers.conformance import Conformance
from workers.sandbox.faults import Fault
from workers.sandbox.imitation import Refusal
from workers.sandbox.providers.webhook import StandardWebhookImitation, secret_for

STATUSES = {
    Outcome.ACCEPTED: [200, 201, 202, 204],
    Outcome.REJECTED: [400, 409, 413, 415, 422],
    Outcome.ACCOUNT_FAULT: [401, 403, 404, 405, 407, 410],
    Outcome.RATE_LIMITED: [429],
    Outcome.RETRYABLE: [503],
    Outcome.UNKNOWN: [301, 302, 303, 307, 308, 408, 499, 500, 502, 504],
}


def signing_with(bench, secret):
    endpoint = bench.imitation.settings()["endpoints"]["endpoint-1"] | {"secret": secret}
    return bench.adapter_with(endpoints={"endpoint-1": endpoint})


class TestStandardWebhook(Conformance):
    imitation = StandardWebhookImitation

    @pytest.mark.parametrize("outcome", STATUSES)
    async def test_the_status_table(self, bench, outcome):
        for status in STATUSES[outcome]:
            response = Response(status, httpx.Headers(), b"an echo of the payload")
            answer = bench.adapter.judge(response, bench.message())
            assert (answer.outcome, answer.detail) == (outcome, ""), status
            assert answer.suppress is None
            assert answer.scope is Scope.ROUTE or outcome is Outcome.ACCEPTED

    @pytest.mark.parametrize("fault", [Fault.BAD_KEY, Fault.BAD_SENDER, Fault.RATE_LIMIT])
    async def test_a_fault_holds_only_its_endpoint(self, bench, fault):
        bench.sandbox.act_out(fault, to="endpoint-3")
        answer = await bench.adapter.send(message := bench.message(3))
        assert (answer.scope, bench.adapter.route(message)) == (Scope.ROUTE, "endpoint-3")
        assert (await bench.adapter.send(bench.message(4))).outcome is Outcome.ACCEPTED

    @pytest.mark.parametrize("to", ["https://example.com/hook", "endpoint-10", "endpoint-1/..", ""])
    async def test_only_a_configured_endpoint_is_a_recipient(self, bench, to):
        with pytest.raises(ValueError, match="name of an endpoint"):
            bench.adapter.normalise(to)

    async def test_an_endpoint_removed_after_admission_is_held(self, bench):
        message = replace(bench.message(), to="retired")
        answer = await bench.adapter.send(message)
        assert (answer.outcome, answer.scope) == (Outcome.ACCOUNT_FAULT, Scope.ROUTE)
        assert bench.adapter.dedupe_window(message) is None

    async def test_every_attempt_has_the_same_id_and_bytes(self, bench):
        created_at = datetime.fromisoformat("2027-01-02T04:04:05+01:00")
        message = replace(bench.message(7, data={"b": 1, "a": "é"}), created_at=created_at)
        reordered = bench.message(7, data={"a": "é", "b": 1}).content
        answer = await bench.adapter.send(message)
        await bench.adapter_with().send(replace(message, attempt=2, content=reordered))
        first, second = (letter.request for letter in bench.sandbox.received)
        assert first.body == second.body
        assert first.headers["webhook-id"] == second.headers["webhook-id"] == answer.provider_id
        assert json.loads(first.body) == {
            "type": "payment.received",
            "timestamp": "2027-01-02T03:04:05.000000Z",
            "data": {"a": "é", "b": 1},
        }

    async def test_an_endpoint_deduplicates_unless_its_settings_say_otherwise(self, bench):
        assert bench.adapter.dedupe_window(bench.message(1)) == 24 * 3600
        assert bench.adapter.dedupe_window(bench.message(7)) == 30 * 24 * 3600
        assert bench.adapter.dedupe_window(bench.message(9)) is None

    async def test_a_failed_call_is_repeated_under_one_id_by_default(self, world):
        await world.start({"hooks": "webhook"})
        faults = (Fault.ERROR, Fault.PROXY_PAGE, Fault.DROP)
        requests = [world.request(to=f"endpoint-{number}") for number in (5, 6, 7)]
        for request, fault in zip(requests, faults, strict=True):
            world.sandbox.act_out(fault, to=request["to"], times=1)
            await world.submit(request)
        for request in requests:
            record = await world.reaches(request, "accepted")
            assert record.attempts[1].permit.rule == "provider_deduplicates"
            (letter,) = world.sandbox.received_by(request["to"])
            assert letter.reference == record.reference

    async def test_a_receiver_with_either_secret_verifies_during_a_rotation(self, bench):
        secrets = [secret_for("new"), secret_for("old")]
        adapter = signing_with(bench, secrets)
        for secret in secrets:
            bench.imitation.secrets["endpoint-1"] = secret
            assert (await adapter.send(bench.message())).outcome is Outcome.ACCEPTED

    async def test_a_wrong_secret_is_an_account_fault(self, bench):
        answer = await signing_with(bench, secret_for("wrong")).send(bench.message())
        assert (answer.outcome, bench.sandbox.received) == (Outcome.ACCOUNT_FAULT, [])

    async def test_the_receiver_refuses_a_changed_body(self, bench):
        await bench.adapter.send(bench.message())
        call = bench.sandbox.received[0].request
        with pytest.raises(Refusal):
            bench.imitation.read(replace(call, body=call.body + b" "))


def test_the_published_signature_vector():
    vectors = provider_file("vectors/webhook.json")
    (case,) = vectors["cases"]
    secrets = Endpoint(url="https://example.com", secret=vectors["secret"]).secret
    at = datetime.fromtimestamp(int(case["timestamp"]), UTC)
    assert signed_headers(secrets, case["id"], at, case["body"]) == {
        "webhook-id": case["id"],
        "webhook-timestamp": case["timestamp"],
        "webhook-signature": case["signature"],
    }


def test_a_secret_needs_neither_prefix_nor_padding():
    bare = secret_for("x").removeprefix("whsec_").rstrip("=")
    secrets = Endpoint(url="https://example.com", secret=bare).secret
    signed = ("msg_1", datetime.now(UTC), "{}")
    assert signed_headers(secrets, *signed) == signed_headers([SecretStr(secret_for("x"))], *signed)


@pytest.mark.parametrize(
    "secret", ["whsec_c2hvcnQ=", "a passphrase, not base64", "whsk_" + "A" * 44, []]
)
def test_an_unusable_secret_is_refused_unquoted(secret):
    with pytest.raises(ValidationError) as refusal:
        Endpoint(url="https://example.com", secret=secret)
    assert str(secret) not in str(refusal.value)
