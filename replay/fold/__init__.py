"""Reduces checkpoints to a change set: at most one change for each key."""
