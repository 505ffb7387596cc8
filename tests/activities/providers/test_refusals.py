"""One call may reject a message only for a known fault of that message or its recipient."""

import pytest

from activities.providers import BUILT_IN
from activities.providers.contract import Scope
from onceward.record import Outcome
from tests.support.benches import bench_for
from workers.sandbox.faults import Fault
from workers.sandbox.imitation import Reply
from workers.sandbox.providers import fcm, postmark, resend, ses

HTTP_KINDS = [kind for kind in BUILT_IN if kind not in ("smtp", "apprise")]
NOVEL = "Something that no table lists"


def sendgrid(message, field=None):
    return Reply.json(400, {"errors": [{"message": message, "field": field}]})


def mailgun(message):
    return Reply.json(400, {"message": message})


def twilio(code):
    return Reply.json(400, {"code": code, "message": "No"})


def messages_dev(code, param=None):
    return Reply.json(400, {"error": {"code": code, "message": "No", "param": param}})


def apns(reason):
    return Reply.json(400, {"reason": reason})


def slack(code):
    return Reply.json(200, {"ok": False, "error": code})


def fcm_invalid(message, *details):
    return fcm.error(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", message, *details)


def fcm_field(name):
    kind = "type.googleapis.com/google.rpc.BadRequest"
    return fcm_invalid("Invalid value", {"@type": kind, "fieldViolations": [{"field": name}]})


RECOGNISED = {
    "sendgrid": [
        sendgrid("Does not contain a valid address.", "personalizations.0.to.0.email"),
        sendgrid("Does not contain a valid address."),
        sendgrid(NOVEL, "personalizations.0.cc.1.email"),
        sendgrid(NOVEL, "attachments.0.content"),
    ],
    "postmark": [
        postmark.error(422, 300, "Error parsing 'To': Illegal email address 'x'."),
        postmark.error(422, 300, "Invalid 'Cc' address: 'x'."),
        postmark.error(422, 406, "You tried to send to a recipient that is inactive."),
        postmark.error(422, 411, "Forbidden attachment type"),
    ],
    "resend": [
        resend.error(422, "validation_error", "Invalid `to` field."),
        resend.error(422, "invalid_attachment", "No content"),
    ],
    "ses": [
        ses.error(400, "BadRequestException", "Missing final '@domain'"),
        ses.error(400, "BadRequestException", "Local address contains illegal character"),
        ses.error(400, "BadRequestException", "Domain contains control or whitespace"),
    ],
    "mailgun": [mailgun("'to' parameter is not a valid address. please check documentation")],
    "twilio": [twilio(code) for code in (21211, 21266, 21268, 21610, 21614, 21617, 21635)],
    "messages-dev": [messages_dev("invalid_parameter_value", "to")],
    "fcm": [
        fcm_invalid("The registration token is not a valid FCM registration token"),
        fcm_invalid("Android message is too big"),
        fcm_field("message.data[0].value"),
    ],
    "apns": [apns("BadDeviceToken"), apns("PayloadEmpty")],
    "slack": [slack("is_archived"), slack("invalid_blocks")],
    "webhook": [Reply(422)],
}
UNRECOGNISED = {
    "sendgrid": [sendgrid(NOVEL), sendgrid(NOVEL, "personalizations.0.custom_args")],
    "postmark": [postmark.error(422, 9999, NOVEL), postmark.error(422, 300, NOVEL)],
    "resend": [resend.error(422, "validation_error", NOVEL), resend.error(400, "novel", "")],
    "ses": [ses.error(400, name, NOVEL) for name in ("MessageRejected", "BadRequestException")],
    "mailgun": [mailgun(NOVEL)],
    "twilio": [twilio(99999)],
    "messages-dev": [messages_dev("novel"), messages_dev("invalid_json")],
    "fcm": [
        fcm_invalid(NOVEL),
        fcm_field("message.android.ttl"),
        fcm.error(403, "PERMISSION_DENIED", "SENDER_ID_MISMATCH"),
    ],
    "apns": [apns("Novel"), apns("DeviceTokenNotForTopic"), apns("BadExpirationDate")],
    "slack": [slack("invalid_arguments"), slack("invalid_metadata_schema")],
    "webhook": [Reply(400), Reply(409), Reply(415)],
}


async def refused_with(bench, reply):
    bench.imitation.fail = lambda rule: reply
    bench.sandbox.act_out(Fault.REFUSE, times=1)
    return await bench.adapter.send(bench.message())


@pytest.mark.parametrize("kind", HTTP_KINDS)
async def test_a_known_fault_of_the_message_or_recipient_is_recognised(kind):
    async with bench_for(kind) as bench:
        bench.sandbox.act_out(Fault.REFUSE, times=1)
        answers = [await bench.adapter.send(bench.message())]
        answers += [await refused_with(bench, reply) for reply in (*RECOGNISED[kind], Reply(413))]
    for answer in answers:
        assert (answer.outcome, answer.recognised) == (Outcome.REJECTED, True), answer


@pytest.mark.parametrize("kind", HTTP_KINDS)
async def test_any_other_refusal_is_unrecognised_and_suppresses_nobody(kind):
    async with bench_for(kind) as bench:
        answers = [await refused_with(bench, reply) for reply in UNRECOGNISED[kind]]
    for answer in answers:
        assert (answer.outcome, answer.recognised) == (Outcome.REJECTED, False), answer
        assert answer.suppress is None


@pytest.mark.parametrize("kind", HTTP_KINDS)
async def test_a_firewalls_bare_403_does_not_hold_the_whole_provider(kind):
    async with bench_for(kind) as bench:
        answer = await refused_with(bench, Reply(403, b"<html>Request blocked</html>"))
    assert answer.outcome is Outcome.ACCOUNT_FAULT
    assert answer.scope is (Scope.ROUTE if kind == "webhook" else Scope.SENDER)


@pytest.mark.parametrize("kind", HTTP_KINDS)
async def test_an_answer_that_states_no_wait_shares_none(kind):
    async with bench_for(kind) as bench:
        answers = [await refused_with(bench, Reply(status)) for status in (429, 500, 503)]
    assert [answer.wait for answer in answers] == [None] * 3


@pytest.mark.parametrize(
    "reply",
    [
        sendgrid("Does not contain a valid address.", "from.email"),
        sendgrid("The from email does not contain a valid address."),
    ],
)
async def test_sendgrids_words_for_a_bad_from_address_hold_the_sender(reply):
    async with bench_for("sendgrid") as bench:
        answer = await refused_with(bench, reply)
    assert (answer.outcome, answer.scope) == (Outcome.ACCOUNT_FAULT, Scope.SENDER)
