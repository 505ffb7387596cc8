import pytest

from tests.support.ways_in import shared_world


@pytest.fixture(scope="module")
async def api(shared_temporal):
    async with shared_world(shared_temporal) as world:
        world.tables["senders"]["bank-texts"]["sources"] = ["crm"]
        yield await world.start(gateway=True)
