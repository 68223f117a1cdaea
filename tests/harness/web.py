"""The web server as a process."""

import json
from itertools import count

from tests.harness.processes import LOOPSTEER, ROOT, Process


class Web(Process):
    _numbers = count()

    def __init__(self, folder, nats_url, *options, port=0, env=None):
        command = [*LOOPSTEER, "web", "--json", "--server", nats_url, "--port", port, *options]
        super().__init__(command, folder / f"web-{next(self._numbers)}.log", '"url"', env, ROOT)

    @property
    def url(self):
        return json.JSONDecoder().raw_decode(self.output)[0]["url"]
