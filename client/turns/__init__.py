"""A turn on the agent's side: its block, its limits, and getting it recorded."""
