"""Follows the journal: live Handles, `watch`, and pages of records."""
