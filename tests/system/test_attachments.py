"""Attachments that a request names by `uri`."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from activities.attachments import contract
from activities.attachments.folder import Folder
from activities.attachments.loader import FileLoader
from activities.sending import dispatch
from onceward import InvalidRequest
from onceward.attachment import MAX_ATTACHMENT_BYTES
from tests.support.files import files_received, mail_with
from tests.support.mailpit import mailpit_server
from tests.support.network import Relay
from tests.support.operating import cli
from tests.support.runs import reset
from tests.support.s3 import s3_server, s3_settings
from tests.support.world import eventually, id_of
from workflows.lifecycle import timing

LARGE = 2_000_000


@pytest.fixture
async def folder(world, tmp_path):
    """An allowed folder, in a world that is prepared but not started."""
    await world.prepare({"mail": "sendgrid", "backup": "postmark", "texts": "twilio"})
    (allowed := tmp_path / "a").mkdir()
    world.tables["attachments"] = {"allow": [str(allowed)]}
    return allowed


@pytest.fixture
def reads(monkeypatch):
    """The name of each file whose bytes are read from a folder."""
    names, read = [], Folder.read

    async def counted(self, key, most):
        state, data = await read(self, key, most)
        names.extend([key] if data else [])
        return state, data

    monkeypatch.setattr(Folder, "read", counted)
    return names


def written(path, size=1000):
    path.write_bytes(os.urandom(size))
    return path


async def refusal(world, request):
    await world.submit(request)
    with pytest.raises(InvalidRequest) as refused:
        await world.reaches(request, "accepted")
    assert not world.calls(request)
    return str(refused.value)


async def test_a_dispatch_is_given_time_by_the_size_of_its_files(world, folder):
    await world.start()
    seconds = []
    for size in (1000, LARGE):
        request = world.request(content=mail_with(str(written(folder / str(size), size))))
        await world.submit(request)
        await world.reaches(request, "accepted", "delivered")
        history = await world.handle(request).fetch_history()
        tasks = [one.activity_task_scheduled_event_attributes for one in history.events]
        dispatches = [one for one in tasks if one.activity_type.name == "dispatch"]
        seconds.append(dispatches[0].start_to_close_timeout.seconds)
    assert seconds[1] - seconds[0] == 4
    assert seconds[0] < 100


async def test_a_20_mb_file_in_s3_arrives_whole_and_an_outage_of_s3_only_holds_mail(
    world, tmp_path, monkeypatch
):
    monkeypatch.setattr(timing, "LONGEST_FIRST_CALL_SECONDS", 1000)  # so only its uri decides
    pdf = b"%PDF-1.7\n" + os.urandom(20_000_000)
    async with AsyncExitStack() as exits:
        port, s3 = exits.enter_context(s3_server("statements"))
        smtp_port, mailpit = await exits.enter_async_context(mailpit_server(tmp_path))
        relay = await exits.enter_async_context(Relay(port))
        await world.prepare({"mail": "smtp", "other": "sendgrid"})
        relay_table = {"kind": "smtp", "host": "127.0.0.1", "port": smtp_port, "timeout": "120s"}
        world.tables["providers"]["mail"] = relay_table
        world.tables["attachments"] = {
            "allow": "s3://statements/out",
            "s3": s3_settings(relay.port),
        }
        for key, body in {"large": pdf, "kept": b"kept", "swapped": b"old"}.items():
            s3.put_object(Bucket="statements", Key=f"out/{key}", Body=body)
        await world.start()

        await world.submit(request := world.request(content=mail_with("s3://statements/out/large")))
        await world.reaches(request, "accepted")
        (listed,) = (await mailpit.get("/messages")).json()["messages"]
        (file,) = (await mailpit.get(f"/message/{listed['ID']}", timeout=60)).json()["Attachments"]
        got = await mailpit.get(f"/message/{listed['ID']}/part/{file['PartID']}", timeout=60)
        is_whole = got.content == pdf
        assert is_whole
        history = await world.handle(request).fetch_history()
        assert sum(event.ByteSize() for event in history.events) < 20_000
        dispatches = [one.activity_task_scheduled_event_attributes for one in history.events]
        assert [one.activity_type.name for one in dispatches if one.activity_id] == ["dispatch"]

        def mail(key, **fields):
            return world.request("other", content=mail_with(f"s3://statements/out/{key}"), **fields)

        assert "s3://statements/out/none does not exist" in await refusal(world, mail("none"))
        admitted, swapped = (mail(key, require_approval=True) for key in ("kept", "swapped"))
        for one in (admitted, swapped):
            await world.submit(one)
            await world.reaches(one, "parked")
        s3.put_object(Bucket="statements", Key="out/swapped", Body=b"new")

        async def hang():
            relay.freeze()

        monkeypatch.setattr(contract, "_DESCRIBE_SECONDS", 1)
        relay.freeze()
        relay.on_first_bytes = hang
        await world.submit_all([new := mail("kept"), plain := world.request("other")])
        for one in (admitted, swapped):
            await world.client.approve(id_of(one), by="ana")
        for one in (admitted, new):
            assert (await world.reaches(one, "held")).code == "file_store"
        await world.reaches(plain, "accepted")
        monkeypatch.undo()
        relay.on_first_bytes = None
        for one in (admitted, new):
            await world.reaches(one, "accepted")
            assert files_received(world, one["to"]) == [[b"kept"]]
        assert (await world.reaches(swapped, "rejected")).code == "file_changed"
        assert not world.calls(swapped)


async def test_a_file_that_cannot_be_sent_is_refused_and_leaves_the_key_free(world, folder):
    await world.start()
    (sibling := folder.with_name("ab")).mkdir()
    secret = written(sibling / "secret")
    (folder / "link").symlink_to(secret)
    with (folder / "half").open("wb") as half:
        half.truncate(MAX_ATTACHMENT_BYTES // 2 + 1)
    for files, problem in [
        ([secret], "0.uri: is not under a prefix"),
        ([f"{folder}/../ab/secret"], "0.uri: must not hold"),
        ([f"{folder.as_uri()}/%2e%2e/ab/secret"], "0.uri: must not hold"),
        ([b"x", folder / "link"], f"1.uri: {folder}/link leads out of its allowed folder"),
        ([written(folder / "empty", 0)], "empty is empty"),
        ([folder / "ana@example.com" / "may.pdf"], f"{folder}/***/may.pdf does not exist"),
        ([folder / "half"] * 2, "content.attachments: are 26,214,402 bytes together"),
    ]:
        assert problem in await refusal(world, world.request(content=mail_with(*files)))
    fallback = {"channel": "email", "to": "a@example.com", "sender": "bank-mail"}
    text = world.request("texts", fallback=fallback | {"content": mail_with(secret)})
    assert (await refusal(world, text)).startswith("fallback.content.attachments.0.uri: is not")

    request = world.request(content=mail_with(late := folder / "late.pdf"), track_for=0)
    assert f"{late} does not exist" in await refusal(world, request)
    data = written(late).read_bytes()
    await world.submit(request)
    await world.handle(request).result()
    late.unlink()  # neither a reset nor a repeat may now be called unsent
    await reset(world, request)
    assert (await world.handle(request).result())["state"] == "accepted"
    assert (await world.client.send(request)).state == "accepted"
    assert files_received(world, request["to"]) == [[data]]


async def test_a_later_call_sends_the_same_bytes_or_says_why_not(world, folder, reads, monkeypatch):
    world.tables["providers"]["backup"] |= {"on_unknown": "review", "settle": "1s"}
    world.sandbox.act_out("lookup-forbidden")
    await world.start()
    record_call = dispatch.record

    async def lose_the_answer(context, sendable, *rest):
        if sendable.request.to == requests["lost"]["to"]:
            raise SystemError("the worker is gone")
        return await record_call(context, sendable, *rest)

    monkeypatch.setattr(dispatch, "record", lose_the_answer)
    sizes = {"rewritten": 1000, "replaced": 1000, "gone": 1000, "touched": LARGE, "lost": LARGE}
    paths = {name: written(folder / name, size) for name, size in sizes.items()}
    first = {name: path.read_bytes() for name, path in paths.items()}
    requests = {name: world.request(content=mail_with(path)) for name, path in paths.items()}
    for name in ("rewritten", "replaced"):
        requests[name]["require_approval"] = True
    for name in ("gone", "touched", "lost"):
        requests[name] |= {"sender": "bank-backup"}
    for name in ("gone", "touched"):
        world.sandbox.act_out("cut-success", to=requests[name]["to"], times=1)
    await world.submit_all(list(requests.values()))
    for request in requests.values():
        await world.reaches(request, "parked", "review")
    # For the digest and for the call, and for no lookup or recovery.
    assert (reads.count("touched"), reads.count("lost")) == (2, 2)

    for name in ("rewritten", "touched"):
        paths[name].write_bytes(first[name])
    written(paths["replaced"])
    paths["gone"].unlink()
    before = paths["lost"].stat()  # only its digest shows this change
    os.utime(written(paths["lost"], LARGE), ns=(before.st_atime_ns, before.st_mtime_ns))
    ends = {}
    for name, request in requests.items():
        await world.client.approve(id_of(request), by="ana")
        record = await world.reaches(request, "accepted", "rejected", "unresolved")
        ends[name] = (record.state, world.received(request))
        assert record.state == "accepted" or str(paths[name]) in record.reason
    assert ends == {
        "rewritten": ("accepted", 1),
        "replaced": ("rejected", 0),
        "gone": ("unresolved", 1),
        "touched": ("accepted", 2),
        "lost": ("unresolved", 1),
    }


async def test_a_held_message_reads_no_file_and_waits_for_a_folder_that_is_gone(
    world, folder, reads
):
    await world.start()
    data = written(folder / "large", LARGE).read_bytes()
    await cli(world, "pause", "--provider", "mail", "--reason", "upkeep")
    await world.submit(request := world.request(content=mail_with(folder / "large")))
    assert (await world.reaches(request, "held")).code == "paused"
    folder.rename(away := folder.with_name("away"))
    await cli(world, "resume", "--provider", "mail")

    async def waits_for_the_folder():
        return (await world.client.status(id_of(request))).code == "file_store"

    await eventually(waits_for_the_folder)
    assert reads == []
    away.rename(folder)
    await world.reaches(request, "accepted")
    assert files_received(world, request["to"]) == [[data]]


async def test_files_go_with_templates_and_fallbacks_and_only_to_providers_that_take_them(
    world, folder, monkeypatch
):
    (template := folder.with_name("templates") / "paid").mkdir(parents=True)
    (template / "subject.txt").write_text("Paid")
    (template / "email.txt").write_text("Paid to {{ payee }}")
    world.tables["templates"] = {"folder": str(template.parent)}
    world.tables["senders"]["bank-backup"]["providers"] = ["backup", "mail"]
    await world.start()
    for name, limit in {"backup": 1000, "mail": 2000}.items():
        adapter = world.context.config.adapters[name]
        limited = replace(adapter.capabilities, max_attachment_bytes=limit)
        monkeypatch.setattr(adapter, "capabilities", limited)
    data = (path := written(folder / "relevé 1.pdf")).read_bytes()
    files = mail_with(path.as_uri())["attachments"]
    content = {"template": "paid", "variables": {"payee": "Ana"}, "attachments": files}
    fallback = {"channel": "email", "to": "b@example.com", "sender": "bank-mail"}
    text = world.request("texts", fallback=fallback | {"content": content})
    world.sandbox.act_out("refuse", to=text["to"])
    fits, over = (world.request("backup", content=mail_with(path, *more)) for more in ([], [b"x"]))
    await world.submit_all([templated := world.request(content=content), text, fits, over])
    for to in (templated["to"], "b@example.com"):
        assert await eventually(lambda to=to: files_received(world, to)) == [[data]]
    for request, provider in [(fits, "backup"), (over, "mail")]:
        await world.reaches(request, "accepted")
        assert [call.provider for call in world.calls(request)] == [provider]
    assert files_received(world, over["to"]) == [[data, b"x"]]
    too_much = world.request("backup", content=mail_with(path, path, b"x"))
    assert "2,001 bytes together; the limit at SendGrid is 2,000" in await refusal(world, too_much)


async def test_a_dry_run_shows_a_uri_and_refuses_one_that_is_not_allowed(world, folder):
    good, bad = (world.request(content=mail_with(one)) for one in (folder / "a.pdf", "/other/a"))
    shown = await cli(world, "send", "--dry-run", "--json", json.dumps(good))
    assert shown.json["content"]["attachments"] == [f"statement.pdf ({folder}/a.pdf)"]
    refused = await cli(world, "send", "--dry-run", json.dumps(bad))
    assert "is not under a prefix" in refused.err


async def test_large_files_take_turns_and_keep_no_small_message_waiting(world, folder, monkeypatch):
    await world.start()
    reading, go_on, read = [], asyncio.Event(), FileLoader._read

    async def slow_if_large(self, file, before):
        if before.size > LARGE:
            reading.append(file)
            await go_on.wait()
        return await read(self, file, before)

    monkeypatch.setattr(FileLoader, "_read", slow_if_large)
    with (folder / "large").open("wb") as file:
        file.truncate(20_000_000)
    large = [world.request(content=mail_with(folder / "large")) for _ in range(5)]
    await world.submit_all(large)
    await eventually(lambda: len(reading) >= 2)
    small = [world.request(), world.request(content=mail_with(written(folder / "small")))]
    await world.submit_all(small)
    for request in small:
        await world.reaches(request, "accepted")
    assert len(reading) == 2
    (folder / "large").unlink()
    go_on.set()
    for request in large:
        assert (await world.reaches(request, "rejected")).code == "file_missing"
