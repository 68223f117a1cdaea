"""Answers each query from the replica's `state`."""
