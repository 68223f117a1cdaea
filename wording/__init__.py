"""Turns replies into sentences, warnings and rows, with no I/O.

The command line, CSV, the console and notices only lay these out, so they all say the same.
"""
