"""The rules, the fold, the loader, recovery and the post-mortem queries."""
