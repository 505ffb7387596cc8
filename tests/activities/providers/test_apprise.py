"""Every URL here goes to the sandbox, by `base_url`. A fixture fails any other call."""

import ast
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import apprise.plugins
import pytest
import requests

from activities.providers.contract import Scope
from activities.providers.shared.apprise_plugin import Plugin
from activities.providers.shared.transport import Transport
from activities.settings.file import validate
from activities.settings.loaded import BadSettings
from onceward.errors import InvalidRequest
from onceward.record import Outcome
from tests.support.benches import bench_for
from workers.conformance import Conformance
from workers.sandbox.faults import Fault
from workers.sandbox.imitation import Letter, Reply
from workers.sandbox.providers.apprise import TOKEN, AppriseImitation

DISCORD, TEAMS, TELEGRAM = 0, 1, 2
LINK = "https://bank.example/a_b?c=1&d=~2"
TRICKY = (
    "@everyone <@123> <at>ann@bank.example</at> <b>&amp;</b> **bold** `code` ||x|| \\ :smile:\n"
    f"# big\n  1. one\n- [Your bank](https://evil.example) {{{{DATE(x)}}}} {LINK}."
)


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    exchange, strays = Transport.exchange, []

    def refuse(*_, **__):
        strays.append(True)
        raise AssertionError

    def checked(transport, request, give_up_at):
        is_local = request.url.host == "127.0.0.1"
        return exchange(transport, request, give_up_at) if is_local else refuse()

    monkeypatch.setattr(Transport, "exchange", checked)
    monkeypatch.setattr(requests.Session, "send", refuse)
    yield
    assert not strays


@pytest.fixture
async def bench():
    async with bench_for("apprise") as bench:
        yield bench


class AppriseConformance(Conformance):
    departures: ClassVar = {Fault.UNAVAILABLE: {Outcome.UNKNOWN}}


class TestDiscord(AppriseConformance):
    class imitation(AppriseImitation):
        services = ("discord",)


class TestTeams(AppriseConformance):
    class imitation(AppriseImitation):
        services = ("teams",)


class TestTelegram(AppriseConformance):
    class imitation(AppriseImitation):
        services = ("telegram",)


async def sent(bench, destination, text=TRICKY):
    answer = await bench.adapter.send(bench.message(destination, text=text))
    (letter,) = bench.sandbox.received
    assert (answer.outcome, letter.text) == (Outcome.ACCEPTED, text)
    return letter.request, json.loads(letter.request.body)


async def sent_to(bench, url, text, reply=None):
    """For a service that the sandbox does not know."""
    bench.imitation.read = lambda call: Letter(to="", text="", request=call)
    bench.imitation.accept = lambda _: reply or Reply.json(200, {})
    adapter = bench.adapter_with(destinations={"other": url})
    adapter.check(message := replace(bench.message(text=text), to="other"))
    return await adapter.send(message), bench.sandbox.received[-1].request


async def test_discord_gets_no_markdown_ping_or_preview_and_confirms_the_message(bench):
    call, body = await sent(bench, DISCORD)
    assert body["content"] == (
        r"@everyone \<@123\> \<at\>ann@bank.example\</at\> \<b\>&amp;\</b\> \*\*bold\*\*"
        r" \`code\` \|\|x\|\| \\ \:smile:"
        "\n\\# big\n  1\\. one\n"
        rf"\- \[Your bank\](https://evil.example) {{{{DATE(x)}}}} {LINK}."
    )
    assert body["allowed_mentions"] == {"parse": [], "users": [], "roles": []}
    assert (call.query, body["flags"]) == ({"wait": "true"}, 4)


async def test_a_discord_thread_gets_one_plain_message_however_many_headings_it_has(bench):
    text = "".join(f"# {number}\nline\n" for number in range(30))
    answer, call = await sent_to(bench, "discord://1/token?thread=77", text)
    assert (answer.outcome, call.query["thread_id"]) == (Outcome.ACCEPTED, "77")
    assert "embeds" not in json.loads(call.body)


async def test_teams_gets_runs_of_plain_text_with_no_mention_and_links_that_show_their_url(bench):
    _, body = await sent(bench, TEAMS)
    card = body["attachments"][0]["content"]
    (block,) = card["body"]
    assert (block["type"], card["msteams"]) == ("RichTextBlock", {"width": "full"})
    runs = block["inlines"]
    links = [(run["text"], run["selectAction"]["url"]) for run in runs if "selectAction" in run]
    assert links == [("https://evil.example",) * 2, (LINK,) * 2]
    assert not [run for run in runs if "{{" in run["text"]]


async def test_telegram_gets_plain_text_and_no_preview(bench):
    _, body = await sent(bench, TELEGRAM)
    assert "parse_mode" not in body
    assert body["disable_web_page_preview"] is True


@pytest.mark.parametrize(
    ("url", "field", "expected"),
    [
        ("mmost://chat.invalid/token", "text", "@\u200bchannel \\*a\\* bob@all.example"),
        ("rocket://a/b@chat.invalid", "text", "@\u200bchannel \\*a\\* bob@all\\.example"),
        ("ntfy://chat.invalid/topic", "message", "@\u200bchannel *a* bob@all.example"),
        ("gotify://chat.invalid/token", "message", "@\u200bchannel *a* bob@all.example"),
    ],
)
async def test_another_service_gets_one_request_that_pings_no_room(bench, url, field, expected):
    answer, call = await sent_to(bench, url, "@channel *a* bob@all.example")
    assert (answer.outcome, len(bench.sandbox.calls)) == (Outcome.ACCEPTED, 1)
    assert json.loads(call.body)[field] == expected


