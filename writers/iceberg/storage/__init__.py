"""Where a table's files lie: on this machine, or in S3."""
