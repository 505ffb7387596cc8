"""The adapters over TLS and HTTP/2 against nghttpx, and through tinyproxy."""

import asyncio
import json
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from h2.errors import ErrorCodes

from activities.providers import BUILT_IN, adapter_class
from activities.providers.http import HttpAdapter
from activities.providers.shared import proxies
from onceward.content import Attachment
from tests.support.certificates import make_certificates
from tests.support.network import Relay, clear_proxy_variables, needs, nghttpx, tinyproxy
from tests.support.world import ROOT, eventually
from workers.conformance import SAMPLE_TEXT, Bench
from workers.local.servers import HOST, free_port
from workers.sandbox.listeners import http2
from workers.sandbox.server import Sandbox, imitation_of

pytestmark = needs("nghttpx")
HTTP_KINDS = [kind for kind in BUILT_IN if issubclass(adapter_class(kind), HttpAdapter)]
FAR, NEAR = 300, 8
"""Seconds until the deadline. A message that is near its deadline gets its own connection."""
either_deadline = pytest.mark.parametrize("seconds", [FAR, NEAR], ids=["far", "near"])


class Path:
    """Adapter, relay, nghttpx and imitation, in that order."""

    def __init__(self, exits, folder, certificates):
        self.exits, self.folder, self._certificates = exits, folder, certificates

    async def start(self, kind="sendgrid", *options, **settings):
        enter, imitation = self.exits.enter_async_context, imitation_of(kind)
        self.sandbox = await enter(Sandbox(imitation))
        self.server = await enter(nghttpx(self.folder, self._certificates, imitation, *options))
        self.relay = await enter(Relay(self.server.port))
        imitation.url = f"https://{HOST}:{self.relay.port}{urlsplit(imitation.url).path}"
        self.bench = Bench(self.sandbox, imitation)
        self.exits.push_async_callback(self.bench.close)
        self.adapter = self.bench.adapter_with(**settings)

    async def send(self, recipient=1, seconds=FAR):
        deadline = datetime.now(UTC) + timedelta(seconds=seconds)
        return await self.adapter.send(replace(self.bench.message(recipient), deadline=deadline))

    def requests(self):
        lines = self.server.log.read_text().splitlines()
        return [line.removeprefix("request ") for line in lines if line.startswith("request ")]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture
async def path(tmp_path, certificates, monkeypatch):
    clear_proxy_variables(monkeypatch)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.pem"))
    async with AsyncExitStack() as exits:
        yield Path(exits, tmp_path, certificates)


@pytest.fixture
def start_proxy(path, monkeypatch):
    """Starts tinyproxy, and has loopback treated as a remote host so that calls go through it."""

    async def start(*settings, login=""):
        proxy = await path.exits.enter_async_context(tinyproxy(path.folder, *settings))
        monkeypatch.setenv("HTTPS_PROXY", f"http://{login}{HOST}:{proxy.port}")
        monkeypatch.setattr(proxies, "is_loopback", lambda _: False)
        return proxy

    return start


@pytest.mark.parametrize("kind", HTTP_KINDS)
@pytest.mark.parametrize("route", ["direct", pytest.param("proxy", marks=needs("tinyproxy"))])
async def test_every_adapter_sends_over_tls_and_http2(path, start_proxy, kind, route):
    await path.start(kind)
    if route == "proxy":
        proxy = await start_proxy("BasicAuth ann hunter2", login="ann:hunter2@")
    assert (await path.send(1)).outcome == "accepted"
    assert set(await eventually(path.requests)) == {"h2 TLSv1.3"}
    assert (await path.send(2, NEAR)).outcome == "accepted"
    path.sandbox.act_out("refuse")
    assert (await path.send(3)).outcome == "rejected"
    assert [letter.text.strip() for letter in path.sandbox.received] == [SAMPLE_TEXT] * 2
    assert (len(path.sandbox.calls), path.relay.opened) == (3, 2)
    if route == "proxy":
        assert proxy.log.read_text().count(f"CONNECT {HOST}:{path.relay.port}") == 2


@pytest.mark.parametrize("route", ["direct", pytest.param("proxy", marks=needs("tinyproxy"))])
async def test_a_streamed_upload_goes_over_tls_on_a_connection_of_its_own(path, start_proxy, route):
    await path.start(timeout=60)
    if route == "proxy":
        await start_proxy()
    file = Attachment.of("a.pdf", bytes(range(256)) * 10_000)
    assert (await path.send()).outcome == "accepted"
    assert (await path.adapter.send(path.bench.message(attachments=[file]))).outcome == "accepted"
    assert path.sandbox.received[1].request["attachments"][0]["content"] == file.content
    assert path.relay.opened == 2


