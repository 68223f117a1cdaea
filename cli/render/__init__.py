"""Puts replies into words, tables and CSV."""
