"""NATS's auth callout, which turns an identity token into a NATS login."""
