import json

import pytest

from onceward import InvalidRequest
from tests.support.benches import bench_for

IMAGE, PAGE = "https://cdn.shop.example/parcel.png", "https://shop.example/orders/42"


async def test_fcm_gets_the_image_for_each_platform_and_the_link_for_browsers_and_apps():
    async with bench_for("fcm") as bench:
        for link in (PAGE, "shop://orders/42"):
            await bench.adapter.send(bench.message(image_url=IMAGE, link_url=link))
        page, deep = (letter.request for letter in bench.sandbox.received)
    assert page["notification"]["image"] == page["apns"]["fcmOptions"]["image"] == IMAGE
    assert page["apns"]["payload"]["aps"]["mutable-content"] == 1
    assert page["webpush"]["fcmOptions"]["link"] == page["data"]["link_url"] == PAGE
    assert deep["data"]["link_url"] == "shop://orders/42"
    assert "fcmOptions" not in deep["webpush"]


async def test_apns_gets_both_as_keys_for_the_app_and_wakes_its_extension():
    async with bench_for("apns") as bench:
        await bench.adapter.send(bench.message(image_url=IMAGE, link_url=PAGE))
        payload = json.loads(bench.sandbox.received[0].request.body)
    assert (payload["image_url"], payload["link_url"]) == (IMAGE, PAGE)
    assert payload["aps"]["mutable-content"] == 1


@pytest.mark.parametrize("kind", ["fcm", "apns"])
async def test_they_count_against_the_size_and_replace_no_data(kind):
    async with bench_for(kind) as bench:
        bench.adapter.check(bench.message(text="x" * 3500, data={"link_url": "mine"}))
        with pytest.raises(InvalidRequest, match="the limit is 4,096"):
            bench.adapter.check(bench.message(text="x" * 3500, image_url=IMAGE + "x" * 800))
        with pytest.raises(InvalidRequest, match="has the key link_url"):
            bench.adapter.check(bench.message(link_url=PAGE, data={"link_url": "mine"}))
