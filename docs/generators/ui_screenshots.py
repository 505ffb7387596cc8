"""Brings a notification into each state on a throwaway stack, and photographs its page.

It rewrites the images that the docs use. Given a folder, it also leaves every page there.
"""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from playwright.async_api import expect

from activities.holds import hold_ids, pauses
from onceward import Client, InvalidRequest
from onceward.codec import new_key
from tests.support.browser import browser_page, read_details, world_with_ui
from tests.support.runs import start_plainly
from tests.support.world import eventually, id_of, in_seconds

IMAGES = Path(__file__).parents[1] / "images"
WINDOW = {"width": 1400, "height": 1500}
IN_THE_DOCS = ("approval", "review", "history")


class Scenes:
    def __init__(self, world, page, folder):
        self.world, self.page, self.folder = world, page, folder

    async def start(self, *faults, times=1, **fields):
        request = self.world.request(**{"customer": "c42"} | fields)
        for fault in faults:
            self.world.sandbox.act_out(fault, to=request["to"], times=times)
        await self.world.submit(request)
        return request

    async def open(self, request):
        await self.page.goto(f"{self.world.ui_url}/workflows/{quote(id_of(request), safe='')}")

    async def details(self, name, request, state=None):
        if state:
            await self.world.reaches(request, state)
        await self.open(request)
        panel = await read_details(self.page, "What happens if I do nothing?")
        await asyncio.sleep(0.5)  # the panel grows to fit its text
        top = await self.page.get_by_role("heading", level=1).first.bounding_box()
        end, y = await panel.bounding_box(), top["y"] - 12
        clip = {"x": 220, "y": y, "width": 1180, "height": end["y"] + end["height"] - y}
        await self.page.screenshot(path=self.folder / f"{name}.png", clip=clip)
        return request

    async def history(self, name, request):
        await self.open(request)
        await self.page.get_by_role("tab", name="Event History").click()
        await self.page.get_by_role("button", name="Compact").click()
        await expect(self.page.get_by_text("Check the request").first).to_be_visible()
        await self.page.set_viewport_size(WINDOW | {"width": 1700})  # for the longest label
        await self.page.get_by_role("table").last.screenshot(path=self.folder / f"{name}.png")
        await self.page.set_viewport_size(WINDOW)

    async def waiting_for_a_person(self):
        world = self.world
        approval = await self.start(
            require_approval=True,
            purpose="refund",
            summary="Refund of EUR 1,250.00 for order 8841",
            content={"template": "refund"},
            send_at=in_seconds(3600),
        )
        await self.details("approval", approval, "parked")
        await world.handle(approval).signal("aprove")
        await self.details("misspelt", approval)
        await world.client.decide(id_of(approval), "approve", by="ana", reason="order checked")
        await self.details("scheduled", approval, "scheduled")
        await world.handle(approval).cancel()
        await self.details("cancelled", approval, "cancelled")

        world.sandbox.act_out("lookup-forbidden", provider="mail")
        review = await self.details("review", await self.start("drop", times=2), "review")
        await world.client.decide(id_of(review), "approve", by="ana", reason="not in the log")
        await eventually(lambda: len(world.calls(review)) == 2)
        await world.reaches(review, "review")
        await world.client.decide(id_of(review), "approve", by="bo")
        await self.details("approved-twice", review)
        await world.client.decide(id_of(review), "abandon", by="bo")
        await self.details("unresolved", review, "unresolved")
        await self.details("unknown", await self.start("drop", provider="texts"), "unknown")

    async def ended(self):
        world, mail = self.world, self.world.sandbox.imitations["mail"]
        for state, faults in (("delivered", []), ("undelivered", ["bounce"])):
            request = await self.start(*faults)
            await self.details("accepted", request, "accepted")
            await world.post("mail", mail.receipt(world.sandbox.received_by(request["to"])[0], ""))
            await self.details(state, request, state)
        sms = {
            name: world.request("texts")[name] for name in ("channel", "sender", "to", "content")
        }
        rejected = await self.start("refuse", fallback=sms)
        await world.handle(rejected).result()
        await self.details("rejected", rejected)
        await self.details("expired", await self.start(expires_at=in_seconds(-1)), "expired")
        await world.handle(sent := await self.start(track_for=0)).result()
        await (await start_plainly(world, sent)).result()
        await self.details("duplicate", sent)
        with suppress(InvalidRequest):
            await world.client.send(refused := world.request(sender="nobody", customer="c42"))
        await self.details("refused", refused)

    async def held(self):
        world, temporal = self.world, self.world.client.temporal
        await pauses.pause(
            temporal, hold := hold_ids.pause("batch", "jan"), by="ana", reason="wrong rates"
        )
        await eventually(lambda: hold in world.context.paused)
        late = await self.details("paused", await self.start("unavailable", batch="jan"), "held")
        await pauses.resume(temporal, hold, by="ana")
        await world.reaches(late, "accepted")
        await self.history("history", late)
        await self.details("late", late)
        await Client(temporal, keys={"k9": new_key()}).submit(unread := world.request())
        await self.details("unread", unread, "held")
        await self.details(
            "bad-key", await self.start("bad-key", times=None, provider="texts"), "held"
        )
        hanging = await self.start("hang", send_at=in_seconds(1))
        await eventually(lambda: world.calls(hanging))
        await self.details("pending", hanging)
        world.sandbox.act_out("unavailable", provider="mail")
        first, *_ = [await self.start() for _ in range(6)]
        await world.reaches(first, "held")
        await self.details("outage", await self.start(), "held")


async def photograph_all(folder):
    async with world_with_ui() as world, browser_page() as page:
        await page.set_viewport_size(WINDOW)
        await world.prepare(settle="0s")
        world.tables["providers"]["texts"]["settle"] = "1h"
        (template := world.stack.folder / "templates" / "refund").mkdir(parents=True)
        (template / "subject.txt").write_text("Your refund")
        (template / "email.txt").write_text("It is on its way.")
        world.tables["templates"] = {"folder": str(template.parent)}
        await world.start(gateway=True)
        scenes = Scenes(world, page, folder)
        await scenes.waiting_for_a_person()
        await scenes.ended()
        await scenes.held()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        asyncio.run(photograph_all(folder))
        for name in IN_THE_DOCS:
            shutil.copy(folder / f"{name}.png", IMAGES)
