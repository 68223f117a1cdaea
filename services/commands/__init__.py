"""Carries each command out, by asking the domain and handing its event to `writing`."""
