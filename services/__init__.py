"""The service: it takes commands and queries from NATS, and keeps the journal in JetStream."""
