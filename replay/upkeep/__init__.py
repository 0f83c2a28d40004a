"""Looks after a log: repairs it, prunes it and rewinds it."""
