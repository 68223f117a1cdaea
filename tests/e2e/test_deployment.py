"""The shipped cluster: what each role can do, and what none can."""

import json
import shutil
import subprocess
from contextlib import closing, contextmanager, suppress

import nats
import nats.errors
import pytest

from loopsteer.cli.commands.running import SAMPLE
from loopsteer.client import ChangeModel, Unavailable
from loopsteer.events.subjects import Subjects
from loopsteer.services.jetstream import setup
from loopsteer.transport.link import Link
from tests.harness.cluster import COMPOSE, Cluster
from tests.harness.processes import ROOT, clean_environment, start_together
from tests.harness.receivers import Inbox, Notify
from tests.harness.waiting import collect, refused, until

ROLES = ["operator", "agent", "auditor"]


@contextmanager
def deployed(folder):
    with Cluster(folder) as cluster:
        cluster.add_mirror()
        assert cluster.run("operator", "apply", SAMPLE).returncode == 0
        assert (
            cluster.run("agent", "start", "billing-7", "--definition", "assistant").returncode == 0
        )
        yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def new_cluster(tmp_path):
    with deployed(tmp_path) as cluster:
        yield cluster


@pytest.fixture
async def raw(cluster):
    """Plain nats-py connections, each with the list of what NATS denied it."""
    connections = []

    async def raw(user):
        denied = []

        async def note(error):
            denied.append(str(error))

        login = {
            "user": user,
            "password": cluster.passwords[user],
            "inbox_prefix": f"_INBOX.{user}",
        }
        connections.append(await nats.connect(cluster.url.split(","), error_cb=note, **login))
        return connections[-1], denied

    yield raw
    for connection in connections:
        await connection.close()


async def stored(raw):
    """What the journal, the turns and the mirror hold, once the mirror has caught up."""
    journal, mirror = (await raw("service"))[0].jsm(), (await raw("mirror"))[0].jsm()

    async def state():
        infos = [
            await jsm.stream_info(name)
            for jsm, name in (
                (journal, "LOOPSTEER"),
                (mirror, "LOOPSTEER_MIRROR"),
                (journal, "LOOPSTEER_TURNS"),
            )
        ]
        states = [
            (i.state.messages, i.state.bytes, i.state.last_seq, i.config.as_dict()) for i in infos
        ]
        return states[0][0] == states[1][0] and states

    return await until(state, 60)


async def test_an_agent_runs_its_own_turns_and_steers_nothing(cluster):
    async with cluster.connect("agent") as steer:
        loop = await steer.start("billing-7", definition="assistant")
        async with loop.turn() as turn:
            assert not turn.stale
        attempts = [
            loop.set_mode("review"),
            loop.change(ChangeModel("fast")),
            loop.redefine(),
            loop.stop(),
            loop.interrupt(),
        ]
        attempts += [
            steer.start("other", definition="assistant"),
            steer.override("o", all=True, model="fast"),
        ]
        attempts += [steer.start("billing-7", definition="assistant", restart=True)]
        for attempt in attempts:
            with refused("forbidden"):
                await attempt
        assert (
            await steer.start("billing-7", definition="assistant", mode="review")
        ).mode == "work"


async def test_an_auditor_reads_and_nobody_acts_under_anothers_name(cluster):
    assert cluster.run("auditor", "verify").returncode == 0
    for role, actor in (
        ("auditor", "auditor"),
        ("auditor", "operator"),
        ("agent", "operator"),
        ("operator", "agent"),
        ("operator", "operator.x"),
    ):
        done = cluster.run(role, "stop", "billing-7", "--actor", actor)
        assert (done.returncode, "[forbidden]" in done.stderr) == (1, True)


@pytest.mark.parametrize("role", ROLES)
async def test_no_role_reads_anothers_replies_or_commands(raw, role):
    connection, denied = await raw(role)
    subjects = [
        ">",
        "_INBOX.>",
        "loopsteer.cmd.>",
        "_R_.>",
        *(f"_INBOX.{other}.>" for other in ROLES if other != role),
    ]
    for subject in subjects:
        await connection.subscribe(subject)
    await until(lambda: len(denied) == len(subjects))


