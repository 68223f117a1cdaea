"""The connection to NATS: where it is, how we retry, and what we mend in nats-py."""
