"""Our imitations share our mistakes. Here the other side is the provider's own code or schema."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from urllib.parse import parse_qsl, urlencode

import jsonschema
import pytest
import svix.webhooks
from sendgrid.helpers.eventwebhook import EventWebhook, EventWebhookHeader
from slack_sdk.signature import SignatureVerifier
from twilio.request_validator import RequestValidator

from activities.providers.contract import Webhook
from onceward.request import Priority
from tests.support.benches import bench_for
from workers.conformance import WEBHOOK_URL
from workers.sandbox.providers.webhook import secret_for

BODY = json.dumps({"text": "Zoë paid €12.50 & left"}, ensure_ascii=False)


async def assert_only_these_bytes_verify(adapter, webhook):
    assert await adapter.verify(webhook)
    assert not await adapter.verify(replace(webhook, body=webhook.body + b"0"))


@pytest.mark.parametrize("url", [WEBHOOK_URL, WEBHOOK_URL.replace(":8443", "")])
async def test_a_form_that_twilios_sdk_signed_verifies(url):
    async with bench_for("twilio") as bench:
        signer = RequestValidator(bench.imitation.settings()["auth_token"])
        form = {"MessageSid": "SM1", "Empty": "", "From": "+12025550123", "Body": BODY}
        query = "reference=abc&attempt=2"
        headers = {"x-twilio-signature": signer.compute_signature(f"{url}?{query}", form)}
        webhook = Webhook(query, headers, urlencode(form).encode())
        await assert_only_these_bytes_verify(bench.adapter, webhook)


async def test_json_that_twilios_sdk_signed_verifies():
    async with bench_for("twilio") as bench:
        signer = RequestValidator(bench.imitation.settings()["auth_token"])
        query = f"bodySHA256={signer.compute_hash(BODY)}"
        headers = {"x-twilio-signature": signer.compute_signature(f"{WEBHOOK_URL}?{query}", {})}
        await assert_only_these_bytes_verify(bench.adapter, Webhook(query, headers, BODY.encode()))


async def test_twilios_sdk_verifies_the_sandboxs_callback():
    async with bench_for("twilio") as bench:
        _, _, webhook = await bench.receipt()
        verifier = RequestValidator(bench.imitation.settings()["auth_token"])
    form = dict(parse_qsl(webhook.body.decode(), keep_blank_values=True))
    url = f"{WEBHOOK_URL}?{webhook.query}"
    assert verifier.validate(url, form, webhook.headers["x-twilio-signature"])


async def test_a_resend_event_that_svix_signed_verifies_while_it_is_fresh():
    async with bench_for("resend") as bench:
        signer = svix.webhooks.Webhook(bench.imitation.settings()["webhook_key"])

        def signed(at):
            headers = {
                "svix-id": "msg_1",
                "svix-timestamp": str(int(at.timestamp())),
                "svix-signature": signer.sign("msg_1", at, BODY),
            }
            return Webhook("", headers, BODY.encode())

        await assert_only_these_bytes_verify(bench.adapter, signed(datetime.now(UTC)))
        assert not await bench.adapter.verify(signed(datetime.now(UTC) - timedelta(minutes=6)))


async def test_svix_verifies_our_outgoing_webhook_with_either_secret_and_no_other():
    secrets = [secret_for("endpoint-1"), secret_for("next")]
    async with bench_for("webhook") as bench:
        endpoint = bench.imitation.settings()["endpoints"]["endpoint-1"] | {"secret": secrets}
        await bench.adapter_with(endpoints={"endpoint-1": endpoint}).send(bench.message())
        call = bench.sandbox.received[0].request
    for secret in secrets:
        svix.webhooks.Webhook(secret).verify(call.body, dict(call.headers))
    with pytest.raises(svix.webhooks.WebhookVerificationError):
        svix.webhooks.Webhook(secret_for("other")).verify(call.body, dict(call.headers))


async def test_an_event_that_slacks_sdk_signed_verifies():
    async with bench_for("slack") as bench:
        signer, now = SignatureVerifier(bench.imitation.signing_secret), str(int(time.time()))
        headers = {
            "x-slack-request-timestamp": now,
            "x-slack-signature": signer.generate_signature(timestamp=now, body=BODY),
        }
        await assert_only_these_bytes_verify(bench.adapter, Webhook("", headers, BODY.encode()))


async def test_sendgrids_sdk_and_the_adapter_accept_the_same_events():
    # The SDK can only verify, so the sandbox signs.
    async with bench_for("sendgrid") as bench:
        _, _, webhook = await bench.receipt()
        await assert_only_these_bytes_verify(bench.adapter, webhook)
        verifier = EventWebhook(bench.imitation.settings()["webhook_key"])
    signature = webhook.headers[EventWebhookHeader.SIGNATURE.lower()]
    timestamp = webhook.headers[EventWebhookHeader.TIMESTAMP.lower()]
    assert verifier.verify_signature(webhook.body.decode(), signature, timestamp)
    assert not verifier.verify_signature(webhook.body.decode() + "0", signature, timestamp)


def as_json_schema(node, schemas):
    """A part of Google's discovery document. Google refuses a field that it does not list."""
    if "$ref" in node:
        return as_json_schema(schemas[node["$ref"]], schemas)
    if node["type"] == "any":
        return {}
    schema = {key: node[key] for key in ("type", "enum") if key in node}
    if node.get("format") == "google-duration":
        schema["pattern"] = r"^\d+(\.\d+)?s$"
    if "items" in node:
        schema["items"] = as_json_schema(node["items"], schemas)
    if node["type"] == "object":
        fields, others = node.get("properties", {}), node.get("additionalProperties")
        schema["properties"] = {name: as_json_schema(fields[name], schemas) for name in fields}
        schema["additionalProperties"] = as_json_schema(others, schemas) if others else False
    return schema


async def test_fcm_requests_fit_the_schema_in_googles_client():
    document = files("googleapiclient") / "discovery_cache" / "documents" / "fcm.v1.json"
    api = json.loads(document.read_text("utf-8"))
    send = api["resources"]["projects"]["resources"]["messages"]["methods"]["send"]
    schema = as_json_schema(send["request"], api["schemas"])
    async with bench_for("fcm") as bench:
        urls = {"image_url": "https://bank.example/a.png", "link_url": "https://bank.example/42"}
        everything = bench.message(data={"case": "42"}, badge=3, sound="chime", **urls)
        messages = [
            bench.message(),
            replace(everything, priority=Priority.CRITICAL),
            bench.message(title=None, text=None, data={"sync": "1"}),
        ]
        requests = [await bench.adapter.build(message) for message in messages]
        requests.append(await bench.adapter.ping_request())
    for request in requests:
        assert request.method == send["httpMethod"]
        assert request.url.path.endswith(send["flatPath"].format(projectsId="example-bank"))
        jsonschema.validate(json.loads(request.content), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"message": {"android": {"collapse": "misspelt"}}}, schema)
