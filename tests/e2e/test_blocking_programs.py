"""Whole programs on the blocking client: under gevent, and with a turn still open as they end."""

import asyncio
import sys
from contextlib import suppress
from urllib.error import URLError
from urllib.request import urlopen

import pytest

from tests.harness.processes import clean_environment, free_port
from tests.harness.waiting import collect, until

pytest_plugins = ["tests.harness.steering"]

CONNECTED = """
import os
from loopsteer.client.adapters.openai import steered
from loopsteer.client.blocking import connect

steer = connect(os.environ["URL"], prefix=os.environ["PREFIX"])
loop = steer.controller("a")

def words():
    with steered(loop, lease=1) as turn:
        hi = [{"role": "user", "content": "Hi"}]
        for chunk in turn.client.chat.completions.create(model="x", messages=hi, stream=True):
            yield (chunk.choices[0].delta.content or "").encode()

def app(environ, start_response):
    start_response("200 OK", [])
    return words()
"""
# Python 3.14 frees this module early as it exits. httpx2 then logs an error for any stream that is
# still open, steered or not, which would hide one of ours.
KEEP_DATETIME = """
import ctypes, _datetime
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_datetime))
"""
PATCHED = "from gevent import monkey; monkey.patch_all()\n"


@pytest.fixture
async def python(site, start, tmp_path):
    await start()
    programs = []

    async def python(source, *arguments):
        (tmp_path / "program.py").write_text(source)
        program = await asyncio.create_subprocess_exec(
            *(sys.executable, *(arguments or ["program.py"])),
            cwd=tmp_path,
            env=clean_environment() | {"URL": site.url, "PREFIX": site.prefix},
            stderr=asyncio.subprocess.PIPE,
        )
        programs.append(program)
        return program

    yield python
    for program in programs:
        if program.returncode is None:
            program.kill()


async def ending(program):
    async with asyncio.timeout(30):
        return (await program.communicate())[1].decode(), program.returncode


async def exits_quietly(program):
    log, code = await ending(program)
    assert (log, code) == ("", 0), log


async def outcomes(steer):
    return [turn.outcome for turn in await collect(steer.turns("a"))]


@pytest.mark.parametrize(
    "program",
    [
        CONNECTED + "left = words(); next(left)",
        CONNECTED + "left = words(); next(left); steer.close()",
        PATCHED + CONNECTED + "left = words(); next(left)",
    ],
    ids=["open", "closed", "gevent"],
)
async def test_a_script_exits_and_ends_the_turn_that_a_generator_holds(python, steer, program):
    await exits_quietly(await python(program + KEEP_DATETIME))
    assert await outcomes(steer) == ["failed"]


GREENLETS = """
import asyncio, gevent
from gevent.event import Event

opened, all_open = [], Event()

def visit():
    stream = words()
    opened.append(next(stream))
    if len(opened) == 8:
        all_open.set()
    all_open.wait()
    return b"".join(stream)

visits = [gevent.spawn(visit) for _ in range(8)]
asyncio.run(asyncio.sleep(0.1))  # an event loop of the program's own, which must not end ours
assert [each.get() for each in visits] == [b"done"] * 8
with loop.turn(lease=1):
    gevent.sleep(2)  # only the heartbeat keeps it for longer than its lease
    assert "abandoned" not in [turn.outcome for turn in steer.turns("a")]
"""


async def test_greenlets_hold_turns_side_by_side(python, steer):
    await exits_quietly(await python(PATCHED + CONNECTED + GREENLETS))
    assert await outcomes(steer) == ["done"] * 9


FORKING = """
import asyncio, os, sys
from loopsteer.client.blocking import background, connect

steer = connect(os.environ["URL"], prefix=os.environ["PREFIX"])
parents_work = background.submit(asyncio.sleep(0.01))
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
with steer.controller("a").turn():
    background.wait_for(asyncio.sleep(0.05))
assert not parents_work.done()
"""


async def test_the_parents_greenlet_does_not_go_on_after_a_fork(python, steer):
    await exits_quietly(await python(PATCHED + FORKING))
    assert await outcomes(steer) == ["done"]


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["plain", "preloaded"])
async def test_gunicorns_gevent_workers_serve_turns(python, steer, options):
    address = f"127.0.0.1:{free_port()}"
    gunicorn = "-m", "gunicorn", "-k", "gevent", "--no-control-socket", "-b", address
    server = await python(CONNECTED, *gunicorn, *options, "program:app")

    def visit():
        with suppress(URLError), urlopen(f"http://{address}", timeout=30) as response:
            return response.read()

    try:
        await until(lambda: server.returncode or asyncio.to_thread(visit))
        assert await asyncio.gather(*(asyncio.to_thread(visit) for _ in range(6))) == [b"done"] * 6
    finally:
        if server.returncode is None:
            server.terminate()
        log, code = await ending(server)
    assert (code, "Traceback" in log) == (0, False), log
    assert await outcomes(steer) == ["done"] * 7
