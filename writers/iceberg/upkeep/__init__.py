"""What keeps a table fit to read: mending, full compaction, the expiry of snapshots, and the removal of leftovers."""