@either_deadline
async def test_a_certificate_from_an_unknown_authority_is_certainly_unsent(
    path, monkeypatch, seconds
):
    make_certificates(path.folder)
    monkeypatch.setenv("SSL_CERT_FILE", str(path.folder / "ca.pem"))
    await path.start()
    answer = await path.send(seconds=seconds)
    assert (answer.outcome, answer.code, path.requests()) == ("retryable", "no_connection", [])


@pytest.mark.parametrize("kind", ["sendgrid", "apns"])
@pytest.mark.parametrize("limit", ["max-requests=10", "http2-max-concurrent-streams=2"])
async def test_a_server_that_keeps_ending_connections_causes_no_doubt_and_no_repeat(
    path, kind, limit
):
    await path.start(kind, f"--frontend-{limit}")

    async def five_in_turn(first):
        return [await path.send(number) for number in range(first, first + 5)]

    batches = await asyncio.gather(*(five_in_turn(first) for first in range(1, 100, 5)))
    outcomes = [answer.outcome for batch in batches for answer in batch]
    assert path.relay.opened > 1
    assert set(outcomes) <= {"accepted", "retryable"}
    arrived = [call.to for call in path.sandbox.calls]
    assert len(arrived) == len(set(arrived)) == outcomes.count("accepted") > 10


async def test_a_server_that_shuts_down_still_answers_the_call_in_flight(path):
    await path.start()
    path.sandbox.act_out("slow", delay=0.5)
    sending = asyncio.create_task(path.send())
    await eventually(lambda: path.sandbox.calls)
    path.server.process.send_signal(signal.SIGQUIT)  # sends GOAWAY
    assert ((await sending).outcome, len(path.sandbox.calls)) == ("accepted", 1)


async def test_a_call_that_is_cut_after_goaway_is_unknown_and_is_not_repeated(path):
    await path.start("sendgrid", "--frontend-max-requests=1", "--frontend-frame-debug")
    path.sandbox.act_out("take-then-hang")
    sending = asyncio.create_task(path.send())
    await eventually(lambda: path.sandbox.calls and "send GOAWAY" in path.server.log.read_text())
    await path.server.kill()
    assert ((await sending).outcome, path.relay.opened) == ("unknown", 1)


@pytest.mark.parametrize(
    ("code", "outcome"), [("REFUSED_STREAM", "retryable"), ("INTERNAL_ERROR", "unknown")]
)
async def test_a_stream_reset_before_the_answer_is_unsent_only_if_it_was_refused(
    path, monkeypatch, code, outcome
):
    resets = []

    async def reset(connection, stream, _call):
        resets.append(stream)
        connection._h2.reset_stream(stream, ErrorCodes[code])
        connection._flush()

    monkeypatch.setattr(http2._Connection, "_answer", reset)
    await path.start("apns")
    assert (await path.send()).outcome == outcome
    assert len(resets) == 1 or code == "REFUSED_STREAM"


async def test_a_reset_stream_is_not_repeated_and_spares_the_other_calls(path):
    await path.start("twilio", "--frontend-frame-debug")
    path.sandbox.act_out("slow", delay=0.5, times=1)
    other = asyncio.create_task(path.send(1))
    await eventually(lambda: path.sandbox.calls)
    path.sandbox.act_out("cut-success", times=1)
    cut = await path.send(2)
    assert cut.outcome in ("accepted", "unknown")
    assert (await other).outcome == "accepted"
    assert "send RST_STREAM" in path.server.log.read_text()
    assert (len(path.sandbox.calls), path.relay.opened) == (2, 1)


@pytest.mark.parametrize("kind", ["sendgrid", "apns"])
async def test_a_frozen_connection_costs_one_send(path, kind):
    await path.start(kind, timeout=1)
    assert (await path.send()).outcome == "accepted"
    path.relay.freeze()
    outcomes = [(await path.send(number)).outcome for number in (2, 3, 4)]
    assert outcomes == ["unknown", "accepted", "accepted"]
    assert (len(path.sandbox.calls), path.relay.opened) == (3, 2)
    await eventually(lambda: path.relay.closed == 1, 5)


