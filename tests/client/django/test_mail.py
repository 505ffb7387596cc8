import base64
import json
from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from django.conf import settings
from django.core import checks, mail
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.test import override_settings
from django.utils.translation import gettext_lazy

from onceward import InvalidRequest
from tests.support.outbox import Application

deprecated = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
BACKEND = "onceward.django.mail.EmailBackend"
ZOE, SAM, ANA, BOB = (f"{name}@example.com" for name in ("zoe", "sam", "ana", "bob"))


@pytest.fixture(scope="module", autouse=True)
def project(tmp_path_factory):
    file = tmp_path_factory.mktemp("django") / "shop.db"
    settings.configure(
        INSTALLED_APPS=["onceward.django"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": file}},
        MAILERS={
            "default": {"BACKEND": BACKEND},
            "codes": {"BACKEND": BACKEND, "OPTIONS": {"purpose": "code", "priority": "critical"}},
        },
        ONCEWARD={"SOURCE": "shop", "KEYS": {}},
        LOGGING_CONFIG=None,
        TIME_ZONE=None,
    )
    django.setup()
    call_command("migrate", verbosity=0)
    yield
    connection.close()


def written():
    """The requests in the outbox, which it empties."""
    with connection.cursor() as cursor:
        rows = cursor.execute("DELETE FROM onceward_outbox RETURNING id, request").fetchall()
    return [json.loads(request) for _, request in sorted(rows)]


def message(**fields):
    return mail.EmailMultiAlternatives(**{"subject": "Hi", "body": "Hello", "to": [ZOE]} | fields)


def test_the_migration_is_current_and_makes_the_table_that_sqlalchemy_makes(tmp_path):
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)
    query = "SELECT name, \"notnull\" FROM pragma_table_info('onceward_outbox')"
    query += " UNION SELECT name, partial FROM pragma_index_list('onceward_outbox')"
    with connection.cursor() as cursor:
        found = cursor.execute(query).fetchall()
    assert found == Application(f"sqlite:///{tmp_path}/other.db").sql(query)


def test_equal_mails_are_each_written_and_a_rolled_back_one_is_not():
    for _ in range(2):
        assert mail.send_mail(gettext_lazy("Hi"), "Hello", None, [ZOE]) == 1
    with transaction.atomic():
        mail.send_mail("Hi", "Hello", None, [SAM])
        transaction.set_rollback(True)
    first, second = written()
    assert first.pop("key") != second.pop("key")
    assert first == second
    assert first == {
        "source": "shop",
        "purpose": "transactional",
        "channel": "email",
        "to": ZOE,
        "content": {"subject": "Hi", "text": "Hello\n"},
    }


def test_a_mailer_gives_its_mail_a_purpose_and_priority():
    mail.send_mail("Hi", "Hello", None, [ZOE], using="codes")
    assert [(one["purpose"], one["priority"]) for one in written()] == [("code", "critical")]


@deprecated
def test_the_deprecated_forms_still_work():
    old = message(attachments=[MIMEImage(b"PNG", "png")])
    assert old.send() == 1
    assert mail.send_mail("Hi", "Hello", None, [SAM], auth_user="shop") == 1
    assert mail.send_mail("", "Hello", None, [SAM], fail_silently=True) == 0
    with override_settings():
        del settings.MAILERS
        settings.EMAIL_BACKEND = BACKEND
        assert mail.send_mail("Hi", "Hello", None, [ANA], auth_user="shop") == 1
    first, *others = written()
    assert base64.b64decode(first["content"]["attachments"][0]["content"]) == b"PNG"
    assert [one["to"] for one in others] == [SAM, ANA]


def test_a_mail_with_a_key_makes_the_same_request_each_time():
    kind = "text/calendar; method=REQUEST"
    for _ in range(2):
        message(headers={"X-Onceward-Key": "a"}, attachments=[("a.ics", "BEGIN", kind)]).send()
    first, second = written()
    assert first == second
    assert first["content"]["attachments"][0]["content_type"] == f"{kind}; charset=utf-8"


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Message-ID": "<2@shop>"}, {"References": "<2@shop>"}),
        ({"message-id": "2@shop", "references": "<1@shop>"}, {"references": "<1@shop> <2@shop>"}),
        (
            {"Message-ID": "<2@shop>", "In-Reply-To": "<1@shop>"},
            {"In-Reply-To": "<1@shop>", "References": "<1@shop> <2@shop>"},
        ),
    ],
)
def test_a_callers_message_id_is_kept_in_references(headers, expected):
    message(headers=headers).send()
    assert written()[0]["content"]["headers"] == expected


