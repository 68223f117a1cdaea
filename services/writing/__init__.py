"""Turns a decision into a record, and appends it exactly once."""
