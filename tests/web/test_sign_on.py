"""Single sign-on with a real OpenID provider, on the shipped cluster and accounts."""

import asyncio
import json
import re
import stat
from contextlib import AsyncExitStack
from types import SimpleNamespace

import httpx2
import pytest
from playwright.async_api import expect

from loopsteer.client import ChangeError, connect
from loopsteer.events.commands import Stop
from loopsteer.events.replies import Reply
from loopsteer.events.subjects import identity_for
from loopsteer.events.team import AUTH
from loopsteer.transport.endpoint import Endpoint
from loopsteer.transport.link import Link
from loopsteer.transport.openid import OpenIdClient
from tests.harness.processes import LOOPSTEER, Process, free_port, loopsteer, start_together
from tests.harness.sign_on import Auth, Provider, SsoCluster, install_provider, sign_on
from tests.harness.teams import named
from tests.harness.waiting import collect, refused, until
from tests.harness.web import Web

pytestmark = pytest.mark.javascript

SUPPORT = {
    "members": ["ana@example.com", "group:support-oncall"],
    "definitions": ["support-*"],
    "approval": "env=prod",
}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    folder, web_port, health = tmp_path_factory.mktemp("company"), free_port(), free_port()
    redirects = [f"http://127.0.0.1:{web_port}/login/callback", "http://127.0.0.1:8802/callback"]
    # Its tokens are always about to expire, so each use of a login renews it.
    provider = Provider(folder, redirects, {"al": ["support-oncall"]}, lifetime=25)
    ci = Provider(folder, redirects)
    cluster = SsoCluster(folder, "robot@example.com")
    install_provider(folder)
    auth = Auth(cluster, provider.url, "--workload", f"{ci.url}=repo:acme/*", "--http-port", health)
    web = Web(folder, cluster.url, "--issuer", provider.url, port=web_port)
    try:
        with cluster:
            start_together([provider, ci])
            start_together([auth, web])
            asyncio.run(declare_teams(cluster))
            yield SimpleNamespace(
                cluster=cluster, provider=provider, ci=ci, auth=auth, web=web, health=health
            )
    finally:
        for process in provider, ci, auth, web:
            process.kill()


async def declare_teams(cluster):
    async with cluster.connect("operator") as steer:
        await steer.define(named("support-chat"))
        for env in "prod", "dev":
            await steer.start(env, definition="support-chat", labels={"env": env})
        admins = {"members": ["operator"], "admin": True}
        await steer.set_teams({"support": SUPPORT, "platform": admins})


async def ask(company, token, path="/v1/whoami", body=None):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(base_url=company.web.url, trust_env=False, timeout=30) as http:
        return await http.request("POST" if body else "GET", path, json=body, headers=headers)


async def test_one_browser_proposes_and_another_approves(company, new_page):
    pages = {name: await new_page(company.web.url) for name in ("ana", "al")}
    for name, page in pages.items():
        await page.get_by_role("link", name="Continue with single sign-on").click()
        await sign_on(page, name)
        await expect(page.get_by_text(f"{name}@example.com")).to_be_visible()
    ana, al = pages.values()

    await ana.goto("/loops/prod")
    await ana.get_by_role("link", name="Change", exact=True).click()
    form = ana.get_by_role("form", name="Change")
    await form.get_by_label("Mode", exact=False).first.select_option("review")
    await form.get_by_label("Reason").fill("refunds leak")
    await form.get_by_role("button").click()
    await ana.get_by_role("button", name="Propose").click()
    await expect(ana.get_by_text("Nothing has changed yet. It waits")).to_be_visible()
    await expect(ana.get_by_role("button", name="Approve")).to_have_count(0)

    await al.get_by_role("link", name="Proposals").click()
    await al.get_by_role("link", name=re.compile("^p-")).click()
    await al.get_by_role("button", name="Approve").click()
    await expect(al.get_by_text("It is applied")).to_be_visible()
    await al.get_by_role("link", name="Audit").click()
    names = "mode changed by ana@example.com for support, approved by al@example.com"
    await expect(al.get_by_text(names)).to_be_visible()

    await al.goto("/login/callback?code=theirs&state=theirs")
    await expect(al.get_by_role("alert")).to_contain_text("began no sign-on")


