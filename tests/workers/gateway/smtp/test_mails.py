import asyncio
import itertools
import smtplib
from contextlib import ExitStack

import pytest

from onceward import Client, Unavailable
from tests.support.ways_in import (
    KEYS,
    connect,
    ids_in,
    new_mail,
    pass_retention,
    prepare_ways_in,
    send_mail,
    shared_world,
    with_source,
)
from workers.gateway.smtp import data, server, storing

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
async def smtp(shared_temporal):
    async with shared_world(shared_temporal, {"mail": "sendgrid"}) as world:
        world.tables["priorities"] = {"normal": {"track_for": 0}}
        yield await world.start(gateway=True)


def address():
    return f"person{next(NUMBERS)}@example.com"


def copies(world, *recipients):
    return [len(world.sandbox.received_by(one)) for one in recipients]


async def outcomes(world, reply):
    return [await world.client.outcome(one) for one in ids_in(reply)]


async def test_a_retry_sends_nothing_though_its_date_route_and_boundaries_differ(smtp):
    def built(day, text="Shipped."):
        hop = {"Date": f"{day} Jan 2027 09:00:00 +0000", "Received": f"from host{day}"}
        mail = new_mail(to, text, Message_ID="<1001@shop.example>", **hop)
        mail.add_attachment(b"%PDF", "application", "pdf", filename="invoice.pdf")
        mail.set_boundary(f"boundary-{day}")
        return mail

    to = address()
    (record,) = await outcomes(smtp, await send_mail(smtp, built(1)))
    assert (record.state, record.purpose) == ("accepted", "transactional")
    assert record.workflow_id.startswith("shop:email:1001@shop.example/")
    repeated = (250, f"2.0.0 repeated {record.workflow_id}")
    assert await send_mail(smtp, built(2)) == repeated
    await pass_retention(smtp, record.workflow_id)
    assert await send_mail(smtp, built(3)) == repeated
    code, text = await send_mail(smtp, built(4, "Cancelled."), address(), to)
    assert (code, "already used" in text) == (554, True)
    assert copies(smtp, to) == [1]


async def test_a_retry_after_some_recipients_were_stored_sends_to_the_rest(smtp, monkeypatch):
    recipients, submit = [address() for _ in range(3)], Client.submit
    mail = new_mail(", ".join(recipients))

    async def failing_for_the_last(client, request, **options):
        if request.to == recipients[-1]:
            raise Unavailable("Temporal has gone")
        return await submit(client, request, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "submit", failing_for_the_last)
        assert (await send_mail(smtp, mail, *recipients))[0] == 451
    reply = await send_mail(smtp, mail, *reversed(recipients), recipients[0].upper())
    assert [line.split()[1] for line in reply[1].splitlines()] == ["stored", "repeated", "repeated"]
    await outcomes(smtp, reply)
    assert "repeated" in (await send_mail(smtp, mail, recipients[1]))[1]
    assert copies(smtp, *recipients) == [1, 1, 1]


async def test_headers_give_the_key_purpose_and_priority(smtp):
    to = address()
    headers = {"Key": "commande 7/é", "Purpose": "login-code", "Priority": "critical"}
    headers = {f"X-Onceward-{name}": value for name, value in headers.items()}
    (record,) = await outcomes(smtp, await send_mail(smtp, new_mail(to, **headers)))
    assert record.workflow_id.startswith("shop:email:commande 7/é/")
    assert (record.purpose, record.priority) == ("login-code", "critical")
    assert "repeated" in (await send_mail(smtp, new_mail(to, **headers)))[1]
    assert copies(smtp, to) == [1]


async def test_ids_that_are_long_or_malformed_stay_apart(smtp):
    to = address()
    for message_id in ("<a b@x>", "<a c@x>", f"<{'x' * 300}1@x>", f"<{'x' * 300}2@x>", "<é@x>"):
        raw = f"Message-ID: {message_id}\r\nSubject: Hi\r\n\r\nHello\r\n".encode()
        await outcomes(smtp, await send_mail(smtp, raw, to))
    assert copies(smtp, to) == [5]


async def test_dots_long_lines_and_bare_line_feeds_are_carried(smtp):
    text = f".\n..\n.a.\n{'x' * 5000}.\nlast.\n"
    for raw, sent in [
        (f"Message-ID: <dots@x>\nSubject: Hi\n\n{text}".replace("\n", "\r\n"), text),
        ("Message-ID: <bare@x>\nSubject: Hi\n\none\ntwo", "one\ntwo\n"),
    ]:
        await outcomes(smtp, await send_mail(smtp, raw.encode(), to := address()))
        assert smtp.sandbox.received_by(to)[0].text == sent


HEAD = b"Message-ID: <1@x>\r\nSubject: Hi\r\n"
MANY_PARTS = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n" + b"--b\r\n\r\nx\r\n" * 101


