"""A worker that is not forked imports the connector anew. This folder is on its path, so that it finds our SDK."""
