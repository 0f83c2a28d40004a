"""The files and the metadata that the Iceberg specification defines."""
