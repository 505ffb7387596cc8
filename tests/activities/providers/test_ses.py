import base64
import json
import threading
from dataclasses import replace
from email import message_from_bytes, policy
from email.header import decode_header, make_header

import httpx
import pytest
from botocore.credentials import Credentials
from botocore.model import ServiceModel
from botocore.session import Session
from botocore.validate import validate_parameters

from activities.providers.contract import LookupFailed, Suppression
from activities.providers.http import Response
from activities.providers.ses import Ses
from onceward.content import Attachment
from onceward.record import EventKind, Outcome
from tests.support.emails import (
    EVERYTHING,
    HEADERS,
    HOLDS_ALL,
    HOLDS_SENDER,
    LIMITED,
    REJECTED,
    RETRYABLE,
    UNKNOWN,
    refused_field,
    send_answered_by,
    sent_letter,
)
from tests.support.specs import provider_file
from workers.conformance import SAMPLE_TEXT, Conformance, unpaced
from workers.sandbox.faults import Fault
from workers.sandbox.imitation import Call, Reply
from workers.sandbox.providers.ses import (
    CERTIFICATE_URL,
    REGION,
    TOPIC_ARN,
    SesImitation,
    error,
    published,
)

NO_KEYS = {"access_key_id": None, "secret_access_key": None}
BEYOND_THE_FIELDS = [
    (
        "content.headers",
        {"headers": {f"X-{n}": "1" for n in range(14)}, "unsubscribe_url": "https://a.b"},
    ),
    ("content.headers.X-Name", {"headers": {"X-Name": "Zoë"}}),
    ("content.headers.References", {"headers": {"References": " ".join(["<1@a.example>"] * 80)}}),
    (
        "content.attachments",
        {"attachments": [Attachment(filename="a.png", content="iVBO", content_id="x" * 79)]},
    ),
]
ERRORS = [
    (error(400, "BadRequestException", "Invalid input"), REJECTED),
    (error(400, "MessageRejected", "Invalid content"), REJECTED),
    (error(400, "MessageRejected", "Email address is not verified."), HOLDS_SENDER),
    (error(400, "MailFromDomainNotVerifiedException", ""), HOLDS_SENDER),
    (error(400, "AccountSuspendedException", ""), HOLDS_ALL),
    (error(400, "MessageRejected", "Sending paused for this account."), HOLDS_ALL),
    (error(400, "SendingPausedException", ""), HOLDS_ALL),
    (error(400, "LimitExceededException", ""), HOLDS_ALL),
    (error(400, "ExpiredTokenException", "The token has expired"), HOLDS_ALL),
    (error(404, "NotFoundException", "No such configuration set"), HOLDS_ALL),
    (error(403, "InvalidSignatureException", ""), HOLDS_ALL),
    (error(403, "AccessDeniedException", ""), HOLDS_SENDER),
    (error(429, "TooManyRequestsException", ""), LIMITED),
    (error(400, "ThrottlingException", "Maximum sending rate exceeded"), LIMITED),
    (error(500, "MessageRejected", ""), UNKNOWN),
    (error(503, "ServiceUnavailable", ""), RETRYABLE),
    (error(400, "MessageRejected:http://internal.example/#x", ""), REJECTED),
    (Reply.json(400, {"__type": "com.amazon.ses#MessageRejected", "Message": "No"}), REJECTED),
    (Reply.json(400, {"code": "ThrottlingException"}), LIMITED),
    (Reply(413), REJECTED),
    (Reply(400, b"<html>Bad request</html>"), HOLDS_ALL),
    (Reply(200, b"<html>Welcome</html>"), UNKNOWN),
]
ZOE = {"emailAddress": "Zoe <zoe@example.com>"}


def bounce(bounce_type, subtype, **person):
    people = [ZOE | person]
    return {"bounceType": bounce_type, "bounceSubType": subtype, "bouncedRecipients": people}