@pytest.mark.parametrize("role", ROLES)
async def test_no_role_can_touch_a_record_or_fool_a_live_handle(cluster, raw, role):
    connection, _ = await raw(role)
    auditor, _ = await raw("auditor")
    consumer = {
        "stream_name": "LOOPSTEER_MIRROR",
        "config": {"durable_name": "auditor", "ack_policy": "explicit"},
    }
    api = "$JS.mirror.API.CONSUMER.{}.LOOPSTEER_MIRROR.auditor"
    before = await stored(raw)
    await auditor.request(api.format("CREATE"), json.dumps(consumer).encode(), 20)

    async def first_ack():
        # The cluster learns of the mirror's new consumer a moment after the reply.
        with suppress(nats.errors.NoRespondersError):
            return (await auditor.request(api.format("MSG.NEXT"), b"", 20, old_style=True)).reply

    ack = await until(first_ack)

    async with cluster.connect("auditor") as steer:
        live = await steer.handle("billing-7")
        handle, last = live.current, (await collect(steer.journal()))[-1]
        forged = json.loads((await collect(steer.journal()))[1].stored) | {
            "version": handle.version + 1
        }
        forged["prev"] = live._feed.digest
        targets = [
            "loopsteer.journal.loop.billing-7",
            "loopsteer.turns.billing-7",
            "loopsteer.events.loop.billing-7",
        ]
        targets += ["loopsteer.cmd.stop.billing-7.root", "loopsteer-mirror.x"]
        targets += [
            f"{prefix}.STREAM.{verb}.{stream}"
            for prefix in ("$JS.API", "$JS.mirror.API", "$JS.journal.API")
            for verb in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")
            for stream in ("LOOPSTEER", "LOOPSTEER_MIRROR", "LOOPSTEER_TURNS")
        ]
        carriers = {
            "loopsteer.query.handle.billing-7": b"{}",
            api.format("INFO"): b"",
            api.format("MSG.NEXT"): b'{"no_wait":true}',
            ack: b"",
        }
        for target in targets:
            for body in (b"", b'{"seq":1}', json.dumps(forged).encode()):
                await connection.publish(
                    target, body, headers={"Nats-Sequence": str(last.position + 1)}
                )
            for subject, body in carriers.items():
                await connection.publish(subject, body, reply=target)
        await connection.request("loopsteer.query.journal", b"{}", 20)
        with suppress(nats.errors.Error):
            await auditor.request(api.format("DELETE"), b"", 20)
        asked_at = live._feed.confirmed_at
        await until(lambda: live._feed.confirmed_at > asked_at + 1)
        assert live.current == handle
    assert await stored(raw) == before


async def test_an_auditor_acknowledges_its_own_consumer_in_either_form_of_subject(raw):
    (auditor, denied), (mirror, _) = await raw("auditor"), await raw("mirror")
    acks = await mirror.subscribe("$JS.ACK.>")
    await mirror.flush()
    for form in (
        "$JS.ACK.LOOPSTEER_MIRROR.{}.1.2.3.4.5",
        "$JS.ACK._.a1.LOOPSTEER_MIRROR.{}.1.2.3.4.5",
    ):

        async def arrives(form=form):
            await auditor.publish(form.format("auditor"))
            with suppress(nats.errors.TimeoutError):
                return (await acks.next_msg(0.2)).subject == form.format("auditor")

        await until(arrives)
        await auditor.publish(form.format("other"))
    await until(lambda: len(denied) == 2)


async def test_a_client_of_many_loops_hears_at_once_although_a_replica_dies(cluster):
    async with cluster.connect("operator") as steer, cluster.connect("auditor") as reader:
        loops = [await steer.start(f"many-{n}", definition="assistant") for n in range(40)]
        live = [await reader.handle(loop.id) for loop in loops]
        await until(lambda: all(handle._feed._shared for handle in live))
        gaps, replica = reader._caller.gaps, cluster.replicas[0]
        replica.kill()
        await loops[7].set_mode("review")
        await until(lambda: live[7].mode == "review")
        assert reader._caller.gaps == gaps  # none of its questions went unanswered
    replica.start()


@pytest.mark.parametrize(
    ("role", "streams"), [("service", "3, all current"), ("operator", "skipped")]
)
async def test_doctor_finds_the_cluster_sound(cluster, role, streams):
    def is_sound():  # which it is not while a node catches up
        print((done := cluster.run(role, "doctor")).stdout)
        return (done.returncode, streams in done.stdout) == (0, True)

    await until(is_sound)


