import asyncio
import base64
import json

import pytest

from onceward.codec import is_encrypted
from onceward.history import first_payload
from tests.support.ways_in import (
    KEYS,
    draft,
    is_in_temporal,
    pass_retention,
    path_of,
    with_source,
)
from tests.support.world import eventually, in_seconds
from workers.gateway.api import calls, waiting
from workers.gateway.intake.room import MAX_BODY_BYTES
from workers.local.servers import HOST

OTHER = {"subject": "Your statement", "text": "It is something else."}


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


def send(api, request, wait=60):
    return api.shop.post("/notifications", json=request, params={"wait": wait})


async def raw_exchange(api, headers, body=b""):
    """The status of a POST whose body need not match its headers."""
    reader, writer = await asyncio.open_connection(HOST, api.shop.base_url.port)
    head = f"POST /v1/notifications HTTP/1.1\r\nAuthorization: Bearer {KEYS['shop']}\r\n{headers}"
    writer.write(f"{head}\r\nHost: gateway\r\n\r\n".encode() + body)
    status = int((await reader.readline()).split()[1])
    writer.close()
    return status


async def test_a_request_is_stored_encrypted_and_sent_once_however_often_it_comes(api):
    request = draft(api)
    answers = await asyncio.gather(*(send(api, request) for _ in range(5)))
    assert sorted(one.status_code for one in answers) == [200, 200, 200, 200, 202]
    workflow_id = f"shop:email:{request['key']}"
    assert {(one.json()["workflow_id"], one.json()["state"]) for one in answers} == {
        (workflow_id, "accepted")
    }
    again = await send(api, request, wait=0)
    assert (again.status_code, again.json()["state"]) == (200, "accepted")
    assert problem(await send(api, request | {"content": OTHER}), 409)["field"] == "key"
    assert api.received(request) == 1
    assert is_encrypted(await first_payload(api.handle(workflow_id)))


async def test_repeats_conflicts_and_records_outlive_temporals_retention(api):
    request = draft(api, track_for=0)
    workflow_id = (await send(api, request)).json()["workflow_id"]
    await pass_retention(api, workflow_id)
    await api.redis.delete(f"onceward:key:{workflow_id}")
    for wait in (0, 60):
        again = await send(api, request, wait)
        assert (again.status_code, again.json()["state"]) == (200, "accepted")
    for change in ({"content": OTHER}, {"to": "other@example.com"}, {"require_approval": True}):
        problem(await send(api, request | change, wait=0), 409)
    record = (await api.shop.get(path_of(workflow_id))).json()
    assert (record["state"], len(record["attempts"])) == ("accepted", 1)
    too_late = await api.shop.post(f"{path_of(workflow_id)}/abandon")
    assert problem(too_late, 409)["state"] == "accepted"
    assert not await is_in_temporal(api, workflow_id)
    assert api.received(request) == 1


@pytest.mark.parametrize(
    "key", ["a b/../c//d/", "x/abandon", "50%25 + ?#&=", "Zoë 注文:🎉\u202e", "注" * 200, 1001]
)
async def test_any_key_can_be_read_and_abandoned(api, key):
    request = draft(api, key=key, require_approval=True)
    sent = await send(api, request)
    assert sent.json() | {"reason": ""} == {
        "workflow_id": f"shop:email:{key}",
        "state": "parked",
        "reason": "",
    }
    url = api.gateway_url + sent.headers["location"]
    for _ in range(2):
        abandoned = await api.shop.post(f"{url}/abandon", json={"reason": "refunded"})
        assert (abandoned.status_code, abandoned.json()["state"]) == (200, "cancelled")
    (decision,) = (await api.shop.get(url)).json()["decisions"][:1]
    assert (decision["by"], decision["reason"]) == ("source:shop", "refunded")
    assert not api.calls(request)


async def test_a_source_cannot_read_abandon_or_send_as_another(api):
    request = draft(api, require_approval=True)
    path = path_of((await send(api, request)).json()["workflow_id"])
    missing = problem(await api.crm.get(path_of("crm:email:none")), 404)
    assert problem(await api.crm.get(path), 404) == missing
    assert problem(await api.crm.post(f"{path}/abandon"), 404) == missing
    assert (await api.shop.get(path)).json()["state"] == "parked"

    as_shop = draft(api, source="shop")
    assert problem(await api.crm.post("/notifications", json=as_shop), 422)["field"] == "source"
    batch = await api.crm.post("/notifications/batch", json={"notifications": [as_shop]})
    assert batch.json()["results"][0]["problem"]["field"] == "source"
    assert not await is_in_temporal(api, f"shop:email:{as_shop['key']}")
    assert problem(await send(api, draft(api, "texts")), 422)["field"] == "sender"


