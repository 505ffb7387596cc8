import base64

from activities.admission.fingerprint import Fingerprint
from activities.database.used_keys import ERASED_FINGERPRINT
from onceward import Codec, Request
from onceward.codec import new_key

OLD_KEY = {"k1": base64.b64encode(bytes(32)).decode()}
REQUEST = {
    "source": "shop",
    "key": "k",
    "purpose": "code",
    "channel": "sms",
    "sender": "texts",
    "to": "+12025550123",
    "content": {"text": "Hello"},
    "send_at": "2027-01-31T09:00:00Z",
}
FROM_THE_RELEASE = "k1:287e286dab31835fbcf61cec5cd9ad72"
"""What 0.1.0 stored for that request."""


def fingerprint(keys=OLD_KEY, default="texts", **changes):
    request = Request.read(REQUEST | changes)
    return Fingerprint(request, request, request.sender or default, Codec(keys))


def test_one_from_the_release_is_compared_by_recipient_and_content_alone():
    assert not fingerprint().conflicts_with(FROM_THE_RELEASE)
    assert not fingerprint(sender="other", send_at=None).conflicts_with(FROM_THE_RELEASE)
    assert fingerprint(content={"text": "Bye"}).conflicts_with(FROM_THE_RELEASE)


def test_a_new_key_or_a_new_default_sender_turns_no_repeat_into_a_conflict():
    stored, rotated = fingerprint(sender=None).to_store, {"k2": new_key()} | OLD_KEY
    assert not fingerprint(rotated).conflicts_with(stored)
    assert not fingerprint(sender=None, default="renamed").conflicts_with(stored)
    assert not fingerprint().conflicts_with(fingerprint(keys={}).to_store)
    assert fingerprint(rotated, send_at=None).conflicts_with(stored)


def test_one_under_a_retired_key_or_erased_makes_anything_a_repeat():
    other = fingerprint({"k2": new_key()}, sender="other", content={"text": "Bye"})
    assert not other.conflicts_with(fingerprint().to_store)
    assert not other.conflicts_with(ERASED_FINGERPRINT)