async def test_the_command_line_logs_in_and_out(company, new_page, spawn, tmp_path):
    env = {"XDG_CONFIG_HOME": str(tmp_path), "NATS_URL": company.cluster.url, "BROWSER": "true"}
    for name, how in ("ana", "--browser"), ("al", f"--issuer={company.provider.url}"):
        variables = env | ({"LOOPSTEER_ISSUER": company.provider.url} if name == "ana" else {})
        login = spawn(Process([*LOOPSTEER, "login", how], tmp_path / "log", "\n", variables))
        page = await new_page(company.web.url)
        await page.goto(re.search(r"open (\S+)", login.output)[1])
        if how != "--browser":
            await page.get_by_role("button", name="Confirm").click()
        await sign_on(page, name)
        assert await asyncio.to_thread(login.process.wait, 60) == 0, login.output
        assert f"{name}@example.com" in login.output

    [file] = tmp_path.glob("loopsteer/*.json")
    first = json.loads(file.read_text())
    who = json.loads(loopsteer("whoami", "--json", env=env).stdout)
    assert (who["actor"], who["teams"]) == ("al@example.com", ["support"])
    assert json.loads(file.read_text())["refresh_token"] != first["refresh_token"]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    copy = json.loads(file.read_text())
    assert loopsteer("logout", env=env).returncode == 0
    assert "loopsteer login" in loopsteer("whoami", env=env).stderr
    with pytest.raises(ChangeError, match="invalid_grant"):
        OpenIdClient(copy["issuer"], copy["client_id"]).renewed(copy["refresh_token"])

    file.write_text(json.dumps(copy | {"issuer": company.web.url}))  # where no provider answers
    done = loopsteer("logout", env=env)
    assert (done.returncode, file.exists()) == (0, False)
    assert "has not revoked it" in done.stderr


async def test_tokens_that_must_be_refused(company):
    token, other = company.provider.token, company.ci.token
    assert (await ask(company, token("di@example.com"))).json()["actor"] == "di@example.com"
    bad = {
        "expired": token("di", lasts=-1),
        "unsigned": token("di", algorithm="none"),
        "for another audience": token("di", aud="wiki"),
        "from another issuer": token("di", iss="http://127.0.0.1:1"),
        "signed by another key": other("di", iss=company.provider.url),
        "a workload of another company": other("repo:evil/app"),
        "a person, from a workload's issuer": other("repo:acme/app", email="ana@example.com"),
        "for a static login": token("robot", email="robot@example.com"),
        "no JWT": "s3cret",
    }
    assert {why: (await ask(company, it)).status_code for why, it in bad.items()} == dict.fromkeys(
        bad, 401
    )
    with refused("forbidden"):
        async with connect(company.cluster.url, token=bad["unsigned"]):
            pass
    assert not [it for it in bad.values() if it in company.auth.output]


async def test_a_token_gives_one_identity_and_its_own_groups(company, tmp_path):
    token, url = company.provider.token, company.cluster.url
    for claims in {"email": "operator"}, {"email": "ana@example.com", "email_verified": False}:
        who = (await ask(company, token("operator", **claims))).json()
        assert (who["actor"].endswith("@sso"), who["teams"]) == (True, [])
    (file := tmp_path / "token").write_text(
        company.ci.token("repo:acme/a", groups=["support-oncall"])
    )
    async with connect(url, token_file=file) as job:
        assert (await job.whoami()).groups == ()

    change = "/v1/loops/dev/set_mode", {"mode": "review"}
    member = token("eve@example.com", groups=["support-oncall"])
    assert (await ask(company, member, *change)).status_code == 200
    eve = token("eve@example.com")
    assert (await ask(company, eve, *change)).status_code == 403
    async with connect(url, token=eve, actor="ana@example.com") as posing:
        with refused("forbidden"):
            await posing.command("dev", Stop(), Reply)
    for login in Endpoint(server=url, token=eve), company.cluster.endpoint("operator"):
        async with Link.open(login) as link:
            subject = f"loopsteer.cmd.sign_on.{identity_for('eve@example.com')}.{AUTH}"
            with refused("forbidden"):
                await link.request(subject, b"{}", 10)


async def test_access_ends_with_the_token_unless_there_is_a_new_one(company):
    def brief():
        return company.provider.token("di@example.com", lasts=3)

    url = company.cluster.url
    async with connect(url, token=brief) as renewing, AsyncExitStack() as stack:
        before = renewing._caller.link.losses
        # Many, since closing races nats-py's attempts to reconnect.
        ending = [await stack.enter_async_context(connect(url, token=brief())) for _ in range(30)]
        await until(lambda: all(steer._caller.link.closed.is_set() for steer in ending))
        await until(lambda: renewing._caller.link.losses > before and renewing.authenticated)


async def test_static_logins_go_on_while_the_provider_and_the_callout_are_down(company):
    async with httpx2.AsyncClient(base_url=f"http://127.0.0.1:{company.health}") as http:
        assert [(await http.get(it)).status_code for it in ("/healthz", "/readyz")] == [200, 200]
    company.provider.kill()
    assert company.auth.stop() == 0
    async with company.cluster.connect("operator") as steer:
        assert len(await collect(steer.loops())) == 2
    with refused("forbidden"):
        async with connect(company.cluster.urls["nats-1"], token=company.provider.token("di")):
            pass
