"""What `dev`, `doctor` and `restore` do to NATS directly."""
