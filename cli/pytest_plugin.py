"""The `loopsteer_server` fixture, for testing your own agents against a real loopsteer.

pytest loads this module in every project that has loopsteer installed, so it imports little.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

_LOOPSTEER = (sys.executable, "-m", "loopsteer.cli")


@dataclass(frozen=True)
class LoopsteerServer:
    url: str

    def run(self, *arguments: str | Path) -> Any:
        """Runs a `loopsteer` command and returns its JSON. If it fails, so does the test."""
        words = [word for word in map(str, arguments) if word != "--json"]
        command = [*_LOOPSTEER, *words, "--json", "--server", self.url]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            pytest.fail(done.stderr or done.stdout, pytrace=False)
        return json.loads(done.stdout)


@pytest.fixture
def loopsteer_server(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[LoopsteerServer]:
    """A loopsteer of this test's own, with an empty journal. `connect()` finds it by NATS_URL."""
    from ..transport.endpoint import VARIABLES

    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)
    command = [
        *_LOOPSTEER,
        "dev",
        "--json",
        "--no-samples",
        "--port=0",
        f"--data={tmp_path / 'loopsteer'}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dev:
        try:
            assert dev.stdout is not None
            said = json.loads(dev.stdout.readline() or "{}")
            if not said.get("ok"):
                pytest.fail(
                    f"loopsteer did not start: {said.get('error', {}).get('message')}",
                    pytrace=False,
                )
            monkeypatch.setenv("NATS_URL", said["url"])
            yield LoopsteerServer(said["url"])
        finally:
            dev.terminate()
