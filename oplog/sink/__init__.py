"""From a connector's call to a frame in the log: checks, the buffer, Arrow and uploads."""
