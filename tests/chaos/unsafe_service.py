"""The service with the safeguard in its first argument taken out, so that the checker must fail."""

import sys

from loopsteer.cli.app import main
from loopsteer.services.commands import turns
from loopsteer.services.jetstream import leader
from loopsteer.services.jetstream.stream import Stream

safeguard = sys.argv.pop(1)
if safeguard == "quorum":
    leader.quorum_fault = lambda info: None
elif safeguard == "diversion":
    turns.diverted = lambda handle, *_: handle
else:
    safe_append = Stream.append
    Stream.append = lambda stream, subject, data, *_: safe_append(stream, subject, data)
main()
