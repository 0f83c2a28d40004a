"""The catalogs that hold Iceberg tables: a local one, and REST."""
