import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from onceward import InvalidRequest, Priority, Request
from onceward.testing import BlockingRecordingClient

ID = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
SMS = {"key": "k", "purpose": "p", "channel": "sms", "to": "+12025550123", "content": {"text": "t"}}


def read(**fields):
    return Request.read(SMS | {"source": "shop"} | fields)


@pytest.mark.parametrize("field", ["key", "customer", "batch", "supersedes"])
def test_an_id_may_be_an_integer_or_a_uuid_but_no_other_type(field):
    assert read(**{field: 1001}) == read(**{field: "1001"})
    assert read(**{field: ID}) == read(**{field: str(ID)})
    assert Request.read(json.dumps(SMS | {"source": "shop", field: 0}).encode()) == read(
        **{field: "0"}
    )
    for wrong in (True, 1.0, Decimal(1), ["a"]):
        with pytest.raises(InvalidRequest, match=field):
            read(**{field: wrong})


def test_variables_and_data_keep_the_exact_text_of_values_that_json_lacks():
    given = {
        "amount": Decimal("1234.50"),
        "lines": ({"total": Decimal("1E+3"), "due": date(2027, 1, 31)},),
        "at": datetime(2027, 1, 31, 9, tzinfo=UTC),
        "order": ID,
        "priority": Priority.BULK,
    }
    carried = {
        "amount": "1234.50",
        "lines": [{"total": "1000", "due": "2027-01-31"}],
        "at": "2027-01-31T09:00:00+00:00",
        "order": str(ID),
        "priority": "bulk",
    }
    template = read(content={"template": "t", "variables": given})
    webhook = read(channel="webhook", content={"type": "paid", "data": given})
    assert json.loads(template.to_json())["content"]["variables"] == carried
    assert json.loads(webhook.to_json())["content"]["data"] == carried


@pytest.mark.parametrize("value", [Decimal("NaN"), Decimal("1E+999999"), {1, 2}, object()])
def test_a_variable_with_no_exact_text_is_refused(value):
    with pytest.raises(InvalidRequest, match="variables"):
        read(content={"template": "t", "variables": {"amount": value}})


def test_the_clients_source_is_the_default_and_a_requests_own_wins():
    with BlockingRecordingClient(source="shop") as client:
        client.send(SMS)
        client.send_many([SMS | {"key": 2, "source": None}, SMS | {"source": "billing"}])
    ids = [request.workflow_id for request in client.sent]
    assert ids == ["shop:sms:k", "shop:sms:2", "billing:sms:k"]
    with BlockingRecordingClient() as client, pytest.raises(InvalidRequest, match="source: is req"):
        client.send(SMS)


@pytest.mark.parametrize("senders", [(None, None), ("a", None), (None, "a"), ("a", "a")])
def test_a_fallback_on_the_same_channel_needs_two_named_senders(senders):
    fallback = {name: SMS[name] for name in ("channel", "to", "content")}
    with pytest.raises(InvalidRequest, match="fallback: must use another channel, or"):
        read(sender=senders[0], fallback=fallback | {"sender": senders[1]})
