"""The service with its compare-and-swap taken out, to show that the checker can fail."""

from loopsteer.cli.app import main
from loopsteer.services.stream import Stream

safe_append = Stream.append
Stream.append = lambda stream, subject, data, expect=None: safe_append(stream, subject, data)
main()
