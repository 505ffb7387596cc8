import asyncio
from datetime import UTC, datetime

import pytest

from activities.database.opt_outs import Change, OptOut, OptOuts
from activities.providers.contract import Suppression
from onceward import Channel
from tests.support.ways_in import draft, prepare_ways_in


async def entries(caller, address):
    found = (await caller.post("/opt-outs/check", json={"address": address})).json()["entries"]
    return [(one["reason"], one["topic"], one["can_lift"]) for one in found]


async def report(world, address, reason):
    """As a provider's webhook does."""
    entry = OptOut(
        channel=Channel.EMAIL, address=address, reason=reason, at=datetime.now(UTC), origin="mail"
    )
    changes = [Change(entry, f"{reason}/{address}")]
    await world.database.part(OptOuts).apply(await world.context.data_key(), changes)


async def test_an_unsubscribe_blocks_its_topic_until_its_source_lifts_it(api):
    async def state_of(purpose):
        request = draft(api, to="zoe@example.com", purpose=purpose)
        return (await api.shop.post("/notifications?wait=60", json=request)).json()["state"]

    asked = {"address": "Zoë <ZOE@example.com>", "topic": "marketing"}
    await api.shop.post("/opt-outs", json=asked)
    assert [await state_of("news"), await state_of("receipt")] == ["rejected", "accepted"]
    for _ in range(2):
        assert (await api.shop.post("/opt-outs/lift", json=asked)).json() == {"entries": []}
    assert await state_of("news") == "accepted"
    assert len(api.sandbox.received_by("zoe@example.com")) == 2


@pytest.mark.databases
async def test_a_source_lifts_only_what_it_alone_has_reported(world):
    await prepare_ways_in(world)
    await world.start(gateway=True)

    def call(caller, action, address):
        return caller.post(f"/opt-outs{action}", json={"address": address})

    await asyncio.gather(*(call(world.shop, "", "own@example.com") for _ in range(3)))
    assert (await call(world.crm, "/lift", "own@example.com")).status_code == 403
    assert await entries(world.crm, "own@example.com") == [("unsubscribe", None, False)]
    assert await entries(world.shop, "own@example.com") == [("unsubscribe", None, True)]
    assert (await call(world.shop, "/lift", "own@example.com")).json() == {"entries": []}
    await call(world.crm, "", "own@example.com")
    assert await entries(world.crm, "own@example.com") == [("unsubscribe", None, True)]

    await report(world, "before@example.com", Suppression.UNSUBSCRIBE)
    for name in ("before", "after", "both"):
        await call(world.shop, "", f"{name}@example.com")
    await report(world, "after@example.com", Suppression.UNSUBSCRIBE)
    await call(world.crm, "", "both@example.com")
    for name in ("before", "after", "both"):
        assert (await call(world.shop, "/lift", f"{name}@example.com")).status_code == 403
        assert await entries(world.shop, f"{name}@example.com") == [("unsubscribe", None, False)]

    others = sorted(set(Suppression) - {Suppression.UNSUBSCRIBE})
    for reason in others:
        await report(world, "gone@example.com", reason)
    await call(world.shop, "", "gone@example.com")
    await call(world.shop, "/lift", "gone@example.com")
    assert await entries(world.shop, "gone@example.com") == [(one, None, False) for one in others]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"address": "zoe@"}, "address"),
        ({"address": "token"}, "channel"),
        ({"address": "zoe@example.com", "topic": "misspelt"}, "topic"),
        ({"address": "zoe@example.com", "reason": "bounce"}, "reason"),
    ],
)
async def test_a_wrong_field_is_named(api, body, field):
    refused = await api.shop.post("/opt-outs", json=body)
    assert (refused.status_code, refused.json()["field"]) == (422, field)
