"""A replica's background tasks: sweeps, timers, leases, failovers and snapshots."""