def test_every_part_of_a_mail_is_carried():
    (logo := MIMEPart()).set_content(b"PNG", "image", "png", cid="<logo>")
    link = f"<https://shop.example/{'u' * 200}>"
    full = message(
        subject=(subject := "Grüße =?utf-8?q?x?= " * 9 + "!"),
        from_email="Zoë's Shop <shop@example.com>",
        reply_to=[ANA],
        headers={"List-Unsubscribe": link, "X-Onceward-Key": 7, "x-onceward-priority": "bulk"},
        alternatives=[('<img src="cid:logo">', "text/html")],
        attachments=[("März.csv", "é,b\r\n1,2\r\n", "text/csv"), ("a.pdf", b"\xff\r\n"), logo],
    )
    full.send()
    (request,) = written()
    files = request["content"].pop("attachments")
    assert [
        (f["filename"], base64.b64decode(f["content"]), f.get("content_id")) for f in files
    ] == [
        ("März.csv", "é,b\r\n1,2\r\n".encode(), None),
        ("a.pdf", b"\xff\r\n", None),
        ("attachment-3.png", b"PNG", "logo"),
    ]
    assert request["content"] == {
        "subject": subject,
        "text": "Hello\n",
        "html": '<img src="cid:logo">\n',
        "from_address": "Zoë's Shop <shop@example.com>",
        "reply_to": ANA,
        "headers": {"List-Unsubscribe": link},
    }
    assert (request["priority"], full.onceward_ids) == ("bulk", [f"shop:email:{request['key']}"])

    full.to = [SAM, ZOE.upper()]
    full.send()
    assert [one["key"] == request["key"] for one in written()] == [False, True]


@pytest.mark.parametrize(
    ("recipients", "expected"),
    [
        ({"cc": [SAM], "bcc": [ANA]}, [(ZOE, [SAM], [ANA])]),
        (
            {"to": [ZOE, SAM, f"Zoë <{ZOE.upper()}>"], "cc": [SAM, ANA], "bcc": [ANA, BOB, ""]},
            [(address, None, None) for address in (ZOE, SAM, ANA, BOB)],
        ),
        ({"to": [], "bcc": [ZOE, SAM]}, [(ZOE, None, None), (SAM, None, None)]),
        (
            {"bcc": (many := [f"c{n}@example.com" for n in range(21)])},
            [(address, None, None) for address in (ZOE, *many)],
        ),
    ],
)
def test_each_recipient_is_in_one_request(recipients, expected):
    assert message(**recipients).send() == 1
    found = [(r["to"], r["content"].get("cc"), r["content"].get("bcc")) for r in written()]
    assert found == expected


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"reply_to": [SAM, ANA]}, "Reply-To can name only one"),
        ({"alternatives": [("<p>", "text/x-amp-html")]}, "alternatives"),
        ({"to": [ZOE, f"{SAM}, {ANA}"]}, "one email address"),
        ({"headers": {"To": "Everyone <all@example.com>"}}, "`to=`"),
        ({"headers": {"X-Onceward-Kee": "1"}}, "is not known"),
        ({"headers": {"X-Onceward-Key": None}}, "key"),
        ({"headers": {"X-Onceward-Priority": "high"}}, "priority"),
        ({"subject": ""}, "content.subject"),
    ],
)
@deprecated
def test_what_cannot_be_carried_is_an_error_unless_it_fails_silently(fields, cause, caplog):
    with pytest.raises(InvalidRequest, match=cause):
        message(**fields).send()
    silent = mail.get_connection(fail_silently=True)
    assert silent.send_messages([message(**fields), message(to=[BOB])]) == 1
    assert [request["to"] for request in written()] == [BOB]
    assert cause in caplog.text


@deprecated
def test_a_silent_failure_of_the_database_leaves_the_transaction_usable():
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("ALTER TABLE onceward_outbox RENAME TO away")
        with pytest.raises(OperationalError):
            message().send()
        assert message().send(fail_silently=True) == 0
        cursor.execute("ALTER TABLE away RENAME TO onceward_outbox")
        message().send()
    assert len(written()) == 1


def mailer(**options):
    return {"MAILERS": {"default": {"BACKEND": BACKEND, "OPTIONS": options}}}


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"ONCEWARD": {"KEYS": {}}}, 'ONCEWARD["SOURCE"] is required'),
        ({"ONCEWARD": {"SOURCE": "shop"}}, "ONCEWARD_KEYS"),
        ({"ONCEWARD": {"SOURCE": "shop"}, "DEBUG": True}, "ONCEWARD_KEYS"),
        ({"ONCEWARD": {"SOURCE": "shop", "KEYS": {"k1": "short"}}}, "32 bytes"),
        ({"ONCEWARD": {"SOURCE": "shop", "KEYS": {}, "PURPOSE": "x"}}, "PURPOSE"),
        (mailer(priority="high"), 'OPTIONS["priority"]'),
        (mailer(host="mail.example"), 'OPTIONS["host"] is not a known'),
        (mailer(database="other"), "not in DATABASES"),
    ],
)
def test_bad_settings_are_reported_at_start_up(changed, cause, monkeypatch, tmp_path):
    monkeypatch.delenv("ONCEWARD_KEYS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))  # where no `onceward dev` shares a key
    assert checks.run_checks() == []
    with override_settings(**changed):
        (found,) = checks.run_checks()
    assert cause in found.msg
    assert found.is_serious() is ("DEBUG" not in changed)
