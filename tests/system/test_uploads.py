"""Large attachments that come in over HTTP or SMTP, and wait in `attachments.store`."""

import os
from base64 import b64encode
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from activities.attachments.removal import remove_old_uploads
from activities.attachments.uploads import store_large
from activities.database.data_key import DataKeys
from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward import Client, InvalidRequest, Request
from onceward.attachment import MAX_ATTACHMENT_BYTES
from onceward.codec import new_key
from onceward.errors import Unavailable
from tests.support.files import files_received, mail_with
from tests.support.operating import cli
from tests.support.world import id_of, in_seconds

PDF = b"%PDF-1.7 a readable start " + os.urandom(2_000_000)


def large(world, data=PDF, **fields):
    return world.request(content=mail_with(data), **fields)


def stored_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def use(world, **section):
    world.tables["attachments"] = section
    world.context.config = LoadedSettings(validate(world.tables))


@pytest.mark.databases
async def test_an_upload_is_encrypted_sent_once_and_kept_until_its_deadline(world, tmp_path):
    await world.start()
    context, request = world.context, large(world, track_for=0, expires_at=in_seconds(3 * 86400))
    if world.database.url.drivername == "sqlite":
        folder = Path(f"{world.database.url.database}-uploads")
    else:
        with pytest.raises(InvalidRequest, match=r"needs attachments\.store"):
            await store_large(context, request)
        use(world, store=str(folder := tmp_path / "uploads"))
    untouched, small = deepcopy(request), large(world, b"%PDF")
    assert await store_large(context, small) is small
    first = await store_large(context, request)
    assert request == untouched
    request["content"]["attachments"][0]["content"] = b64encode(PDF).decode()
    retry = await store_large(context, request | {"expires_at": in_seconds(60)})
    assert Request.read(retry).identity() == Request.read(first).identity()
    (file,) = stored_in(folder)
    sealed = file.read_bytes()
    assert PDF[:20] not in sealed

    await world.submit(stolen := first | {"source": "other"})
    with pytest.raises(InvalidRequest, match="belongs to another source"):
        await world.reaches(stolen, "accepted")
    await world.submit(first)
    await world.handle(first).result()
    assert files_received(world, request["to"]) == [[PDF]]

    await world.submit(waiting := await store_large(context, large(world, require_approval=True)))
    await world.reaches(waiting, "parked")
    for days, left in [(3, 2), (30, 1)]:
        await remove_old_uploads(context, datetime.now(UTC) + timedelta(days=days))
        assert len(stored_in(folder)) == left
    assert not file.exists()
    (other,) = stored_in(folder)
    other.write_bytes(sealed)  # a sound upload, but another person's
    await world.client.approve(id_of(waiting), by="ana")
    assert (await world.reaches(waiting, "rejected")).code == "file_changed"


async def test_an_upload_outlasts_its_encryption_key_and_goes_with_its_recipient(world, tmp_path):
    await world.prepare()
    world.tables["attachments"] = {"store": str(folder := tmp_path / "uploads")}
    async with world.stack.context() as before:
        await before.check_keys(before.config)
        kept = await store_large(before, request := large(world))
        fallback = {"channel": "email", "to": "Ana <ANA@example.com>", "content": mail_with(PDF)}
        await store_large(before, world.request("texts", fallback=fallback))
        await store_large(before, large(world, customer="c42"))
    keys, data_keys = {"k2": new_key()}, world.database.part(DataKeys)
    await data_keys.keep_under(keys | world.tables["encryption"]["keys"])
    await data_keys.keep_under(keys, only=True)
    world.tables["encryption"]["keys"] = keys
    world.client = Client(world.client.temporal, keys=keys)
    await world.start()
    assert await store_large(world.context, request) == kept

    erase = ["erase", "--json", "--apply", "--yes"]
    assert (await cli(world, *erase, "--to", "ana@example.com")).json["uploads"] == 1
    assert len(stored_in(folder)) == 2
    folder.rename(away := tmp_path / "away")
    unfinished = await cli(world, *erase, "--customer", "c42")
    assert (unfinished.code, "could not be deleted" in unfinished.err) == (1, True)
    away.rename(folder)
    assert (await cli(world, *erase, "--customer", "c42")).json["uploads"] == 1
    assert len(stored_in(folder)) == 1
    await world.submit(kept)
    await world.reaches(kept, "accepted")
    assert files_received(world, kept["to"]) == [[PDF]]

    not_base64 = large(world)
    not_base64["content"]["attachments"][0]["content"] = "*" * 2_000_000
    for bad, problem in [
        (not_base64, r"content\.attachments\.0\.content: is not base64"),
        (large(world, bytes(MAX_ATTACHMENT_BYTES + 1)), "the limit is 26,214,400"),
        (large(world, priority="soon"), "priority"),
        (large(world, fallback="sms"), "fallback"),
    ]:
        with pytest.raises(InvalidRequest, match=problem):
            await store_large(world.context, bad)
    assert len(stored_in(folder)) == 1
    use(world, store=str(tmp_path / "unmounted" / "uploads"))
    with pytest.raises(Unavailable):
        await store_large(world.context, large(world))