@pytest.mark.parametrize(
    ("raw", "code", "words"),
    [
        (b"", 554, "Message-ID"),
        (b"Subject: Hi\r\n\r\nHello", 554, "Message-ID"),
        (HEAD + b"From: boss@other.example\r\n\r\nHello", 554, "allow_from"),
        (HEAD + b"X-Onceward-Priority: high\r\n\r\nHello", 554, "priority"),
        (HEAD + b"X-Onceward-Source: crm\r\n\r\nHello", 554, "not a known header"),
        (HEAD + b"X-Onceward-Key: \r\n\r\nHello", 554, "x-onceward-key"),
        (HEAD + b"Resent-Bcc: a@example.com\r\n\r\nHello", 554, "reserved"),
        (HEAD + b"Content-Type: multipart/signed; boundary=b\r\n\r\n--b--", 554, "signed"),
        (HEAD + b"\r\nHello\n.\nMAIL FROM:<a@example.com>", 554, "CRLF"),
        (HEAD + MANY_PARTS, 552, "100 parts"),
        (HEAD + b"X-Long: " + b"x" * 140_000 + b"\r\n\r\nHello", 552, "headers"),
        (HEAD + b"\n" * 1_000_001, 552, "lines"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_cannot_be_carried_is_refused_with_the_reason(smtp, raw, code, words):
    reply = await send_mail(smtp, raw, address())
    assert (reply[0], words in reply[1]) == (code, True), reply


async def test_a_source_without_a_purpose_must_name_one(smtp):
    code, text = await send_mail(smtp, new_mail(address()), source="crm")
    assert (code, "X-Onceward-Purpose" in text) == (554, True)


async def test_nothing_is_taken_without_a_sources_own_login(smtp):
    def talk():
        with connect(smtp, None) as client:
            assert client.mail("app@shop.example")[0] == 530
            assert client.rcpt("zoe@example.com")[0] == 503
            assert client.docmd("DATA")[0] == 530
            for source, key in [("shop", KEYS["crm"]), ("shop", "wrong"), ("nobody", KEYS["shop"])]:
                with pytest.raises(smtplib.SMTPAuthenticationError):  # two tries each
                    client.login(source, key)
                assert client.mail("app@shop.example")[0] == 530
            assert client.docmd("AUTH", "LOGIN")[0] == 421

    await asyncio.to_thread(talk)


async def test_a_withdrawn_key_or_a_spent_rate_stops_an_open_connection(smtp):
    def talk():
        with connect(smtp, "crm") as client:
            with with_source(smtp, "crm", api_key="another-key-0123456789"):
                assert client.mail("app@shop.example")[0] == 530
            with with_source(smtp, "crm", api_key=KEYS["crm"], rate="1/h"):
                assert client.mail("app@shop.example")[0] == 250
                client.rset()
                assert client.mail("app@shop.example")[0] == 451

    await asyncio.to_thread(talk)


async def test_limits_of_recipients_and_size_leave_the_connection_usable(smtp, monkeypatch):
    def talk():
        with connect(smtp) as client:
            assert client.mail("a@shop.example", [f"SIZE={data.MAX_BODY_BYTES + 1}"])[0] == 552
            client.mail("a@shop.example")
            assert client.rcpt("nobody")[0] == 553
            assert [client.rcpt(address())[0] for _ in range(101)] == [250] * 100 + [452]
            monkeypatch.setattr(storing, "MAX_BYTES_FOR_ALL", 50_000)
            assert b"at most 48 recipients" in client.data(HEAD + b"\r\n" + b"x" * 1000)[1]
            monkeypatch.setattr(data, "MAX_BODY_BYTES", 10_000)
            with pytest.raises(smtplib.SMTPDataError, match=r"552.*over the limit"):
                client.send_message(new_mail(address(), "line\n" * 50_000), "a@shop.example")
            assert client.send_message(new_mail(address()), "a@shop.example") == {}

            monkeypatch.setattr(data, "BODY_SECONDS", 0.1)
            client.mail("a@shop.example")
            client.rcpt(address())
            assert client.docmd("DATA")[0] == 354
            assert client.getreply()[0] == 421

    await asyncio.to_thread(talk)


async def test_connections_without_a_login_give_way_and_the_rest_are_limited(world, monkeypatch):
    def talk():
        with ExitStack() as stack:
            idle = stack.enter_context(connect(world, None))
            kept = [stack.enter_context(connect(world)) for _ in range(2)]
            with pytest.raises(smtplib.SMTPServerDisconnected):
                idle.noop()
            with pytest.raises(smtplib.SMTPConnectError, match="421"):
                connect(world)
            assert [one.noop()[0] for one in kept] == [250, 250]

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
    await prepare_ways_in(world)
    await world.start(gateway=True)
    await asyncio.to_thread(talk)
