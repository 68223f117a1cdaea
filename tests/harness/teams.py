"""A company of three teams, with a definition for each and one that nobody owns."""

from msgspec.structs import replace

from tests.harness.samples import WITH_FALLBACKS

TEAMS = {
    "support": {"members": ["ana", "al"], "agents": ["bot"], "definitions": ["support-*"]},
    "billing": {"members": ["cy"], "definitions": ["billing"]},
    "platform": {"members": ["bo"], "admin": True},
}
GUARDED = TEAMS | {"support": TEAMS["support"] | {"approval": "env=prod"}}
PROD, DEV = {"env": "prod"}, {"env": "dev"}


def named(name, **changes):
    return replace(WITH_FALLBACKS, name=name, **changes)


async def company(site, teams=TEAMS):
    """Returns the admin's client. Each definition has a loop for `prod` and one for `dev`."""
    bo = await site.client(actor="bo")
    for definition in "support-chat", "billing", "legacy":
        await bo.define(named(definition))
        for env in "prod", "dev":
            await bo.start(f"{definition}-{env}", definition=definition, labels={"env": env})
    await bo.set_teams(teams)
    return bo


async def modes(steer):
    return {handle.id: handle.mode async for handle in steer.loops() if handle.mode != "work"}
