import os
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.processes import Nats
from tests.harness.web import Web

PASSWORD = "s3cret"
USERS = f"""authorization {{ users: [
  {{ user: ana, password: {PASSWORD} }}
  {{ user: bob, password: {PASSWORD} }}
  {{ user: "ana@example.com", password: {PASSWORD} }}
  {{ user: auditor, password: {PASSWORD}, permissions: {{ publish: ["*.query.>"] }} }}
] }}"""
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="session")
def nats_with_users(tmp_path_factory):
    server = Nats(tmp_path_factory.mktemp("nats"), USERS).start()
    yield server.url.replace("//", f"//ana:{PASSWORD}@")
    server.kill()


@pytest.fixture
async def site(new_site, nats_with_users):
    return await new_site(nats_with_users)


@pytest.fixture
def web(site, spawn, tmp_path):
    """It is given a login both in its URL and in its environment, and must use neither."""
    login = {"NATS_USER": "ana", "NATS_PASSWORD": PASSWORD}
    return spawn(Web(tmp_path, site.url, "--prefix", site.prefix, env=login))


def http_client(url, user="ana"):
    return httpx2.AsyncClient(base_url=url, auth=(user, PASSWORD), timeout=30, trust_env=False)


@pytest.fixture
async def http(web):
    async with http_client(web.url) as client:
        yield client


@pytest.fixture
async def new_page():
    """A test fails if a script throws, or if a page breaks its content security policy."""
    program, faults = shutil.which("chromium"), []
    assert program, "the console's tests need `chromium` on PATH"
    expect.set_options(timeout=20_000)
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=program, args=_QUIET)
        stack.push_async_callback(browser.close)

        async def new_page(url, user=None):
            page = await browser.new_page(base_url=url, timezone_id="Asia/Tokyo", locale="en-GB")
            page.on("pageerror", faults.append)
            page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
            await page.goto("/")
            if user:
                await log_in(page, user)
                await expect(page.get_by_role("heading", name="Fleet")).to_be_visible()
            return page

        yield new_page
    assert faults == []


async def log_in(page, user, password=PASSWORD):
    await page.get_by_label("User").fill(user)
    await page.get_by_label("Password").fill(password)
    await page.keyboard.press("Enter")


async def looks_right(page, name):
    """No screen is wider than a phone. With SCREENSHOTS=folder, it is saved there too."""
    folder = os.environ.get("SCREENSHOTS")
    for width, scheme in ((390, "dark"), (1280, "light")):
        await page.set_viewport_size({"width": width, "height": 720})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, name
        if folder:
            await page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
