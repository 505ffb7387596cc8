import base64
import random

import pytest

from activities.privacy.masking import mask_address, scrub
from onceward import Channel, EmailContent

CONTENT = EmailContent(subject="2 of 5", text="Use 4829 within 1 hour. Asked from 203.0.113.9")


@pytest.mark.parametrize(
    "said",
    [
        "554 5.2.252 SubmissionQuotaExceededException",
        "550-5.7.26 Unauthenticated 550 5.7.26 email",
        "STOREDRV.Submission.Exception:SendAsDeniedException.MapiExceptionSendAsDenied",
        "messaging/mismatched-credential: THIRD_PARTY_AUTHENTICATION_ERROR",
        "Error connecting to smtp.relay.net on port 2525: [Errno 10061]",
        "Connect call failed ('192.168.100.200', 2525)",
        "no route to 10.20.30.140:8443, [::1]:8443 or smtp.relay.net:2525",
        "Client host [198.51.100.24] blocked",
        "AADSTS7000215: Invalid client secret",
        "error 30007, see RFC 5322",
        "Cannot connect to host mailpit:1025",
        "ErrorCode 1480, see https://www.twilio.com/docs/errors/21211",
    ],
)
def test_what_an_operator_would_search_for_stays(said):
    assert scrub(said, "zoe@example.com", CONTENT) == said


@pytest.mark.parametrize(
    ("said", "masked"),
    [
        ("error 4829", "error ***"),
        ("error 202 555 0123", "error ***"),
        ("code:771204, pin 7712", "code:***, pin ***"),
        ("text has IP 203.0.113.9", "text has IP ***"),
        ("550 5.1.1 2025550123", "550 5.1.1 ***"),
        ("call 06.12.34.56.78", "call ***"),
        ('<"taro..yamada"@mobile.example> unknown', "<***> unknown"),
        ("bad CorrectHorseBatteryStaple", "bad ***"),
    ],
)
def test_what_only_looks_like_a_diagnostic_is_masked(said, masked):
    assert scrub(said, CONTENT, ["CorrectHorseBatteryStaple"]) == masked


def test_random_keys_are_not_taken_for_names():
    chance = random.Random(1)
    keys = (base64.urlsafe_b64encode(chance.randbytes(24)).decode() for _ in range(5000))
    assert {scrub(key) for key in keys} == {"***"}


def test_a_quoted_address_is_masked_like_any_other():
    assert mask_address(Channel.EMAIL, '"taro..yamada"@mobile.example') == "t***@mobile.example"
