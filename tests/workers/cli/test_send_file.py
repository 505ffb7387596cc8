"""`onceward send --file`."""

import asyncio
import json
import os
import shlex
import sys
from contextlib import suppress

import pytest
from temporalio.service import RPCError
from typer.testing import CliRunner

from tests.support.world import eventually
from workers.cli import app

SETTINGS = """
[templates]
folder = "templates"
[providers.mail]
kind = "sendgrid"
api_key = "${MAIL_KEY}"
[providers.texts]
kind = "twilio"
account_sid = "AC00000000000000000000000000000000"
auth_token = "token"
[senders]
mail = {channel="email", from="a@bank.example", providers="mail", sources="shop", purposes="*"}
texts = {channel="sms", from="+12025550100", providers="texts", sources="shop", purposes="*"}
"""
SHARED = "--source shop --purpose news"
TEMPLATED = "--channel sms --template hello --key 'jan/{customer}'"
PLAIN = 'customer,to,first_name\n007,+12025550123,"Zoë, Jr"\n'


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "onceward.toml").write_text(SETTINGS)
    (folder := tmp_path / "templates" / "hello").mkdir(parents=True)
    (folder / "sms.txt").write_text("Hello {% include 'name.txt' %}")
    (folder.parent / "name.txt").write_text("{{ first_name }}")

    def invoke(content, options, name="rows.csv", secret="key"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        arguments = shlex.split(f"send --file {name} --dry-run --json {SHARED} {options}")
        result = CliRunner().invoke(app, arguments, env={"MAIL_KEY": secret})
        assert result.exception is None or isinstance(result.exception, SystemExit)
        result.summary = json.loads(result.stdout or "null")
        return result

    return invoke


def assert_problems(result, expected):
    found = {one["line"]: f"{one['field']}: {one['problem']}" for one in result.summary["problems"]}
    assert found.keys() == expected.keys()
    for line, words in expected.items():
        assert words in found[line]
        assert f"line {line}: {found[line]}" in result.stderr
    assert result.exit_code == 1


def test_a_dry_run_accounts_for_every_row(rehearse):
    rows = [
        "key,channel,to,text,source",
        'a,email,zoe@example.com,"Two\nlines",',
        f"b,sms,+12025550123,{'x' * 100},",
        f"c,SMS,+12025550124,{'x' * 100}’,",
        "",
        f"b,sms,+1 202 555 0123,{'x' * 100},",
        "b,sms,+12025550123,Other,",
        "d,sms,1.20256E+10,Hi,",
        "e,sms,+12025550125,Hi, there,",
        ",sms,+12025550125,Hi,",
        "f,sms,+12025550125,Hi,intruder",
        "g,sms,+12025550125,#N/A,",
        "1.23457E+11,sms,+12025550125,Hi,",
        'h,sms,+12025550125,"Hi" there,',
        "i,sms,+12025550125",
        "42.0,sms,+12025550125,Hi,",
        "j,email,sam@example.com,Hi,",
    ]
    result = rehearse("\n".join(rows), "--subject News")
    assert_problems(
        result,
        {
            8: "key: shop:sms:b was already used",
            9: "to: is in scientific notation",
            10: "row: has 6 cells",
            11: "key: is required",
            12: "sender: none allows this source",
            13: "text: holds #N/A",
            14: "key: was rounded by a spreadsheet",
            15: "row: has a stray or unclosed quotation mark",
            16: "row: has 3 cells",
            17: "key: is in the key, and an export has added .0",
        },
    )
    summary = result.summary
    counts = [summary[name] for name in ("rows", "new", "repeated", "conflicting", "invalid")]
    assert (counts, summary["channels"]) == ([15, 4, 1, 1, 9], {"email": 2, "sms": 2})
    assert summary["sms"]["segments"] == 3
    assert summary["sms"]["outside_gsm"] == [{"character": "’", "messages": 1, "first_line": 5}]
    assert summary["samples"][0]["content"] == {"subject": "News", "text": "Two\nlines"}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLAIN, ""),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), ""),
        ("sep=;\nCustomer;TO;First Name;\n007;'+1 202 555 0123;Zoë, Jr;\n;;;\n", ""),
        ('\nto, customer, first-name\n+12025550123 , 007, "Zoë, Jr"', ""),
        ("customer\tto\tvar.first_name\tNotes\n007\t+12025550123\tZoë, Jr\tx", "--ignore Notes"),
        (PLAIN.encode("cp1252"), "--encoding cp1252"),
        (PLAIN.encode("utf-16"), "--encoding utf-16"),
        (
            '{"customer": "007", "to": "+12025550123", "priority": null,'
            ' "content": {"variables": {"first_name": "Zoë, Jr"}}}\r\n\r\n',
            "",
        ),
    ],
)
def test_one_row_however_it_was_saved_is_the_same_notification(rehearse, content, options):
    result = rehearse(content, f"{TEMPLATED} {options}", name="rows.txt")
    assert (result.exit_code, result.summary["rows"]) == (0, 1)
    (sample,) = result.summary["samples"]
    assert (sample["id"], sample["to"]) == ("shop:sms:jan/007", "+12025550123")
    assert sample["content"] == {"text": "Hello Zoë, Jr"}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", TEMPLATED, "the file is empty"),
        ("customer,to,first_name,priorty\n", TEMPLATED, "priorty. Did you mean priority?"),
        ("customer,to,first_name,To\n", TEMPLATED, "two columns are named to"),
        ("key,to,text,name\n", "--channel sms", "nothing reads the column name"),
        ("key,to,text\n", "", "give --channel"),
        (PLAIN, "--channel sms --template hello", "each row needs a key"),
        (PLAIN, f"{TEMPLATED} --key jan", "it is a pattern over columns"),
        (PLAIN, f"{TEMPLATED} --key '{{id}}'", "--key names id, which is not a column"),
        (f"key,{PLAIN}", TEMPLATED, "there is a `key` column and a --key"),
        (PLAIN.encode("utf-16"), TEMPLATED, "name its --encoding"),
        (PLAIN, f"{TEMPLATED} --encoding klingon", "not a known encoding"),
        ('[\n{"key": "a"}\n]', "", "one whole object on each line"),
    ],
)
def test_a_file_that_cannot_be_read_with_confidence_is_refused(rehearse, content, options, message):
    result = rehearse(content, options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_every_problem_with_the_headings_is_told_at_once(rehearse):
    options = "--template hello --key '{id}' --column locale=Lang --column frist_name=Name"
    result = rehearse("Email,Name,Lang.,Priorty,Zip,City,Text,text\n", options)
    expected = [
        "--column names Lang, which is not among the headings. Did you mean Lang.?",
        "--key names id, which is not a column",
        "two columns are named text",
        "no column is named `to`",
        "give --channel",
        "frist_name is no field, and no template reads it. Did you mean first_name?",
        "priorty. Did you mean priority?",
        "nothing reads the columns email, lang., zip, city",
    ]
    lines = result.stderr.splitlines()
    assert [words in line for words, line in zip(expected, lines, strict=True)] == [True] * 8


MAILCHIMP = (
    '"Email Address","First Name","Last Name",Address,"Phone Number",MEMBER_RATING,OPTIN_TIME,'
    "OPTIN_IP,CONFIRM_TIME,CONFIRM_IP,LATITUDE,LONGITUDE,GMTOFF,DSTOFF,TIMEZONE,CC,REGION,"
    "LAST_CHANGED,LEID,EUID,NOTES,TAGS\n"
    "zoe@example.com,Zoë,Tremblay,,N/A,2,,,\"2027-01-04 09:12:44\",203.0.113.9,'47.3667,'8.55,"
    '\'1,\'2,europe/zurich,ch,zh,"2027-01-04 09:12:44",41,a1b2c3d4e5,,"""vip"",""de"""\n'
)
SALESFORCE = (
    '"Contact ID","First Name","Title","Source","Email","Amount (converted)","Owner","Owner"\r\n'
    '"0035g00000AbCdE","Zoë","CFO","Web","zoe@example.com","1,234.50","Al","Bo"\r\n\r\n\r\n'
    '"Contacts"\r\n"Copyright (c) 2000-2027 salesforce.com, inc. All rights reserved."\r\n'
    '"Confidential Information - Do Not Distribute"\r\n"Generated By:  Al  1/4/2027 9:12 AM"\r\n'
)
EXPORT = "--channel email --template hello --subject Hi --ignore '*'"


def test_a_mailchimp_export_is_sent_unedited(rehearse, tmp_path):
    (tmp_path / "templates/hello/email.txt").write_text("Dear {{ first_name }}")
    options = f"{EXPORT} --column to='Email Address' --key 'jan/{{EUID}}'"
    result = rehearse(MAILCHIMP, f"{options} --column timezone=TIMEZONE")
    (sample,) = result.summary["samples"]
    assert (sample["id"], sample["to"]) == ("shop:email:jan/a1b2c3d4e5", "zoe@example.com")
    assert sample["timezone"] == "Europe/Zurich"
    assert sample["content"] == {"subject": "Hi", "text": "Dear Zoë"}
    assert "CC" in result.summary["ignored_columns"]

    (tmp_path / "onceward.toml").unlink()
    assert "cannot tell what the template reads" in rehearse(MAILCHIMP, options).stderr
    result = rehearse(MAILCHIMP, f"{options} --column first_name='First Name'")
    assert result.summary["samples"][0]["content"]["variables"] == {"first_name": "Zoë"}


@pytest.mark.parametrize(
    ("rows", "options", "line"),
    [
        (f"January\n{PLAIN}", TEMPLATED, 2),
        (f"January,,\n,,\n{PLAIN}", TEMPLATED, 3),
        (f"As of Jan 4, 2027\nBy Al\n{PLAIN.replace(',', ';')}", TEMPLATED, 3),
        (f"Audience\n{MAILCHIMP}", f"{EXPORT} --column to='Email Address' --key '{{EUID}}'", 2),
        (f"Audience\n{MAILCHIMP}", f"{EXPORT} --key '{{EUID}}'", 2),
    ],
)
def test_a_title_above_the_headings_is_named_as_the_cause(rehearse, rows, options, line):
    result = rehearse(rows, options)
    (error,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert f"line 1 looks like a title, and the headings seem to be on line {line}" in error


def test_a_file_without_headings_is_not_said_to_have_a_title(rehearse):
    result = rehearse("007,+12025550123,Zoë\n008,+12025550124,Al\n", TEMPLATED)
    assert "no column is named `to`" in result.stderr


@pytest.mark.parametrize(
    ("heading", "no", "yes"),
    [
        ("Email Opt Out", "0", "1"),
        ("HasOptedOutOfEmail", "false", "true"),
        ("UNSUB_TIME", "", "2027-01-04 09:12:44"),
        ("Do Not Contact", "No", "Yes"),
    ],
)
def test_an_opt_out_is_left_out_only_by_its_name(rehearse, heading, no, yes):
    rows = f"customer,to,first_name,Fax Opt Out,{heading}\n"
    rows += f"7,+12025550123,Zoë,1,{no}\n8,+12025550124,Al,0,{yes}\n"
    options = f"{TEMPLATED} --ignore '*'"
    assert_problems(rehearse(rows, options), {3: f"--ignore '{heading}'"})
    assert rehearse(rows, f"{options} --ignore '{heading}'").summary["new"] == 2


def test_a_salesforce_report_is_sent_unedited(rehearse, tmp_path):
    text = "{{ title }} {{ first_name }}: {{ due | read_number('en') | money('USD') }}"
    (tmp_path / "templates/hello/email.txt").write_text(text)
    options = f"{EXPORT} --column to=Email --column due='Amount (converted)' --key '{{Contact ID}}'"
    result = rehearse(SALESFORCE, options)
    assert (result.exit_code, result.summary["rows"]) == (0, 1)
    (sample,) = result.summary["samples"]
    assert sample["id"] == "shop:email:0035g00000AbCdE"
    assert sample["content"] == {"subject": "Hi", "text": "CFO Zoë: $1,234.50"}
    cut_short = SALESFORCE.partition('"Contacts"')[0] + '"0035g00000AbCdF"'
    assert_problems(rehearse(cut_short, options), {5: "row: has 1 cells"})


def test_an_amount_that_cannot_be_read_stops_its_row(rehearse, tmp_path):
    (tmp_path / "templates/hello/sms.txt").write_text('You owe {{ "%.2f"|format(amount|float) }}')
    cells = ["1234.5", '"1,234.50"', '"1,234"', "1.234", "inf", "n/a", "soon"]
    rows = [f"c{number},+12025550123,{cell}" for number, cell in enumerate(cells)]
    result = rehearse("\n".join(["customer,to,amount", *rows]), TEMPLATED)
    assert result.summary["samples"][0]["content"] == {"text": "You owe 1234.50"}
    causes = ["separators", "ambiguous", "ambiguous", "holds inf", "holds n/a", "not a number"]
    assert_problems(result, dict(enumerate(causes, 3)))


def test_a_cell_is_still_ambiguous_after_the_template_has_tidied_it(rehearse, tmp_path):
    text = "{{ amount | replace('€', '') | trim | money('EUR') }}"
    (tmp_path / "templates/hello/sms.txt").write_text(text)
    result = rehearse("customer,to,amount\n7,+12025550123,1.234 €", TEMPLATED)
    assert_problems(result, {2: "amount: is ambiguous"})


def test_a_quotation_mark_is_refused_as_the_stated_delimiter(rehearse):
    result = rehearse(f'sep="\n{PLAIN}', TEMPLATED)
    assert (result.exit_code, "is not a row of headings" in result.stderr) == (1, True)


@pytest.mark.parametrize("has_templates", [True, False])
def test_an_empty_value_means_the_same_in_csv_and_json_lines(rehearse, tmp_path, has_templates):
    if not has_templates:
        (tmp_path / "onceward.toml").unlink()
    row = {"customer": "7", "to": "+12025550123", "send_at": ""}
    as_json = json.dumps(row | {"content": {"variables": {"first_name": " "}}})
    for content in ("customer,to,send_at,first_name\n7,+12025550123,, ", f"\n{as_json}"):
        assert_problems(rehearse(content, TEMPLATED, name="rows.txt"), {2: "name: is empty"})
        result = rehearse(content, f"{TEMPLATED} --var first_name=you", name="rows.txt")
        assert (result.exit_code, "you" in str(result.summary["samples"])) == (0, True)


@pytest.mark.parametrize("secret", ["key", None])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[senders]", "[senders", "is not valid TOML"),
        ("[senders]", "[sender]", "sender: is not a known key"),
        ('channel="sms"', 'channel="fax"', "senders.texts.channel"),
        ("[senders]", "[redis]\nuri = 1\n[senders]", "redis.uri"),
    ],
)
def test_a_dry_run_fails_on_broken_settings(rehearse, tmp_path, old, new, message, secret):
    (tmp_path / "onceward.toml").write_text(SETTINGS.replace(old, new))
    result = rehearse(PLAIN, TEMPLATED, secret=secret)
    assert (result.exit_code, message in result.stderr) == (1, True)
    one = f"send {SHARED} --key k --channel sms --to +12025550123 --text Hi --dry-run"
    assert CliRunner().invoke(app, one.split()).exit_code == 1


def test_an_unclosed_quote_never_sends_the_next_rows_as_one_text(rehearse):
    rows = 'key,to,text\na,+12025550123,Hi\nb,+12025550124,"Hi\nc,+12025550125,Secret\n'
    result = rehearse(rows, "--channel sms")
    assert (result.exit_code, result.summary["new"], result.summary["finished"]) == (1, 1, False)
    assert "line 3 has a stray or unclosed quotation mark" in result.stderr


def test_bad_json_lines_are_reported_and_the_rest_go(rehearse):
    good = b'{"to": "+12025550123", "content": {"variables": {"first_name": "Al", "n": 1}}}'
    lines = [good, b'{"to": ', b"7", good.replace(b"1}", b"2.5}"), good.replace(b"Al", b"\xe9")]
    lines += [good.replace(b"Al", rb"\ud83d"), good.replace(b"1}", b"2}")]
    result = rehearse(b"\n".join(lines), f"{TEMPLATED} --key 'n{{n}}'", name="rows.jsonl")
    expected = {
        2: "not valid JSON",
        3: "a JSON object",
        4: "key: needs n",
        5: "UTF-8",
        6: "content",
    }
    assert_problems(result, expected)
    assert result.summary["new"] == 2


def test_without_the_workers_settings_it_checks_what_it_can_and_says_so(rehearse, tmp_path):
    rows = f"{PLAIN}008,+12025550124,\n009,12025550125,Al\n"
    result = rehearse(rows, TEMPLATED, secret=None)
    assert_problems(result, {3: "first_name: is empty", 4: "to: needs + and a country code"})
    assert result.summary["not_checked"].startswith("senders' permissions")
    assert "MAIL_KEY is not set" in result.summary["not_checked"]

    (tmp_path / "onceward.toml").unlink()
    result = rehearse(rows, TEMPLATED)
    assert_problems(result, {3: "first_name: is empty", 4: "to: needs + and a country code"})
    assert result.summary["not_checked"].startswith("templates")
    assert "misspelt send_at" in rehearse("customer,to,sent_at\n", TEMPLATED).stderr


async def test_a_run_killed_at_row_150_and_run_again_sends_250_messages(world, tmp_path):
    await world.prepare()
    lines = ["customer,to\n", *(f"c{n},c{n}@example.com\n" for n in range(1, 251))]
    options = shlex.split(f"{SHARED} --channel email --key jan/{{customer}} --subject S --text T")
    first = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "workers.cli", "send", "--file", "-", *options),
        stdin=asyncio.subprocess.PIPE,
        env=os.environ | world.stack.env,
    )
    try:  # the pipe is left open after row 200, so that the run cannot get far before the kill
        first.stdin.write("".join(lines[:201]).encode())

        async def row_150_is_stored():
            with suppress(RPCError):
                return await world.handle("shop:email:jan/c150").describe()

        await eventually(row_150_is_stored)
    finally:
        first.kill()
        await first.wait()

    await world.start()
    (path := tmp_path / "rows.csv").write_text("".join(lines))
    summary = (await world.cli("send", "--file", path, "--json", *options)).json
    assert 100 < summary["repeated"] <= 200
    assert summary["new"] == 250 - summary["repeated"]
    await world.has(250, "accepted", seconds=150)
    assert len(world.sandbox.received) == len({one.to for one in world.sandbox.received}) == 250

    path.write_text("customer,to\nc1,other@example.com\nc2,nobody\nc1001,new@example.com\n")
    third = await world.cli("send", "--file", path, *options)
    assert third.code == 1
    assert "line 2: key: shop:email:jan/c1 was already used" in third.err
    assert "line 3: to: is not one email address" in third.err
    await eventually(lambda: len(world.sandbox.received) == 251)
