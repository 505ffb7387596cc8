"""Invitations, text files, large files, awkward names and long headers, through every adapter."""

import base64
import random
from dataclasses import replace
from email import message_from_bytes, policy
from email.message import EmailMessage
from email.utils import getaddresses

import icalendar
import pytest
from aiosmtpd.smtp import SMTP

from activities.admission.prepare import prepare
from activities.providers.contract import LookupFailed
from activities.providers.shared import media_types
from activities.providers.shared.body import Body, Encoding
from activities.sending.options import options_for
from onceward.content import Attachment
from onceward.record import Outcome
from tests.support.benches import bench_for
from tests.support.claims import spec
from tests.support.emails import refused_field, sent_letter
from tests.support.mailpit import mailpit_server
from tests.support.preparing import config_of, request_of
from workers.sandbox.faults import Fault
from workflows.lifecycle.plan import FileMark

KINDS = ["sendgrid", "postmark", "ses", "mailgun", "resend", "smtp"]
SUMMARY = "Réunion à Zürich, 会議"
CALENDAR = (
    "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nPRODID:-//Shop//EN\r\nMETHOD:REQUEST\r\nBEGIN:VEVENT\r\n"
    "UID:1@shop.example\r\nDTSTAMP:20270101T090000Z\r\nDTSTART:20270131T090000Z\r\n"
    "SUMMARY:Réunion à Zürich\\, 会議\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
)
ROWS = "name;total\r\nZoë;€12,50\r\n"
INVITATION = Attachment.of("invite.ics", CALENDAR.encode(), "text/calendar; method=REQUEST")
TABLE = Attachment.of("totals.csv", ROWS.encode())
REFERENCES = " ".join(f"<{number:032x}@mail.example.com>" for number in range(60))


def files_in(kind, sent):
    """Each file's media type and bytes, from the request that the provider got."""
    match kind:
        case "smtp":
            parts = sent["message"].iter_attachments()
            return [
                (dict(p.raw_items())["Content-Type"], p.get_payload(decode=True)) for p in parts
            ]
        case "mailgun":
            return [(media_type, data) for _, media_type, data in sent["attachment"]]
        case "ses":
            files, names = sent["Content"]["Simple"]["Attachments"], ("ContentType", "RawContent")
        case "postmark":
            files, names = sent["Attachments"], ("ContentType", "Content")
        case _:
            files = sent["attachments"]
            names = ("type" if kind == "sendgrid" else "content_type", "content")
    return [(file.get(names[0]), base64.b64decode(file[names[1]])) for file in files]


def parsed(media_type):
    (part := EmailMessage())["Content-Type"] = media_type
    return part.get_content_type(), dict(part["Content-Type"].params)


@pytest.mark.parametrize("kind", KINDS)
async def test_parameters_are_carried_and_utf8_text_says_so(kind):
    others = [Attachment.of("old.txt", ROWS.encode(code)) for code in ("cp1252", "utf-16")]
    async with bench_for(kind) as bench:
        bench.adapter.check(bench.message(attachments=[INVITATION, TABLE, *others]))
        letter = await sent_letter(bench, attachments=[INVITATION, TABLE, *others])
    types, contents = zip(*files_in(kind, letter.request), strict=True)
    utf8 = {} if kind == "sendgrid" else {"charset": "utf-8"}  # SendGrid refuses a charset
    assert list(map(parsed, types)) == [
        ("text/calendar", {"method": "REQUEST"} | utf8),
        ("text/csv", utf8),
        ("text/plain", {}),
        ("text/plain", {}),
    ]
    assert list(contents) == [file.data for file in (INVITATION, TABLE, *others)]
    assert icalendar.Calendar.from_ical(contents[0]).walk("VEVENT")[0]["SUMMARY"] == SUMMARY


@pytest.mark.parametrize("kind", KINDS)
async def test_a_stated_charset_is_kept_or_refused(kind):
    file = Attachment.of("a.txt", b"plain", 'text/plain; Charset="ISO-8859-1"')
    async with bench_for(kind) as bench:
        if kind == "sendgrid":
            assert refused_field(bench, attachments=[file]) == "content.attachments"
            return
        ((media_type, _),) = files_in(kind, (await sent_letter(bench, attachments=[file])).request)
    assert parsed(media_type) == ("text/plain", {"charset": "ISO-8859-1"})


