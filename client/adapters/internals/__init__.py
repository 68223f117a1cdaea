"""Everything that the adapters wrap in a library, or take from its private parts: one file each.

These files import no framework, and change nothing until the first block calls their `install`.
pyproject.toml caps each library's version, and test_internals.py fails when a part moves.
"""