async def test_sends_leave_a_frozen_connection_before_the_first_has_timed_out(path):
    await path.start(timeout=2.5)
    for _ in range(20):
        assert (await path.send()).outcome == "accepted"
    path.relay.freeze()
    sends = []
    for number in range(2, 8):
        sends.append(asyncio.create_task(path.send(number)))
        await asyncio.sleep(0.35)
    outcomes = [answer.outcome for answer in await asyncio.gather(*sends)]
    assert (outcomes[0], outcomes[2:]) == ("unknown", ["accepted"] * 4)


async def test_replacing_a_connection_does_not_cut_its_calls(path):
    await path.start()
    await path.send(1)
    path.sandbox.act_out("slow", delay=1.5, times=1)
    slow = asyncio.create_task(path.send(2))
    await asyncio.sleep(1)
    assert (await path.send(3)).outcome == "accepted"
    assert (path.relay.opened, path.relay.closed) == (2, 0)
    assert ((await slow).outcome, len(path.sandbox.calls)) == ("accepted", 3)
    await eventually(lambda: path.relay.closed == 1, 5)
    await path.adapter.close()
    await eventually(lambda: path.relay.closed == 2, 5)


@pytest.mark.parametrize("kind", ["sendgrid", "apns"])
async def test_a_handshake_that_outlasts_the_deadline_is_certainly_unsent(path, kind):
    await path.start(kind)
    path.relay.on_first_bytes = lambda: asyncio.sleep(0.7)
    answer = await path.send(seconds=0.4)
    assert (answer.outcome, answer.code, answer.maybe_sent) == ("retryable", "too_late", False)
    await eventually(lambda: path.relay.closed == 1, 5)
    assert path.requests() == []


async def test_an_answer_after_the_deadline_still_counts(path):
    await path.start()
    path.sandbox.act_out("slow", delay=1.2)
    assert (await path.send(seconds=1)).outcome == "accepted"


@pytest.mark.parametrize(
    ("timeout", "seconds", "answers"),
    [
        (10, 1, ["retryable too_late"]),
        # A pooled connection relies on this to keep a deadline that is further off.
        (1, FAR, ["unknown timeout", "retryable no_connection"]),
    ],
    ids=["past the deadline", "past the timeout"],
)
async def test_a_process_frozen_in_the_handshake_writes_nothing(path, timeout, seconds, answers):
    await path.start()
    settings = {**path.bench.imitation.settings(), "timeout": timeout}

    async def freeze():
        process.send_signal(signal.SIGSTOP)
        asyncio.get_running_loop().call_later(1.3, process.send_signal, signal.SIGCONT)
        await asyncio.sleep(0.1)

    path.relay.on_first_bytes = freeze
    command = ["-m", "tests.support.send_one", "sendgrid", json.dumps(settings), str(seconds)]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=ROOT, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await process.communicate()
    await eventually(lambda: path.relay.closed == 1, 5)
    assert (path.requests(), path.sandbox.calls) == ([], [])
    assert printed.decode().strip() in answers


@needs("tinyproxy")
@either_deadline
@pytest.mark.parametrize("refusal", ["ConnectPort 1", "BasicAuth ann other", "down", "malformed"])
async def test_a_proxy_that_opens_no_tunnel_is_certainly_unsent(
    path, start_proxy, monkeypatch, refusal, seconds
):
    await path.start()
    proxy = await start_proxy(*[refusal] * (" " in refusal), login="ann:hunter2@")
    if refusal == "down":
        await proxy.kill()
    if refusal == "malformed":
        monkeypatch.setenv("HTTPS_PROXY", f"http://ann:hunter2@{HOST}:port")
    answer = await path.send(seconds=seconds)
    assert (answer.outcome, answer.code, answer.maybe_sent) == ("retryable", "no_connection", False)
    assert answer.detail not in ("", "unsuccessful")
    assert "hunter2" not in answer.detail
    assert path.relay.opened == 0


@needs("tinyproxy")
@either_deadline
async def test_a_host_in_no_proxy_is_called_directly(path, start_proxy, monkeypatch, seconds):
    await path.start()
    await start_proxy("ConnectPort 1")
    monkeypatch.setenv("NO_PROXY", "bank.example, 127.0.0.0/8")
    assert (await path.send(seconds=seconds)).outcome == "accepted"


@either_deadline
async def test_loopback_is_never_called_through_a_proxy(path, monkeypatch, seconds):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{HOST}:{free_port()}")
    await path.start()
    assert (await path.send(seconds=seconds)).outcome == "accepted"