async def test_mailpit_reads_back_an_invitation_text_files_names_and_a_long_header(tmp_path):
    large = Attachment.of("large.pdf", random.Random(1).randbytes(300_001))
    name = 'Tremblay, "Zoë"; جان\u200cنثار'
    async with mailpit_server(tmp_path) as (port, api), bench_for("smtp") as bench:
        adapter = bench.adapter_with(port=port, username=None, password=None)
        message = bench.message(
            attachments=[INVITATION, TABLE, large], headers={"References": REFERENCES}
        )
        to = adapter.normalise('"Tremblay, \\"Zoë\\"; جان\u200cنثار" <zoe@example.com>')
        assert (await adapter.send(replace(message, to=to))).outcome is Outcome.ACCEPTED
        shown = (await api.get("/message/latest")).json()
        url = f"/message/{shown['ID']}"
        headers, raw = (
            (await api.get(f"{url}/headers")).json(),
            (await api.get(f"{url}/raw")).content,
        )
        files = [
            (await api.get(f"{url}/part/{one['PartID']}")).content for one in shown["Attachments"]
        ]
    (to,) = shown["To"]
    assert to["Name"] == name
    assert headers["References"] == [REFERENCES]
    assert max(map(len, raw.splitlines())) <= 998
    assert files == [INVITATION.data, TABLE.data, large.data]
    invitation, table, _ = message_from_bytes(raw, policy=policy.default).iter_attachments()
    assert table.get_content() == ROWS
    calendar = icalendar.Calendar.from_ical(invitation.get_content())
    assert invitation.get_param("method") == calendar["METHOD"] == "REQUEST"
    assert calendar.walk("VEVENT")[0]["SUMMARY"] == SUMMARY


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("given", [REFERENCES, REFERENCES.replace(" ", "")], ids=["spaced", "not"])
async def test_long_headers_are_sent(kind, given):
    async with bench_for(kind) as bench:
        headers = {"References": given, "X-Token": (token := "x" * 989)}
        bench.adapter.check(bench.message(headers=headers))
        sent = (await sent_letter(bench, headers=headers)).request
    if kind in ("smtp", "ses"):
        raw = sent["raw"] if kind == "smtp" else base64.b64decode(sent["Content"]["Raw"]["Data"])
        assert max(map(len, raw.splitlines())) == 998
        sent = dict(message_from_bytes(raw, policy=policy.default))
    assert REFERENCES in str(sent)
    assert token in str(sent)


@pytest.mark.parametrize("kind", KINDS)
async def test_the_language_is_a_header_of_the_whole_mail(kind):
    content = {"headers": {"Content-Language": "de-CH"}, "html": "<p>Hi", "attachments": [TABLE]}
    async with bench_for(kind) as bench:
        sent = (await sent_letter(bench, **content)).request
    if kind == "smtp":
        assert sent["message"].get_all("Content-Language") == ["de-CH"]
    else:
        assert "de-CH" in str(sent)


@pytest.mark.parametrize("name", ["Invoice: #12.pdf", "Re: is it due?.pdf", "data:a.pdf"])
def test_a_file_name_is_not_read_as_a_url(name):
    assert media_types.guessed(Attachment.of(name, b"%PDF")) == "application/pdf"


@pytest.mark.parametrize("kind", KINDS)
async def test_a_name_with_a_comma_or_semicolon_stays_one_recipient(kind):
    names = ["Tremblay, Zoe", 'Lee; Robert "Bob"']
    written = ['"Tremblay, Zoe" <zoe@example.com>', r'"Lee; Robert \"Bob\"" <bob@example.com>']
    async with bench_for(kind) as bench:
        await bench.adapter.send(replace(bench.message(cc=written), from_=written[0]))
        sent = bench.sandbox.received[0].request
    match kind:
        case "sendgrid":
            copies = [
                f"{one['name']} <{one['email']}>" for one in sent["personalizations"][0]["cc"]
            ]
            assert sent["from"]["name"] == names[0]
        case "ses":
            copies = sent["Destination"]["CcAddresses"]
        case "postmark" | "smtp":
            copies = [str(sent.get("message", sent)["Cc"])]
        case _:
            copies = sent["cc"]
    assert [name for name, _ in getaddresses(copies)] == names


