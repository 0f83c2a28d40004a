"""The log: frames in segments, the one appender, and readers."""
