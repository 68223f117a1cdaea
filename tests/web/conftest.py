import os
import re
import shutil
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.async_api import async_playwright, expect

from loopsteer.transport.endpoint import Endpoint
from loopsteer.web.server import listen, serving
from tests.harness.processes import Nats, Process
from tests.harness.web import Web

PASSWORD = "s3cret"
USERS = f"""authorization {{ users: [
  {{ user: ana, password: {PASSWORD} }}
  {{ user: bob, password: {PASSWORD} }}
  {{ user: "ana@example.com", password: {PASSWORD} }}
  {{ user: auditor, password: {PASSWORD}, permissions: {{ publish: ["*.query.>"] }} }}
] }}"""
_CHROMIUM = """--headless --no-sandbox --remote-debugging-port=0 --no-first-run --hide-scrollbars
--disable-gpu --disable-quic --disable-background-networking --disable-component-update
--disable-extensions --disable-sync --disable-dev-shm-usage --disable-back-forward-cache
--disable-background-timer-throttling --disable-renderer-backgrounding --no-startup-window
--disable-smooth-scrolling
--disable-features=RenderDocument,Translate,OptimizationHints,MediaRouter,\
WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI"""
_VIOLATIONS = """async (only) => (await axe.run({resultTypes: ["violations"], ...only})).violations
  .flatMap(rule => rule.nodes.map(node => `${rule.id}: ${node.html} ${node.failureSummary}`))"""


@pytest.fixture(scope="session")
def nats_with_users(tmp_path_factory):
    server = Nats(tmp_path_factory.mktemp("nats"), USERS).start()
    yield server.url.replace("//", f"//ana:{PASSWORD}@")
    server.kill()


@pytest.fixture
async def site(new_site, nats_with_users):
    return await new_site(nats_with_users)


web_as_a_process = pytest.mark.parametrize("web", ["process"], indirect=True)


@pytest.fixture
async def web(request, site, spawn, tmp_path):
    """It is given a login in its URL, and as a process in its environment, and must use neither."""
    if hasattr(request, "param"):
        login = {"NATS_USER": "ana", "NATS_PASSWORD": PASSWORD}
        yield spawn(Web(tmp_path, site.url, "--prefix", site.prefix, env=login))
    else:
        async with serving(listen("127.0.0.1", 0), Endpoint(server=site.url), site.prefix) as url:
            yield SimpleNamespace(url=url)


def http_client(url, user="ana"):
    return httpx2.AsyncClient(base_url=url, auth=(user, PASSWORD), timeout=30, trust_env=False)


@pytest.fixture
async def http(web):
    async with http_client(web.url) as client:
        yield client


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of one browser for all of a worker's tests."""
    program, folder = shutil.which("chromium"), tmp_path_factory.mktemp("chromium")
    assert program, "the console's tests need `chromium` on PATH"
    command = [program, *_CHROMIUM.split(), f"--user-data-dir={folder}"]
    browser = Process(command, folder / "log", "/devtools/browser/").start()
    yield re.search(r"ws://\S+", browser.output)[0]
    browser.stop()


@pytest.fixture
async def new_page(chromium):
    """A test fails if a script throws, or if a page breaks its content security policy."""
    faults = []
    expect.set_options(timeout=60_000)
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.connect_over_cdp(chromium, is_local=True)

        async def new_page(url, user=None, **options):
            where = {"timezone_id": "Asia/Tokyo", "locale": "en-GB"}
            page = await browser.new_page(base_url=url, **where, **options)
            stack.push_async_callback(page.context.close)
            page.set_default_timeout(60_000)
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


async def accessible(page):
    """The page fits, and axe finds no fault on a dark phone, nor in a desk's light colours."""
    await page.evaluate(AXE_SCRIPT)
    for width, scheme, only in (
        (390, "dark", {}),
        (1280, "light", {"runOnly": ["color-contrast"]}),
    ):
        await page.set_viewport_size({"width": width, "height": 720})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        assert await page.evaluate(_VIOLATIONS, only) == [], f"{page.url} in the {scheme}"