@pytest.mark.parametrize("kind", KINDS)
async def test_an_address_with_quotes_is_sent_and_never_wrongly_absent(kind, monkeypatch):
    # aiosmtpd drops the quotes, so take the address as it was on the wire.
    monkeypatch.setattr(SMTP, "_getaddr", lambda _, line: (line[1 : line.index(">")], ""))
    async with bench_for(kind) as bench:
        message = replace(bench.message(), to=bench.adapter.normalise('"taro..yamada"@example.com'))
        bench.adapter.check(message)
        assert (await bench.adapter.send(message)).outcome is Outcome.ACCEPTED
        assert bench.sandbox.received[0].to == '"taro..yamada"@example.com'
        if kind in ("postmark", "resend"):
            assert [one.reference for one in await bench.search(message)] == [message.reference]
        else:
            with pytest.raises(LookupFailed):
                await bench.search(message)


@pytest.mark.parametrize("size", [1, 2, 3, 57, 58_367, 58_368, 58_369, 200_000])
@pytest.mark.parametrize("encoding", Encoding)
async def test_a_body_is_as_long_as_it_says_and_holds_the_file(encoding, size):
    data, body = random.Random(size).randbytes(size), Body(encoding)
    body.around(f"<{body.stand_in(Attachment.of('a', data))}>".encode())
    written = b"".join([piece async for piece in body])
    expected = {
        Encoding.RAW: data,
        Encoding.BASE64: base64.b64encode(data),
        Encoding.BASE64_LINES: base64.encodebytes(data).replace(b"\n", b"\r\n"),
    }
    assert (written, len(body)) == (b"<" + expected[encoding] + b">", len(written))
    outer = Body(Encoding.BASE64)
    outer.around(outer.stand_in(body).encode())
    nested = b"".join([piece async for piece in outer])
    assert (nested, len(outer)) == (base64.b64encode(written), len(nested))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_streamed_upload_arrives_whole(kind):
    files = [Attachment.of("a.pdf", random.Random(1).randbytes(2_200_000)), TABLE]
    async with bench_for(kind) as bench:
        answer = await bench.adapter.with_timeout(60).send(bench.message(attachments=files))
        assert answer.outcome is Outcome.ACCEPTED
        arrived = files_in(kind, bench.sandbox.received[0].request)
    assert [data for _, data in arrived] == [file.data for file in files]


@pytest.mark.parametrize("kind", ["sendgrid", "smtp"])
async def test_an_upload_may_outlast_the_providers_timeout(kind):
    async with bench_for(kind) as bench:
        bench.sandbox.act_out(Fault.SLOW, delay=0.5)
        adapter = bench.adapter_with(timeout=0.2)
        assert (await adapter.with_timeout(60).send(bench.message())).outcome is Outcome.ACCEPTED
        assert adapter.settings.timeout == 0.2


def test_a_call_is_given_time_for_its_files_in_the_claim_too():
    config = config_of(
        {"mail": "sendgrid"}, {"shop": {"providers": "mail", "from": "a@shop.example"}}
    )

    def timeouts(*files, sizes=()):
        prepared = prepare(request_of({"subject": "Hi", "text": "Hi"}), config)
        content = prepared.request.content.model_copy(update={"attachments": list(files)})
        prepared = replace(
            prepared, request=prepared.request.model_copy(update={"content": content})
        )
        marks = [FileMark(size=size, version="") for size in sizes]
        (option,) = options_for(prepared, spec(files=marks), config)
        claim = option.for_claim("to", frozenset(), busy=False, answers_ping=None)
        return option.adapter.settings.timeout, claim.timeout / 1000

    assert timeouts() == timeouts(TABLE) == (10, 10)
    assert timeouts(Attachment.of("a.pdf", bytes(3 * 1024 * 1024))) == (22, 22)
    stored = Attachment(filename="a.pdf", uri="s3://bucket/a.pdf")
    assert timeouts(stored, sizes=[40_000]) == (10, 10)
    assert timeouts(stored, stored, sizes=[20 * 1024 * 1024, 5 * 1024 * 1024]) == (110, 110)
