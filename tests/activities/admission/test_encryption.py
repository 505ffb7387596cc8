import pytest

from activities.settings.file import validate
from activities.settings.loaded import LoadedSettings
from onceward import InvalidRequest
from tests.support.operating import cli
from tests.support.runs import start_plainly
from tests.support.world import id_of


async def test_a_plain_start_shows_in_status_until_the_settings_refuse_it(world):
    await world.start()
    large = {"content": {"subject": "Large", "text": "x" * 20_000}}
    await world.client.send(world.request(source="careful", **large))
    await start_plainly(world, plain := world.request(source="php-shop"))
    await world.reaches(plain, "accepted")
    status = (await cli(world, "status", "--json")).json
    assert list(status["plain_starts"]) == ["php-shop"]
    assert any("php-shop stored unencrypted" in problem for problem in status["problems"])

    world.tables["encryption"]["require"] = True
    world.exits.push_async_callback(world.context.config.close)
    world.context.config = LoadedSettings(validate(world.tables))
    for refused in (world.request(), world.request(**large)):
        await start_plainly(world, refused)
        with pytest.raises(InvalidRequest, match="must be encrypted"):
            await world.client.outcome(id_of(refused))
        assert world.received(refused) == 0
        assert (await world.client.send(refused)).state == "accepted"
