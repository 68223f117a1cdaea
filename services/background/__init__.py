"""A replica's background tasks: sweeps, timers, leases and snapshots."""
