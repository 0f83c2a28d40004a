"""A project's `files/` folder: durable writes, the lock, and state files. And scratch folders outside it."""
