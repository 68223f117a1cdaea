"""A replica's log and metrics."""
