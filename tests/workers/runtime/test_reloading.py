import asyncio

import pytest
import tomli_w
from prometheus_client import REGISTRY

from activities.providers.http import HttpAdapter
from activities.settings.loaded import LoadedSettings
from onceward.codec import key_id_of, new_key
from tests.support.world import eventually
from workers.runtime import reloading
from workers.runtime.reloading import following_settings


@pytest.fixture
def adapters(monkeypatch):
    """The ids of the adapters that are open."""
    still_open, build, close = set(), HttpAdapter.__init__, HttpAdapter.close

    def counted_build(self, *arguments):
        still_open.add(id(self))
        build(self, *arguments)

    async def counted_close(self):
        still_open.remove(id(self))
        await close(self)

    monkeypatch.setattr(HttpAdapter, "__init__", counted_build)
    monkeypatch.setattr(HttpAdapter, "close", counted_close)
    return still_open


@pytest.fixture
async def save(adapters, world, tmp_path, monkeypatch):
    """Starts a worker that follows a settings file. Gives a function that writes the file."""
    monkeypatch.setattr(reloading, "_EVERY_SECONDS", 0.05)
    await world.prepare({"mail": "resend"}, timeout=0.5)
    world.tables["encryption"]["keys"]["k2"] = new_key()
    world.tables["providers"]["mail"]["webhook_key"] = ["whsec_AAAA", "whsec_BBBB"]
    file = tmp_path / "onceward.toml"

    def save():
        (draft := tmp_path / "draft").write_text(tomli_w.dumps(world.tables))
        draft.replace(file)

    save()
    await world.start()
    await world.exits.enter_async_context(following_settings(file, world.context))
    return save


async def test_a_change_of_order_alone_is_taken_up(world, save):
    context, encryption = world.context, world.tables["encryption"]
    encryption["keys"] = dict(reversed(encryption["keys"].items()))
    save()
    await eventually(lambda: key_id_of(context.config.codec.keyed_hashes(b"")[0]) == "k2", 5)

    world.tables["providers"]["mail"]["webhook_key"].reverse()
    save()

    def first_secret():
        return context.config.adapters["mail"].settings.webhook_key[0].get_secret_value()

    await eventually(lambda: first_secret() == "whsec_BBBB", 5)
    settled = context.config
    await asyncio.sleep(0.3)
    assert context.config is settled


async def test_replaced_adapters_are_closed_once_nothing_uses_them(world, save, adapters):
    await world.client.send(world.request())
    (old,) = adapters
    held_by_a_lookup = world.context.config
    world.tables["providers"]["mail"]["concurrency"] = 7
    save()
    await eventually(lambda: len(adapters) == 2, 5)
    await asyncio.sleep(0.8)
    assert old in adapters
    del held_by_a_lookup
    await eventually(lambda: old not in adapters, 10)
    assert (await world.client.send(world.request())).state == "accepted"


async def test_a_refused_or_crashed_reload_leaks_nothing_and_the_next_works(
    world, save, adapters, monkeypatch
):
    checks, check = [], LoadedSettings.require_encryption_choice

    def crash_once(config):
        checks.append(True)
        if len(checks) == 1:
            raise RuntimeError
        check(config)

    monkeypatch.setattr(LoadedSettings, "require_encryption_choice", crash_once)
    in_force, keys = set(adapters), world.tables["encryption"].pop("keys")
    save()
    await eventually(lambda: len(checks) > 3, 5)
    assert adapters == in_force
    assert REGISTRY.get_sample_value("onceward_settings_refused") == 1

    world.tables["encryption"]["keys"] = keys
    world.tables["providers"]["mail"]["concurrency"] = 7
    save()
    await eventually(lambda: world.context.config.settings.providers["mail"].concurrency == 7, 5)
