"""Behind a proxy, everyone has one address, and a browser names the public URL as its origin."""

import re

import pytest

from loopsteer.events.errors import Unavailable
from loopsteer.web import throttle
from tests.harness.processes import free_port
from tests.harness.web import Web
from tests.web.conftest import PASSWORD, http_client


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("HTTPS://Steer.Example.com:443/\r", "https://steer.example.com"),
        (" http://steer.example.com:80", "http://steer.example.com"),
        ("https://bücher.example:8443", "https://xn--bcher-kva.example:8443"),
    ],
)
async def test_a_form_is_taken_however_the_public_url_was_typed(
    site, spawn, tmp_path, typed, origin
):
    web = Web(tmp_path, site.url, "--public-url", typed, port=(port := free_port()))
    assert spawn(web).url == origin
    async with http_client(f"http://127.0.0.1:{port}") as http:
        http.headers["Host"] = origin.partition("//")[2]
        page = await http.get("/login")
        cookie, *flags = page.headers["set-cookie"].split("; ")
        assert ("Secure" in flags) == origin.startswith("https")
        token = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
        form = {"user": "ana", "password": PASSWORD, "csrf": token}
        for sender, status in ((origin, 303), ("https://steer.example.com:444", 403)):
            headers = {"Origin": sender, "Cookie": cookie}
            assert (await http.post("/login", data=form, headers=headers)).status_code == status


async def test_scripts_with_old_passwords_pause_only_themselves(steer, http):
    scripts = [("ana", "old"), ("ana", "older"), *((f"gone{n}", "old") for n in range(10))]
    for script in scripts:
        answers = [(await http.get("/v1/loops", auth=script)).status_code for _ in range(6)]
        assert answers == [401] * 5 + [429]
    for user in ("ana", "bob"):
        assert (await http.get("/v1/loops", auth=(user, PASSWORD))).status_code == 200


async def test_guesses_at_many_users_pause_the_address(steer, http):
    answers = [(await http.get("/v1/loops", auth=(f"u{n}", "x"))).status_code for n in range(51)]
    assert answers == [401] * 50 + [429]
    assert (await http.get("/v1/loops")).status_code == 429


def test_many_old_passwords_of_one_user_lock_it_out_only_at_first(monkeypatch):
    clock, cache = [0], throttle.TTLCache
    monkeypatch.setattr(throttle, "TTLCache", lambda *size: cache(*size, lambda: clock[0]))
    gate, locked_at = throttle.Throttle(), []

    def passes(password):
        try:
            gate.check("proxy", "ana", password)
        except Unavailable:
            return False
        return True

    for clock[0] in range(0, 3600, 5):
        for password in filter(passes, "abcdefg"):
            gate.failed("proxy", "ana", password)
        locked_at += [] if passes(PASSWORD) else clock
    assert max(locked_at) < throttle.PAUSE
