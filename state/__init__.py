"""A project's `files/` folder: durable writes, the lock, and state files."""
