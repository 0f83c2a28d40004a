"""Reads one version of a table, and drafts the next."""
