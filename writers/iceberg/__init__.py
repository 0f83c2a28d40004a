"""The Iceberg destination: format 2, merge-on-read, in a local or a REST catalog."""
