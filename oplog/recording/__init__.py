"""Records what a source answers to a connector, and replays the connector on those answers with no source."""
