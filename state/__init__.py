"""A project's `files/` folder, with its lock and its state files, and scratch folders outside it."""
