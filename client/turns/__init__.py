"""A turn on the agent's side: starting and ending it, its limits, and its reports."""