async def test_a_node_that_has_not_joined_is_met_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(setup, "_ELECTION_TIMEOUT", 2)
    cluster, wanted = Cluster(tmp_path), setup.journal_config(Subjects(), 3)
    with closing(cluster):
        start_together([cluster.nodes["nats-1"], cluster.nodes["nats-2"]])
        async with Link.open(cluster.service_endpoint) as link:
            with pytest.raises(Unavailable, match="restart any that runs but has not joined"):
                await setup.open_stream(link, wanted)
        monkeypatch.undo()
        cluster.close()
        cluster.start_nodes(*cluster.nodes)
        async with Link.open(cluster.service_endpoint) as link:
            _, info = await setup.open_stream(link, wanted)
    assert len(info.cluster.replicas) == 2


@pytest.mark.javascript
def test_the_official_javascript_client_steers_and_reads_a_durable_consumer(new_cluster, tmp_path):
    folder = shutil.copytree(
        ROOT / "examples/javascript", tmp_path / "js", ignore=shutil.ignore_patterns("node_modules")
    )
    subprocess.run(
        ["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=folder, check=True
    )
    passwords = {
        f"{user.upper()}_PASSWORD": new_cluster.passwords[user] for user in ("operator", "auditor")
    }
    env = clean_environment(NATS_URL=new_cluster.url, **passwords)
    first, second = (
        subprocess.run(
            ["node", "steer.js", "billing-7", effort],
            cwd=folder,
            env=env,
            check=True,
            capture_output=True,
            text=True,
        ).stdout
        for effort in ("high", "low")
    )
    assert "1 loopsteer.definition.defined.v1" in first
    assert "3 loopsteer.loop.inference_changed.v1 billing-7 v2 by operator" in first
    assert second.splitlines() == [
        "billing-7 is at version 3",
        "4 loopsteer.loop.inference_changed.v1 billing-7 v3 by operator",
    ]


async def test_the_notifier_sends_notices_and_leaves_the_auditors_consumer_alone(
    cluster, raw, spawn, tmp_path
):
    async with Inbox() as inbox, cluster.connect("operator") as steer:
        env = cluster.login("notifier") | {
            "LOOPSTEER_NOTIFY_TO": inbox.url,
            "LOOPSTEER_WEBHOOK_SECRET": cluster.webhook_secret,
        }
        spawn(Notify(tmp_path, *COMPOSE["services"]["notify"]["command"][1:], env=env))
        await steer.override("drill", labels={"env": "none"}, model="fast")
        await steer.revert("drill")
        await until(lambda: len(inbox.events(cluster.webhook_secret)) == 2)
    for role in ("service", "operator"):
        assert "receiver notify-" in cluster.run(role, "doctor").stdout
    assert (
        "--js-domain mirror"
        in cluster.run("notifier", "notify", "--to", "json://127.0.0.1:1").stderr
    )

    notifier, denied = await raw("notifier")
    subjects = [
        "loopsteer.cmd.stop.billing-7.notifier",
        "$JS.mirror.API.CONSUMER.CREATE.LOOPSTEER_MIRROR.auditor",
        "$JS.mirror.API.CONSUMER.MSG.NEXT.LOOPSTEER_MIRROR.auditor",
        "$JS.ACK.LOOPSTEER_MIRROR.auditor.1.2.3.4.5",
        "$JS.ACK._.a1.LOOPSTEER_MIRROR.auditor.1.2.3.4.5",
    ]
    for subject in subjects:
        await notifier.publish(subject)
    await until(lambda: len(denied) == len(subjects))


def test_make_secrets_adds_only_what_is_missing(tmp_path):
    (env := tmp_path / ".env").write_text("AGENT_PASSWORD=old")
    subprocess.run([ROOT / "deploy/make-secrets", env], check=True)
    lines = env.read_text().splitlines()
    assert [line for line in lines if "AGENT" in line] == ["AGENT_PASSWORD=old"]
    assert any(line.startswith("NOTIFIER_PASSWORD=p") for line in lines)


def test_compose_publishes_only_on_loopback_and_has_no_default_password():
    for service in COMPOSE["services"].values():
        assert all(
            port.startswith("${PUBLISH_ON:-127.0.0.1}:") for port in service.get("ports", ())
        )
        assert all(
            ":?" in value for name, value in service["environment"].items() if "PASSWORD" in name
        )