EVENTS = [
    ("Send", "send", {}, EventKind.ACCEPTED, None),
    ("DeliveryDelay", "deliveryDelay", {"delayedRecipients": [ZOE]}, EventKind.DEFERRED, None),
    ("Bounce", "bounce", bounce("Permanent", "Suppressed"), "undelivered", Suppression.BOUNCE),
    ("Bounce", "bounce", bounce("Transient", "MailboxFull"), "undelivered", None),
    ("Bounce", "bounce", bounce("Transient", "General", diagnosticCode="554"), "undelivered", None),
    ("Bounce", "bounce", bounce("Transient", "General"), EventKind.OTHER, None),
    ("Complaint", "complaint", {"complainedRecipients": [ZOE]}, "complained", "complaint"),
    ("Complaint", "complaint", {"complaintFeedbackType": "not-spam"}, EventKind.OTHER, None),
    ("Reject", "reject", {"reason": "Bad content"}, EventKind.UNDELIVERED, None),
    ("Rendering Failure", "failure", {}, EventKind.UNDELIVERED, None),
    ("Open", "open", {}, EventKind.OTHER, None),
    ("Subscription", "subscription", {"newTopicPreferences": {}}, EventKind.OTHER, None),
]


@pytest.fixture(autouse=True)
def fetched(monkeypatch):
    """Keeps every test away from Amazon and from the default chain. Lists the would-be fetches."""
    urls = []

    async def fetch(adapter, url):
        urls.append(url)
        pem = SesImitation("ses").settings()["signing_certificate"]
        return Response(200, httpx.Headers(), pem.encode())

    monkeypatch.setattr(Ses, "_fetch", fetch)
    monkeypatch.setattr(Session, "get_credentials", lambda session: None)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return urls