@pytest.mark.parametrize(
    "header", ["", "Bearer", f"Basic {KEYS['shop']}", f"Bearer {KEYS['shop'][:-1]}", b"Bearer \xff"]
)
async def test_a_wrong_key_is_refused(api, header):
    refused = await api.shop.post("/notifications", json={}, headers={"Authorization": header})
    problem(refused, 401)
    assert refused.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"to": "zoe@"}, "to"),
        ({"key": "a\x00b"}, "key"),
        ({"sender": "nobody"}, "sender"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"send_at": "2999-01-01T00:00:00Z"}, "send_at"),
        ({"content": {"template": "none"}}, "content.template"),
        ({"content": OTHER | {"from_address": "boss@other.example"}}, "content.from_address"),
        (
            {"content": OTHER | {"attachments": [{"filename": "a", "uri": "file:///not/allowed"}]}},
            "content.attachments.0.uri",
        ),
        ({"fallback": {"channel": "sms", "to": "12", "content": {"text": "x"}}}, "fallback.sender"),
        ({"colour": "red"}, "colour"),
    ],
)
async def test_what_a_worker_would_refuse_is_refused_before_any_start(api, change, field):
    request = draft(api)
    assert problem(await send(api, request | change, wait=0), 422)["field"] == field
    assert not await is_in_temporal(api, f"shop:email:{request['key']}")


async def test_bodies_that_are_malformed_or_past_a_limit_are_refused(api, monkeypatch):
    def post(body, **params):
        return api.shop.post("/notifications", content=body, params=params)

    for body in (b"{", b"\xff", b'{"key": NaN}', b'{"key": "\\ud800"}'):
        problem(await post(body), 400)
    for body in (b"[]", b"[" * 100_000):
        assert problem(await post(body), 422)["field"] == "request"
    for wait in ("61", "-1", "nan", "soon"):
        assert problem(await post(json.dumps(draft(api)), wait=wait), 422)["field"] == "wait"
    problem(await post(b"[" + b"0," * 600_000 + b"0]"), 413)
    problem(await send(api, draft(api, content=OTHER | {"text": "x" * 1_100_000})), 413)
    problem(await api.shop.delete("/notifications"), 405)
    problem(await api.shop.get("/nothing"), 404)
    problem(await api.shop.get(path_of(f"shop:email:{'x' * 2000}")), 404)
    assert await raw_exchange(api, f"Content-Length: {MAX_BODY_BYTES + 1}") == 413
    monkeypatch.setattr(calls, "BODY_SECONDS", 0.1)
    assert await raw_exchange(api, "Content-Length: 10", b"{") == 408


async def test_a_body_without_a_length_is_cut_off_at_its_limit(api):
    async def chunks():
        for _ in range(3):
            yield b" " * 40_000

    problem(await api.shop.post("/opt-outs", content=chunks()), 413)


async def test_a_batch_answers_for_each_request_and_the_first_of_a_key_wins(api):
    first, second = draft(api), draft(api)
    requests = [first, first | {"content": OTHER}, first, {"key": "bad"}, 7, second]
    for new in (202, 200):
        answer = await api.shop.post("/notifications/batch", json={"notifications": requests})
        results = answer.json()["results"]
        assert [one["status"] for one in results] == [new, 409, 200, 422, 422, new]
        assert answer.json()["refused"] == 3
    await eventually(lambda: api.received(first) and api.received(second))
    assert [one.text for one in api.sandbox.received_by(first["to"])] == ["It is ready."]
    too_many = await api.shop.post("/notifications/batch", json={"notifications": [first] * 501})
    assert problem(too_many, 422)["field"] == "notifications"


async def test_a_source_over_its_rate_is_told_to_wait_and_others_are_not(api):
    with with_source(api, "slow", api_key="slow-key-0123456789", rate="1/h"):
        slow = {"Authorization": "Bearer slow-key-0123456789"}
        problem(await api.shop.get(path_of("slow:email:1"), headers=slow), 404)
        refused = await api.shop.post("/notifications", json=draft(api), headers=slow)
        problem(refused, 429)
        assert 3000 < int(refused.headers["retry-after"]) <= 3600
        problem(await api.shop.get(path_of("shop:email:none")), 404)


async def test_a_wait_that_runs_out_or_finds_no_place_still_answers_202(api, monkeypatch):
    later = await send(api, draft(api, send_at=in_seconds(3600)), wait=0.3)
    assert (later.status_code, later.json()["state"]) in [(202, "scheduled"), (202, "pending")]
    monkeypatch.setattr(waiting, "MAX_WAITING", 0)
    assert (await send(api, draft(api))).json()["state"] == "pending"


async def test_a_large_attachment_stays_out_of_the_history_and_a_retry_is_a_repeat(api):
    def with_file(data):
        file = {"filename": "a.pdf", "content": base64.b64encode(data).decode()}
        return request | {"content": OTHER | {"attachments": [file]}}

    request = draft(api)
    sent = await send(api, with_file(b"a" * 2_000_000))
    assert (sent.status_code, sent.json()["state"]) == (202, "accepted")
    assert (await first_payload(api.handle(sent.json()["workflow_id"]))).ByteSize() < 2000
    assert (await send(api, with_file(b"a" * 2_000_000))).status_code == 200
    problem(await send(api, with_file(b"b" * 2_000_000)), 409)
    assert api.received(request) == 1