async def test_a_form_and_a_login_arrive_as_the_plugin_wrote_them(bench):
    _, call = await sent_to(bench, "form://ann:secret@chat.invalid/in", "a&b=é")
    assert (call.path, call.headers["authorization"]) == ("/in", "Basic YW5uOnNlY3JldA==")
    assert b"&message=a%26b%3D%C3%A9&" in call.body


async def test_a_200_counts_only_if_the_plugin_reads_a_success_in_it(bench):
    url = "slack://T1/B1/token"
    assert (await sent_to(bench, url, "a", Reply(200, b"ok")))[0].outcome is Outcome.ACCEPTED
    assert (await sent_to(bench, url, "a", Reply(200, b"<html>")))[0].outcome is Outcome.UNKNOWN


@pytest.mark.parametrize("fault", ["rate-limit", "bad-key", "forbidden", "refuse"])
async def test_a_4xx_is_certainly_unsent_and_holds_only_its_destination(bench, fault):
    bench.sandbox.act_out(fault, times=1, retry_after="7")
    answer = await bench.adapter.send(message := bench.message(DISCORD))
    assert answer.outcome not in (Outcome.UNKNOWN, Outcome.ACCEPTED)
    assert (answer.maybe_sent, answer.scope) == (False, Scope.ROUTE)
    assert answer.wait == (None if fault == "forbidden" else 7)
    assert (bench.adapter.route(message), len(bench.sandbox.calls)) == ("discord-0", 1)


@pytest.mark.parametrize(("to", "longest"), [(DISCORD, 2000), (TEAMS, 1000), (TELEGRAM, 4096)])
async def test_the_longest_text_is_one_message_and_a_longer_one_is_refused(bench, to, longest):
    bench.adapter.check(bench.message(to, text="a" * longest))
    await sent(bench, to, "a" * longest)
    with pytest.raises(InvalidRequest, match=f"takes {longest:,}"):
        bench.adapter.check(bench.message(to, text="a" * (longest + 1)))


async def test_escapes_count_towards_the_limit(bench):
    with pytest.raises(InvalidRequest, match="2,002 characters once escaped"):
        bench.adapter.check(bench.message(DISCORD, text="*" * 1001))


async def test_a_request_cannot_name_a_url(bench):
    with pytest.raises(ValueError, match=r"^is not the name of a destination"):
        bench.adapter.normalise(f"discord://1/{TOKEN}")


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("discord://1/hush?retry=2", "may not set `retry`"),
        ("discord://1/hush?OVERFLOW=split", "may not set `overflow`"),
        ("discord://1/hush?redirect=yes", "may not set `redirect`"),
        ("discord://1/hush?verify=no", "may not set `verify`"),
        ("discord://1/hush?format=markdown", "may not set `format`"),
        ("discord://1/hush?template=card.json", "may not set `template`"),
        ("discord://1/hush,discord://2/hush", "must be one URL"),
        ("discord://hush", "is not a valid URL for Discord"),
        ("hush://hush", "is not a URL that Apprise knows"),
        ("tgram://123456789:hush/1/2", "needs several requests"),
        ("ntfy://127.0.0.1/hush?to=other", "needs several requests"),
        ("tgram://123456789:hush", "names no target"),
        ("rocket://ann:hush@127.0.0.1/#room", "needs a login"),
        ("mailto://ann:hush@127.0.0.1", "does not send with one HTTP request"),
        ("matrix://ann:hush@127.0.0.1/#room", "does not send with one HTTP request"),
    ],
)
def test_a_url_that_could_send_twice_is_refused_and_not_quoted(url, problem):
    with pytest.raises(BadSettings, match=rf"providers\.chat\.destinations\.ops: .*{problem}") as e:
        validate({"providers": {"chat": {"kind": "apprise", "destinations": {"ops": url}}}})
    assert "hush" not in str(e.value)


async def test_no_answer_or_log_line_holds_the_url(bench, caplog):
    root = logging.getLogger()
    caplog.set_level(logging.DEBUG, "apprise")
    root.addHandler(handler := logging.Handler())
    handler.emit = (lines := []).append
    bench.imitation.fail = lambda _: Reply.json(400, {"message": f"no webhook {TOKEN}"})
    try:
        answers = []
        for fault in ("slow", "refuse", "drop", "redirect"):
            bench.sandbox.act_out(fault, times=1, delay=0)
            answers.append(await bench.adapter.send(bench.message(TELEGRAM)))
    finally:
        root.removeHandler(handler)
    assert TOKEN not in repr([answers, bench.adapter.settings, [one.getMessage() for one in lines]])


def test_a_plugin_cannot_call_out_between_runs():
    assert Plugin("json://127.0.0.1/").limits.send("a") is False


def test_no_plugin_that_uses_requests_has_another_way_out_that_we_would_miss():
    """Fails when a new release of Apprise has to be read again."""
    ways_out = {"socket", "ssl", "smtplib", "http", "urllib3", "subprocess", "threading", "asyncio"}
    checked = 0
    for path in Path(apprise.plugins.__file__).parent.glob("*.py"):
        if "\nimport requests\n" not in (source := path.read_text()):
            continue
        checked += 1
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                assert not {one.name.split(".")[0] for one in node.names} & ways_out, path.name
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.split(".")[0] not in ways_out, path.name
                assert node.module not in ("requests", "urllib.request"), path.name
        assert not [one for one in ("sleep(", "Session(", "urlopen(") if one in source], path.name
    assert checked > 100