class TestSes(Conformance):
    imitation = SesImitation
    departures = {Fault.CUT_SUCCESS: {Outcome.ACCEPTED}}

    @pytest.mark.parametrize(("reply", "expected"), ERRORS)
    async def test_the_error_table(self, bench, reply, expected):
        answer = await send_answered_by(bench, reply)
        assert (answer.outcome, answer.scope) == expected

    async def test_an_unverified_identity_holds_only_its_sender(self, bench):
        bench.sandbox.act_out(Fault.BAD_SENDER)
        answer = await bench.adapter.send(bench.message())
        assert (answer.outcome, answer.scope) == HOLDS_SENDER

    async def test_a_spent_daily_quota_backs_off_for_ten_minutes(self, bench):
        reply = error(429, "TooManyRequestsException", "Daily message quota exceeded")
        assert (await send_answered_by(bench, reply)).backoff == 600

    async def test_every_option_is_carried(self, bench):
        bench.adapter.check(bench.message(**EVERYTHING))
        body = (await sent_letter(bench, **EVERYTHING)).request
        simple, (reply_to,) = body["Content"]["Simple"], body["ReplyToAddresses"]
        assert reply_to.isascii()
        assert str(make_header(decode_header(reply_to))) == EVERYTHING["reply_to"]
        assert body["Destination"]["CcAddresses"][1] == '"Doe, Jo" <jo@example.com>'
        assert body["Destination"]["BccAddresses"] == ["bcc@example.com"]
        assert simple["Body"]["Html"] == {"Data": "<p>Hello</p>", "Charset": "UTF-8"}
        assert {header["Name"]: header["Value"] for header in simple["Headers"]} == HEADERS
        assert [
            (file["FileName"], file["ContentDisposition"], file.get("ContentId"))
            for file in simple["Attachments"]
        ] == [("relevé.pdf", "ATTACHMENT", None), ("logo.png", "INLINE", "logo.png")]
        assert body["ConfigurationSetName"] == "sandbox"

    async def test_what_ses_cannot_carry_is_refused(self, bench):
        assert refused_field(bench, reply_to="zoë@example.com") == "content.reply_to"
        inline = Attachment(filename="a.png", content="iVBO", content_id="é" * 79)
        assert refused_field(bench, attachments=[inline]) == "content.attachments"

    @pytest.mark.parametrize(("field", "content"), BEYOND_THE_FIELDS)
    async def test_what_its_fields_cannot_hold_goes_as_mime(self, bench, field, content):
        bench.adapter.check(message := bench.message(**EVERYTHING | content))
        assert (await bench.adapter.send(message)).outcome is Outcome.ACCEPTED
        (letter,) = bench.sandbox.received
        assert (letter.text, letter.reference) == (SAMPLE_TEXT, message.reference)
        assert letter.request["Destination"]["BccAddresses"] == EVERYTHING["bcc"]
        raw = base64.b64decode(letter.request["Content"]["Raw"]["Data"])
        assert raw.isascii()
        assert b"bcc@" not in raw
        mail = message_from_bytes(raw, policy=policy.default)
        assert {name: mail[name] for name in message.content.headers} == message.content.headers
        assert mail["Reply-To"] == EVERYTHING["reply_to"]
        files = {part.get_filename(): part.get_payload(decode=True) for part in mail.walk()}
        assert all(files[one.filename] == one.data for one in message.content.attachments)
        template = {"provider_template": {"name": "a"}, "subject": None, "text": None}
        assert refused_field(bench, **template | content) == field
        operation = ServiceModel(provider_file("specs/ses/service-2.json")).operation_model
        validate_parameters(letter.request, operation("SendEmail").input_shape)

    async def test_requests_and_sandbox_answers_fit_the_service_model(self, bench):
        operation = ServiceModel(provider_file("specs/ses/service-2.json")).operation_model
        bench.sandbox.act_out(Fault.BOUNCE)
        letter = await sent_letter(bench, **EVERYTHING)
        validate_parameters(letter.request, operation("SendEmail").input_shape)
        accepted = json.loads(bench.imitation.accept(letter).body)
        validate_parameters(accepted, operation("SendEmail").output_shape)
        for model in map(operation, ("GetAccount", "GetMessageInsights")):
            path = model.http["requestUri"].format(MessageId=letter.id)
            reply = bench.imitation.answer(Call("GET", path, {}, {}, b""))
            assert reply.status == 200
            validate_parameters(json.loads(reply.body), model.output_shape)

    async def test_motos_server_takes_a_send_once_the_sender_is_verified(self, bench):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.server import ThreadedMotoServer
        from moto.ses.models import ses_backends

        (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        try:
            url = "http://{}:{}".format(*server.get_host_and_port())
            adapter = bench.adapter_with(base_url=url, timeout=120)
            account = ses_backends[DEFAULT_ACCOUNT_ID][REGION]
            refusal = await adapter.send(bench.message())
            account.verify_email_identity("no-reply@bank.example")
            answer = await adapter.send(bench.message())
            as_mime = await adapter.send(bench.message(headers={"X-Name": "Zoë"}))
        finally:
            server.stop()
        sent, raw = account.sent_messages
        assert raw.id == as_mime.provider_id
        assert (refusal.outcome, answer.outcome) == (Outcome.ACCOUNT_FAULT, Outcome.ACCEPTED)
        assert (sent.id, sent.body) == (answer.provider_id, SAMPLE_TEXT)

    async def test_a_wrong_secret_spoils_the_signature(self, bench):
        adapter = bench.adapter_with(secret_access_key="wrong")
        assert (await adapter.send(bench.message())).outcome is Outcome.ACCOUNT_FAULT
        assert (await adapter.diagnose())[0].problem == "UnrecognizedClientException"

    async def test_a_session_token_is_signed_and_sent(self, bench):
        request = await bench.adapter_with(session_token="token").build(bench.message())
        assert request.headers["x-amz-security-token"] == "token"
        assert "x-amz-security-token" in request.headers["authorization"]

    async def test_the_default_chain_is_asked_late_and_off_the_loop(self, bench, monkeypatch):
        threads, keys = [], bench.imitation.settings()

        def get_credentials(session):
            threads.append(threading.current_thread())
            return Credentials(keys["access_key_id"], keys["secret_access_key"])

        monkeypatch.setattr(Session, "get_credentials", get_credentials)
        adapter = bench.adapter_with(**NO_KEYS)
        assert threads == []
        assert (await adapter.send(bench.message())).outcome is Outcome.ACCEPTED
        (thread,) = threads
        assert thread is not threading.current_thread()

    async def test_without_any_credentials_nothing_is_sent(self, bench):
        answer = await (adapter := bench.adapter_with(**NO_KEYS)).send(bench.message())
        assert (answer.outcome, answer.code) == (Outcome.ACCOUNT_FAULT, "no_credentials")
        assert "no AWS credentials" in (await adapter.diagnose())[0].problem
        assert bench.sandbox.calls == []

    async def test_the_endpoint_follows_the_region(self, bench):
        request = await bench.adapter_with(base_url=None).build(bench.message())
        assert request.url == "https://email.eu-west-1.amazonaws.com/v2/email/outbound-emails"

    @pytest.mark.parametrize(
        ("setting", "value"),
        [
            ("secret_access_key", None),
            ("region", "other.example/"),
            ("topic_arn", "arn:aws:sns:s3:123456789012:events"),
            ("signing_certificate", "not PEM"),
        ],
    )
    async def test_a_malformed_setting_is_refused_on_load(self, bench, setting, value):
        with pytest.raises(ValueError, match=setting):
            bench.adapter_with(**{setting: value})

    @pytest.mark.parametrize("flag", ["SendingEnabled", "ProductionAccessEnabled"])
    async def test_diagnosis_names_an_account_that_cannot_send(self, bench, flag):
        bench.imitation.account[flag] = False
        assert (await bench.adapter.diagnose())[0].problem
        bench.sandbox.act_out(Fault.LOOKUP_FORBIDDEN)  # a key that may only send
        assert (await bench.adapter.diagnose())[0].problem is None

    async def test_polling_reads_the_insights_of_mail_to_one_person(self, bench):
        letter, with_copy = await sent_letter(bench), await sent_letter(bench, cc="cc@example.com")
        assert (await bench.adapter.poll(letter.id, unpaced)).kind is EventKind.DELIVERED
        letter.bounces = True
        report = await bench.adapter.poll(letter.id, unpaced)
        assert (report.suppress, report.recipient) == (Suppression.BOUNCE, letter.to)
        for undecided in (with_copy.id, "not-listed"):
            assert await bench.adapter.poll(undecided, unpaced) is None
        bench.sandbox.act_out(Fault.LOOKUP_LIMITED)
        with pytest.raises(LookupFailed):
            await bench.adapter.poll(letter.id, unpaced)

    @pytest.mark.parametrize(("name", "member", "details", "kind", "suppress"), EVENTS)
    async def test_the_event_table(self, bench, name, member, details, kind, suppress):
        letter = await sent_letter(bench)
        (report,) = bench.events_in(bench.imitation.event(letter, name, **{member: details}))
        assert (report.kind, report.suppress) == (kind, suppress)
        assert (report.reference, report.attempt) == (letter.reference, 1)
        assert report.recipient == ("zoe@example.com" if "zoe" in str(details) else None)

    async def test_leaving_every_list_suppresses_the_address(self, bench):
        letter, change = await sent_letter(bench), {"newTopicPreferences": {"unsubscribeAll": True}}
        (report,) = bench.events_in(
            bench.imitation.event(letter, "Subscription", subscription=change)
        )
        assert (report.suppress, report.recipient) == (Suppression.UNSUBSCRIBE, letter.to)

    async def test_an_event_about_two_people_is_two_reports(self, bench):
        letter = await sent_letter(bench)
        delivery = {"recipients": ["cc@example.com", letter.to], "timestamp": "2027-01-02T03:04Z"}
        copy, own = bench.events_in(bench.imitation.event(letter, "Delivery", delivery=delivery))
        assert [copy.recipient, own.recipient] == delivery["recipients"]
        assert copy.id != own.id
        assert own.occurred_at.isoformat() == "2027-01-02T03:04:00+00:00"

    @pytest.mark.parametrize("text", ["Successfully validated SNS topic", '{"other": 1}'])
    async def test_a_message_that_is_no_event_is_passed_over(self, bench, text):
        assert bench.events_in(published(Message=text)) == []

    async def test_a_changed_body_is_refused(self, bench):
        _, _, webhook = await bench.receipt()
        changed = replace(webhook, body=webhook.body.replace(b"customer1", b"customer2"))
        assert not await bench.adapter.verify(changed)

    async def test_the_certificate_is_fetched_unless_it_is_pinned(self, bench, fetched):
        _, _, webhook = await bench.receipt()
        assert await bench.adapter.verify(webhook)
        assert fetched == []
        assert await bench.adapter_with(signing_certificate=None).verify(webhook)
        assert fetched == [CERTIFICATE_URL]

    async def test_only_a_subscription_confirmation_is_confirmed(self, bench, fetched):
        origin = CERTIFICATE_URL.rpartition("/")[0]
        url = f"{origin}/?Action=ConfirmSubscription&TopicArn={TOPIC_ARN}&Token=t"
        for kind, reply, visited in [
            ("Notification", None, []),
            ("UnsubscribeConfirmation", "ok", []),
            ("SubscriptionConfirmation", "ok", [url]),
        ]:
            webhook = published(Type=kind, Message="", SubscribeURL=url, Token="t")
            assert await bench.adapter.verify(webhook)
            assert (await bench.adapter.handshake(webhook), fetched) == (reply, visited)
