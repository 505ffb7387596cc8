"""Programs that we did not write send through a real gateway process, and Mailpit reads it back."""

import asyncio
import base64
import json
import os
import random
import shutil
import smtplib
import ssl
from pathlib import Path

import pytest

from tests.support.certificates import make_certificates
from tests.support.mailpit import mailpit_server
from tests.support.ways_in import KEYS, connect, draft, new_mail, path_of, shared_world
from tests.support.world import ROOT, eventually, run
from workers.local.programs import program
from workers.local.servers import HOST

SUBJECT = "Relevé de janvier 📄"
TEXT = "Bonjour Zoë,\n.\nvoici votre relevé."
HTML = '<p>Bonjour Zoë</p><img src="cid:logo@shop">'
LOGO, PDF = random.Random(1).randbytes(3000), random.Random(2).randbytes(700_000)


@pytest.fixture(scope="module")
async def stack(shared_temporal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways-in")
    make_certificates(folder)
    async with (
        mailpit_server(folder) as (port, mailpit),
        shared_world(shared_temporal, {"mail": "smtp"}) as world,
    ):
        world.folder, world.mailpit = folder, mailpit
        relay = {"kind": "smtp", "host": HOST, "port": port, "timeout": "120s"}
        world.tables["providers"]["mail"] = relay
        world.tables["senders"]["bank-mail"]["allow_from"] = ["*@shop.example"]
        world.tables["gateway"]["smtp_certificate"] = str(folder / "server.pem")
        world.tables["gateway"]["smtp_private_key"] = str(folder / "server.key")
        await world.start()
        world.gateway = await world.process("gateway")
        await eventually(lambda: "the gateway is running" in world.gateway.log.read_text())
        yield world


async def mails_to(stack, address):
    found = await eventually(lambda: _search(stack, address))
    return [(await stack.mailpit.get(f"/message/{one['ID']}")).json() for one in found]


async def _search(stack, address):
    found = await stack.mailpit.get("/search", params={"query": f"to:{address}"})
    return found.json()["messages"]


async def require_one_intact_copy(stack, address, pdf=PDF):
    (mail,) = await mails_to(stack, address)
    assert (mail["Subject"], mail["From"]["Address"]) == (SUBJECT, "orders@shop.example")
    assert (mail["Text"].replace("\r\n", "\n").strip(), mail["HTML"].strip()) == (TEXT, HTML)
    (inline,), (attached,) = mail["Inline"], mail["Attachments"]
    assert (inline["ContentID"], attached["FileName"]) == ("logo@shop", "relevé.pdf")
    for part, data in ((inline, LOGO), (attached, pdf)):
        url = f"/message/{mail['ID']}/part/{part['PartID']}"
        is_intact = (await stack.mailpit.get(url, timeout=60)).content == data
        assert is_intact
    return mail


def rich_mail(to, pdf=PDF, **headers):
    mail = new_mail(to, TEXT, Subject=SUBJECT, From="Shop <orders@shop.example>", **headers)
    mail.add_alternative(HTML, subtype="html")
    mail.get_body(["html"]).add_related(LOGO, "image", "png", cid="<logo@shop>")
    mail.add_attachment(pdf, "application", "pdf", filename="relevé.pdf")
    return mail


def over_tls(stack):
    context = ssl.create_default_context(cafile=stack.folder / "ca.pem")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the test's authority has no key ids
    client = connect(stack, None)
    client.starttls(context=context)
    client.login("shop", KEYS["shop"])
    return client


async def test_smtplib_reaches_each_recipient_and_no_copy_names_a_blind_one(stack):
    everyone = ["py-to@example.com", "py-cc@example.com", "hidden@example.com"]
    hidden = dict.fromkeys(["Bcc", "X-Envelope-To"], everyone[2])
    mail = rich_mail(f"Zoë Roy <{everyone[0]}>", Cc=everyone[1], X_Order="1001", **hidden)

    def send():
        with over_tls(stack) as client:  # `sendmail` leaves the Bcc header in
            client.sendmail("app@shop.example", everyone, mail.as_string())

    await asyncio.to_thread(send)
    to, cc, _ = [await require_one_intact_copy(stack, one) for one in everyone]
    assert to["To"] == [{"Name": "Zoë Roy", "Address": everyone[0]}]
    for copy in (to, cc):
        raw = (await stack.mailpit.get(f"/message/{copy['ID']}/raw")).text
        assert "hidden@" not in raw
        assert "X-Order: 1001" in raw


async def test_curl_sends_a_mail_that_it_has_built(stack, tmp_path):
    for name, data in {"logo.png": LOGO, "relevé.pdf": PDF, "text": TEXT.encode()}.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "html").write_text(HTML)
    parts = [
        "=(;type=multipart/alternative",
        "=<text;type=text/plain; charset=utf-8;encoder=quoted-printable",
        "=(;type=multipart/related",
        "=<html;type=text/html; charset=utf-8;encoder=base64",
        '=@logo.png;encoder=base64;headers="Content-ID: <logo@shop>"',
        "=)",
        "=)",
        "=@relevé.pdf;encoder=base64",
    ]
    headers = [f"Subject: {SUBJECT}", "From: orders@shop.example", "X-Onceward-Key: curl-1"]
    command = ["curl", "-sS", f"smtp://{HOST}:{stack.smtp_port}", "--noproxy", "*", "--ssl-reqd"]
    command += ["--cacert", stack.folder / "ca.pem", "--user", f"shop:{KEYS['shop']}"]
    command += ["--mail-from", "app@shop.example", "--mail-rcpt", "curl@example.com"]
    command += [word for part in parts for word in ("--form", part)]
    command += [word for header in headers for word in ("--header", header)]
    for answer in ("stored", "repeated"):  # curl makes new boundaries each time
        ran = await run(*command, "--verbose", cwd=tmp_path)
        assert f"< 250 2.0.0 {answer} " in ran.err, ran.err
    await require_one_intact_copy(stack, "curl@example.com")


