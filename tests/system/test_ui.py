"""An operator's way through the real Temporal UI, in headless Chromium."""

import json
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from tests.support.browser import browser_page, needs_chromium, read_details, world_with_ui
from tests.support.operating import QUICK_REVIEW, in_review
from tests.support.world import id_of

pytestmark = needs_chromium

HOSTILE = "`` ![x](/x.png) ` [pay](/pay) <img src=x> <script>1</script> **b** www.x.example"


@pytest.fixture
async def ui_world():
    async with world_with_ui() as world:
        yield world


@pytest.fixture
async def page():
    async with browser_page() as page:
        yield page


async def send_signal(page, name, payload, screenshot):
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_role("menuitem", name="Send a Signal").click()
    dialog = page.get_by_role("dialog", name="Send a Signal")
    await dialog.get_by_role("button", name="Select a signal").click()
    choice = dialog.get_by_role("listbox").get_by_text(name, exact=True)
    await expect(choice).to_be_visible()
    await page.screenshot(path=screenshot, animations="disabled")
    await choice.click()
    editor = dialog.locator(".cm-content")
    await editor.fill(json.dumps(payload))
    await editor.blur()  # it then indents the JSON, which moves the button from under a click
    await expect(editor.locator(".cm-line")).to_have_count(len(payload) + 2)
    await dialog.get_by_role("button", name="Submit").click()
    await expect(dialog).to_be_hidden()


async def test_an_operator_finds_a_review_reads_it_and_approves_it(ui_world, page, tmp_path):
    """Run with --basetemp to keep the screenshots."""
    world = await ui_world.start(**QUICK_REVIEW)
    await world.client.send(settled := world.request())
    request = await in_review(world)
    await world.has(1, "review")

    query = quote("OncewardState = 'review'")
    await page.goto(f"{world.ui_url}/workflows?query={query}")
    row = page.get_by_role("link", name=id_of(request))
    await expect(row).to_be_visible()
    await expect(page.get_by_role("link", name=id_of(settled))).to_have_count(0)
    await row.click()
    panel = await read_details(
        page,
        "Must I act? Yes.",
        "review (attempt 1 has no event, and the lookup failed",
        "It may still be sent again by itself",
        "approve sends it again, so they may get it twice",
    )
    await expect(panel).not_to_contain_text(request["to"])
    await page.screenshot(path=tmp_path / "details.png")

    assert world.received(request) == 0
    decision = {"by": "ana", "reason": "not in the log", "attempt": 1}
    await send_signal(page, "approve", decision, tmp_path / "signal.png")
    record = await world.reaches(request, "accepted")
    assert record.attempts[-1].permit.by == "ana"
    await page.reload()
    await read_details(page, "State: accepted", "approve by ana (not in the log)")
    await page.get_by_role("tab", name="Event History").click()
    await page.get_by_role("button", name="Compact").click()
    for summary in ("Attempt 2 was accepted", "permit: operator", "Check the request"):
        await expect(page.get_by_text(summary).first).to_be_visible()
    await page.screenshot(path=tmp_path / "history.png")
    assert (len(world.calls(request)), world.received(request)) == (2, 1)

    hostile = await in_review(world, purpose=HOSTILE, summary=HOSTILE)
    await world.client.decide(id_of(hostile), "abandon", by=HOSTILE, reason=f"\n\n# {HOSTILE}\\")
    await page.goto(f"{world.ui_url}/workflows/{quote(id_of(hostile), safe='')}")
    panel = await read_details(page, "State: unresolved")
    assert (await panel.inner_text()).count(HOSTILE.replace("`", "'")) == 5
    await expect(panel.locator(":not(p, strong, code), code *")).to_have_count(0)
    summary = page.locator("iframe").first.content_frame.locator("main")
    await expect(summary).to_have_text("A normal email: " + HOSTILE.replace("`", "'"))
    await expect(summary.locator(":not(p, code), code *")).to_have_count(0)
    await panel.screenshot(path=tmp_path / "hostile.png")
