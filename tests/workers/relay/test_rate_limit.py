from tests.support.outbox import Application
from tests.support.world import World, eventually
from workers.local import servers
from workers.local.throwaway import throwaway_temporal
from workers.relay.relay import run_relay


async def test_a_rate_limit_loses_nothing_and_sets_nothing_aside(database_url, monkeypatch):
    monkeypatch.setitem(servers._TEMPORAL_TUNING, "frontend.namespaceRPS", 25)
    async with throwaway_temporal() as temporal, (world := World(temporal, database_url)).exits:
        await world.prepare()
        app = Application(database_url, world.tables["encryption"]["keys"])
        # As critical, they are not paced, and so run into the limit.
        app.add(*(world.request(priority="critical") for _ in range(120)))
        async with world.stack.context() as context, run_relay(context, app.url):
            await eventually(lambda: app.count("cause IS NULL") == 0)
        assert app.count() == 0

        async def all_are_stored():
            return await world.count("TaskQueue = 'onceward-critical'") == 120

        await eventually(all_are_stored)
