"""Does its imports once, and then forks for each Python program that `forked.py` asks for."""

import atexit
import gc
import json
import multiprocessing
import os
import random
import runpy
import selectors
import socket
import sys
import threading
import zoneinfo
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

PRELOADED = {
    "cli": (
        "loopsteer.client.gateway.server",
        "loopsteer.services.notices.notifier",
        "loopsteer.services.replica",
        "loopsteer.web.server",
        "rich.table",
    ),
    "agents": (
        "anthropic.resources",
        "openai.resources",
        "tests.harness.frameworks",
        "tests.harness.sdks",
    ),
}


def preload(kind):
    from loopsteer.domain.prices import load_list_prices

    for name in PRELOADED[kind]:
        import_module(name)
    if kind == "cli":
        commands = import_module("loopsteer.cli.commands")
        for module in iter_modules(commands.__path__, f"{commands.__name__}."):
            import_module(module.name)
    load_list_prices()
    gc.freeze()


def become(order, streams):
    """Turns this fork into what `python` with those arguments would be."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False, errors="backslashreplace")
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    zoneinfo.reset_tzpath()
    if ticks := sys.modules.get("loopsteer.services.state.ticks"):
        ticks._PHASE = random.uniform(0, ticks.TICK)  # which each replica draws as it is imported
    gc.enable()
    try:
        run(*order["arguments"])
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()


def run(first, *rest):
    if first == "-m":
        sys.argv, sys.path[0] = [*rest], str(Path.cwd())
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv, sys.path[0] = [first, *rest[1:]], ""
        exec(rest[0], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
        runpy.run_path(first, run_name="__main__")


def start(asker):
    _, streams, _, _ = socket.recv_fds(asker, 1, 3)
    with asker.makefile() as lines:
        order = json.loads(lines.readline())
    child = multiprocessing.get_context("fork").Process(target=become, args=(order, streams))
    child.start()
    for stream in streams:
        os.close(stream)
    return child


def tell(asker, number):
    with suppress(OSError):
        asker.sendall(b"%8d" % number)


def serve(kind, listener):
    """Tells each asker its fork's pid, and then its exit code. A fork dies with its asker."""
    watched = selectors.PollSelector()
    for each in listener, sys.stdin:
        watched.register(each, selectors.EVENT_READ)
    while (ready := watched.select()[0][0]).fileobj is not sys.stdin:
        if ready.fileobj is listener:
            if not gc.get_freeze_count():
                preload(kind)
            child = start(asker := listener.accept()[0])
            tell(asker, child.pid)
            for each in asker, child.sentinel:
                watched.register(each, selectors.EVENT_READ, (asker, child))
            continue
        asker, child = ready.data
        if ready.fileobj is asker:
            child.kill()
        child.join()
        tell(asker, child.exitcode)
        for each in asker, child.sentinel:
            watched.unregister(each)
        with asker, suppress(OSError):
            asker.shutdown(socket.SHUT_RDWR)  # later forks hold it too, so closing would not end it
        child.close()
    for child in multiprocessing.active_children():
        child.kill()


if __name__ == "__main__":
    gc.disable()
    kind = sys.argv[1].removeprefix("other-")
    if "eager" in sys.argv:
        preload(kind)
    serve(kind, socket.socket(fileno=int(sys.argv[2])))
