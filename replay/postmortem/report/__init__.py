"""One HTML page that tells a log's story. It loads nothing and runs nothing, and all users' text is escaped."""
