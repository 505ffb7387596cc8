import base64
from email import message_from_bytes, policy
from email.message import EmailMessage

import pytest

from onceward.content import EmailContent
from onceward.errors import InvalidRequest
from onceward.mail import content_of


def parsed(raw):
    return content_of(message_from_bytes(raw, policy=policy.default))


def mail(text="Hello"):
    message = EmailMessage()
    message["Subject"] = "Grüße"
    message.set_content(text)
    return message


def files(content):
    return [
        (one["filename"], one["content_type"], base64.b64decode(one["content"]))
        for one in content["attachments"]
    ]


def test_text_html_inline_image_and_attachment_are_carried():
    message = mail()
    message["From"] = '"Shop, Zoë" <shop@example.com>'
    message["Reply-To"] = "help@example.com"
    message["To"] = "ada@example.com"
    message["Message-ID"] = "<1@example.com>"
    message["X-Onceward-Key"] = "order-1"
    message["X-Order"] = "№ 1"
    message.add_alternative('<img src="cid:logo@shop">', subtype="html")
    message.get_body(["html"]).add_related(b"PNG", "image", "png", cid="<logo@shop>")
    message.add_attachment(b"\x00\r\n", "application", "pdf", filename="März.pdf", cid="<unused>")

    content = parsed(message.as_bytes(policy=policy.SMTP))

    assert files(content) == [
        ("attachment-1.png", "image/png", b"PNG"),
        ("März.pdf", "application/pdf", b"\x00\r\n"),
    ]
    assert [one.get("content_id") for one in content.pop("attachments")] == ["logo@shop", None]
    assert content == {
        "subject": "Grüße",
        "from_address": '"Shop, Zoë" <shop@example.com>',
        "reply_to": "help@example.com",
        "text": "Hello\n",
        "html": '<img src="cid:logo@shop">\n',
        "headers": {"X-Order": "№ 1"},
    }


def test_a_calendar_alternative_keeps_its_method():
    message = mail()
    message.add_alternative("BEGIN:VCALENDAR", subtype="calendar", params={"method": "REQUEST"})
    assert files(parsed(message.as_bytes())) == [
        ("attachment-1.ics", "text/calendar; method=REQUEST; charset=utf-8", b"BEGIN:VCALENDAR\n")
    ]


def test_an_attached_mail_is_a_file_and_not_the_body():
    message = mail()
    message.add_attachment(mail("Inner"), filename="old.eml")
    content = parsed(message.as_bytes())
    assert content["text"] == "Hello\n"
    assert files(content) == [
        ("old.eml", "message/rfc822", mail("Inner").as_bytes(policy=policy.SMTP))
    ]


@pytest.mark.parametrize("part", [None, 0], ids=["of the mail", "of its text"])
def test_the_language_is_carried(part):
    message = mail()
    message.add_attachment(b"%PDF", "application", "pdf", headers=["Content-Language: en"])
    (message if part is None else message.get_payload(part))["Content-Language"] = "de-CH"
    content = EmailContent.model_validate(parsed(message.as_bytes()))
    assert content.headers == {"Content-Language": "de-CH"}


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"Content-Type: text/plain; charset=iso-8859-1\n\nZo\xeb", {"text": "Zoë"}),
        ("Subject: Zoë\n\nZoë".encode(), {"subject": "Zoë", "text": "Zoë"}),
        ("From: Zoë <z@example.com>\n\n".encode(), {"from_address": "Zoë <z@example.com>"}),
        (b"Content-Type: text/html\n\n<p>Hi", {"html": "<p>Hi"}),
        (
            b"Content-Type: text/plain; format=flowed\r\n\r\none \r\ntwo\r\n> a \r\n> b\r\n-- ",
            {"text": "one two\n> a b\n-- "},
        ),
    ],
)
def test_charsets_and_wrapped_lines_are_read(raw, expected):
    assert parsed(raw) == expected


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"Content-Type: multipart/signed; boundary=b\n\n--b\n\nsecret\n--b--", "signed"),
        (b"Content-Type: application/pkcs7-mime\n\nsecret", "encrypted"),
        (b"Content-Type: multipart/report; boundary=b\n\n--b\n\nsecret\n--b--", "multipart"),
        (b"Content-Type: multipart/mixed\n\nsecret", "broken"),
        (b"Content-Type: text/plain; charset=secret\n\nsecret", "charset"),
        (b"\nsecret\xff", "charset"),
        (b"Subject: secret\xff\n\nHi", "charset"),
        (b"Content-Transfer-Encoding: base64\n\nsecre", "base64"),
        (b"Content-Transfer-Encoding: secret\n\nsecret", "transfer encoding"),
        (b"Reply-To: secret@example.com, b@example.com\n\nHi", "only one address"),
        (b"From: a@example.com\nSender: secret@example.com\n\nHi", "Sender"),
        (b"X-Tag: secret\nx-tag: b\n\nHi", "twice"),
        (b"Content-Type: application/pdf\n\n", "empty"),
        (
            b"Content-Type: multipart/alternative; boundary=b\n\n--b\n\nHi\n"
            b"--b\nContent-Type: text/x-amp-html\n\nsecret\n--b--",
            "alternatives",
        ),
    ],
)
def test_what_cannot_be_carried_is_refused_without_quoting_it(raw, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        parsed(raw)
    assert "secret" not in str(refusal.value)