async def test_nodemailer_sends_and_its_retry_sends_nothing(stack, tmp_path):
    node = await program("node")
    env = {"PATH": f"{Path(node).parent}{os.pathsep}{os.environ['PATH']}"}
    folder = shutil.copytree(ROOT / "tests/support/nodemailer", tmp_path / "nodemailer")
    installed = await run("npm", "install", "--no-audit", "--no-fund", cwd=folder, env=env)
    assert installed.code == 0, installed.err

    def file(name, data):
        return {"filename": name, "content": base64.b64encode(data).decode(), "encoding": "base64"}

    transport = {
        "host": HOST,
        "port": stack.smtp_port,
        "auth": {"user": "shop", "pass": KEYS["shop"]},
        "tls": {"ca": (stack.folder / "ca.pem").read_text()},
    }
    mail = {
        "from": "Shop <orders@shop.example>",
        "to": "node@example.com",
        "subject": SUBJECT,
        "text": TEXT,
        "html": HTML,
        "headers": {"X-Onceward-Key": "node-1"},
        "attachments": [file("logo.png", LOGO) | {"cid": "logo@shop"}, file("relevé.pdf", PDF)],
    }
    given = json.dumps({"transport": transport, "mail": mail}).encode()
    ran = await run(node, "send.js", cwd=folder, stdin=given)
    assert [line.split()[2] for line in ran.out.splitlines()] == ["stored", "repeated"], ran.err
    await require_one_intact_copy(stack, "node@example.com")


async def test_the_curl_example_sends_once_and_reads_the_record(stack):
    env = {"GATEWAY": stack.gateway_url, "API_KEY": KEYS["shop"], "no_proxy": "*"}
    ran = await run(ROOT / "examples/curl/send.sh", env=env)
    answers = [line.rsplit(" ", 1) for line in ran.out.splitlines()]
    assert [status for _, status in answers] == ["202", "200", "200"], ran.out + ran.err
    assert {json.loads(body)["state"] for body, _ in answers} == {"accepted"}
    assert len(await mails_to(stack, "zoe@example.com")) == 1


async def test_both_ways_carry_25_mb(stack):
    pdf = random.Random(3).randbytes(25 * 1024 * 1024 - len(LOGO))
    files = [
        {"filename": "logo.png", "content": LOGO, "content_id": "logo@shop"},
        {"filename": "relevé.pdf", "content": pdf},
    ]
    files = [one | {"content": base64.b64encode(one["content"]).decode()} for one in files]
    content = {"subject": SUBJECT, "text": TEXT, "html": HTML, "attachments": files}
    content["from_address"] = "orders@shop.example"
    request = draft(stack, to="large-http@example.com", content=content)
    assert (await stack.shop.post("/notifications", json=request)).status_code == 202

    def send():
        with over_tls(stack) as client:
            client.send_message(rich_mail("large-smtp@example.com", pdf))

    await asyncio.to_thread(send)
    for way in ("http", "smtp"):
        await require_one_intact_copy(stack, f"large-{way}@example.com", pdf)

    files.append({"filename": "one-byte-more", "content": "eA=="})
    refused = await stack.shop.post("/notifications", json=request | {"key": "too-large"})
    assert refused.json()["field"] == "content.attachments"


async def test_a_login_needs_tls_and_a_renewed_certificate_is_taken_up(stack):
    def talk():
        with connect(stack, None) as client:
            assert not client.has_extn("auth")
            plain = base64.b64encode(f"\0shop\0{KEYS['shop']}".encode()).decode()
            assert client.docmd("AUTH", f"PLAIN {plain}")[0] == 530
            with pytest.raises(smtplib.SMTPSenderRefused):
                client.send_message(new_mail("zoe@example.com"), "app@shop.example")
        make_certificates(stack.folder)
        over_tls(stack).quit()

    await asyncio.to_thread(talk)


async def test_a_changed_key_applies_without_a_restart_and_no_key_is_logged(stack):
    async def status(key):
        headers = {"Authorization": f"Bearer {key}"}
        return (await stack.crm.get(path_of("crm:email:none"), headers=headers)).status_code

    async def knows_the_new_key():
        return await status(new) == 404

    stack.tables["sources"]["crm"]["api_key"] = new = "the-new-key-0123456789"
    assert stack.stack.env  # writes the file
    await eventually(knows_the_new_key)
    assert await status(KEYS["crm"]) == 401
    log = stack.gateway.log.read_text()
    assert not [secret for secret in (new, *KEYS.values(), "@example.com") if secret in log]
    assert '"error"' not in log
