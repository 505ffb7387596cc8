from activities.admission.fallback_request import fallback_of
from onceward import Request
from onceward.fields import MAX_LABEL


def test_long_labels_that_differ_at_the_end_stay_apart_in_a_fallback_on_one_channel():
    text = {"channel": "sms", "to": "+12025550142", "content": {"text": "1"}}
    request = text | {"source": "a", "key": "k", "purpose": "b", "sender": "whatsapp"}
    request |= {"fallback": text | {"sender": "texts"}}
    first, second = (
        fallback_of(Request.read(request | {"supersedes": end.rjust(MAX_LABEL, "a")}))
        for end in "12"
    )
    assert first.supersedes != second.supersedes
