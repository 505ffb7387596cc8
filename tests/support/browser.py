"""Headless Chromium, which reaches only loopback."""

import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.world import PATIENCE_SECONDS, World
from workers.local.servers import HOST, free_port
from workers.local.throwaway import throwaway_temporal

CHROMIUM = shutil.which("chromium")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@asynccontextmanager
async def browser_page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = await browser.new_page(viewport={"width": 1280, "height": 900})
        await page.route(lambda url: urlsplit(url).hostname != HOST, lambda route: route.abort())
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)
        yield page
        await browser.close()


@asynccontextmanager
async def world_with_ui():
    async with throwaway_temporal(ui_port=(port := free_port())) as temporal:
        world = World(temporal)
        world.ui_url = f"http://{HOST}:{port}/namespaces/default"
        async with world.exits:
            yield world


async def read_details(page, *texts):
    """The Current Details of the workflow whose page is open, once they hold these texts."""
    await page.get_by_role("tab", name="User Metadata").click()
    panel = page.locator("iframe").last.content_frame.locator("main")
    for text in texts:
        await expect(panel).to_contain_text(text)
    return panel
