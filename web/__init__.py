"""The HTTP API and the console: a client of the service, with no rules and no store."""
