"""What the tables hold, given what a source emitted: names, types and keys. The same for every destination."""
