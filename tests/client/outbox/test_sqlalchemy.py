import base64
import json
import re
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from activities.database.engine import read_url
from onceward import Attachment, BadSetup, InvalidRequest
from onceward.codec import new_key
from onceward.outbox.sqlalchemy import Outbox
from tests.support.outbox import Application
from tests.support.world import ROOT
from workers.local import dev_keys

KEYS = {"k2": new_key(), "k1": new_key()}
REQUEST = {
    "source": "shop",
    "key": "order/1",
    "purpose": "receipt",
    "channel": "email",
    "to": "zoe@example.com",
    "content": {"subject": "Your order", "text": "Thank you"},
}


@pytest.mark.databases
async def test_a_row_is_kept_only_if_its_transaction_commits(database_url):
    app = Application(database_url, KEYS)
    url = app.engine.url
    engine = create_async_engine(
        url.set(drivername="sqlite+aiosqlite") if url.drivername == "sqlite" else url
    )
    for ending in ("commit", "rollback"):
        with Session(app.engine) as session:
            app.outbox.add(session, REQUEST | {"key": f"sync-{ending}"})
            getattr(session, ending)()
        async with AsyncSession(engine) as session:
            await app.outbox.add_async(session, REQUEST | {"key": f"async-{ending}"})
            with pytest.raises(TypeError, match="add_async"):
                app.outbox.add(session, REQUEST)
            await getattr(session, ending)()
    await engine.dispose()
    assert app.sql("SELECT workflow_id FROM onceward_outbox ORDER BY id") == [
        ("shop:email:sync-commit",),
        ("shop:email:async-commit",),
    ]


def test_a_row_is_encrypted_as_the_docs_say(database_url):
    app = Application(database_url, KEYS)
    app.add(request := REQUEST | {"supersedes": "receipt"})
    (row,) = app.sql("SELECT * FROM onceward_outbox")
    assert "example.com" not in str(row)
    sealed = base64.b64decode(row.request)
    opened = AESGCM(base64.b64decode(KEYS["k2"])).decrypt(sealed[:12], sealed[12:], None)
    assert (row.key_id, json.loads(opened)) == ("k2", request)


def test_keys_are_found_as_the_client_finds_them(database_url, monkeypatch, tmp_path):
    monkeypatch.delenv("ONCEWARD_KEYS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:7233")  # only names the shared key's file
    app = Application(database_url)
    with pytest.raises(BadSetup, match="ONCEWARD_KEYS"):
        app.add(REQUEST)
    with closing(dev_keys.SharedKeys(7233)) as shared:
        shared.share({"dev": new_key()})
        app.add(REQUEST)
        monkeypatch.setenv("ONCEWARD_KEYS", f"k1={new_key()}")
        app.add(REQUEST)
        app.add(REQUEST, keys={})
    rows = app.sql("SELECT key_id, request FROM onceward_outbox ORDER BY id")
    assert [row.key_id for row in rows] == ["dev", "k1", None]
    assert json.loads(rows[-1].request) == REQUEST


def test_a_bad_request_raises_and_leaves_the_transaction_usable(database_url):
    app, outbox = Application(database_url), Outbox(sa.MetaData(), keys=KEYS, source="till")
    file = Attachment.of("a.bin", bytes(13 * 1024 * 1024))
    with app.engine.begin() as connection:
        for content, field in (
            ({"subject": ""}, "content.subject"),
            ({"text": "x" * 2_000_000}, "content"),
            ({"text": "x" * 2_000_000, "attachments": [file]}, "content"),
            ({"attachments": [file, file]}, "content.attachments"),
        ):
            with pytest.raises(InvalidRequest) as refusal:
                outbox.add(connection, REQUEST | {"content": REQUEST["content"] | content})
            assert refusal.value.field == field
        assert outbox.add(connection, REQUEST | {"source": None}) == "till:email:order/1"
    assert app.count() == 1


@pytest.mark.databases
def test_the_documented_sql_makes_the_same_table(database_url):
    engine = sa.create_engine(read_url(database_url), poolclass=sa.NullPool)
    create, insert = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/outbox.md").read_text(), re.S)
    if engine.dialect.name == "sqlite":
        for theirs, ours in re.findall(r"^  \w+ +(.*), +-- SQLite: (.*)", create, re.M):
            create = create.replace(theirs, ours)
    with engine.begin() as connection:
        for statement in (create + insert).split(";")[:-1]:
            connection.execute(sa.text(statement.replace(":", r"\:")))
        table = Outbox(sa.MetaData()).table
        (row,) = connection.execute(table.select())
    found = sa.inspect(engine)
    assert [one["name"] for one in found.get_columns(table.name)] == table.c.keys()
    assert {one["name"] for one in found.get_indexes(table.name)} == {i.name for i in table.indexes}
    assert (row.priority, row.created_at.year >= datetime.now(UTC).year - 1) == ("normal", True)
