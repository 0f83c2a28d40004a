"""Every kind of destination. A new kind is listed here, so that it can be sent to the loader's process."""

from writers.duckdb.destination import DuckDBFile
from writers.iceberg.destination import LocalIceberg, RestCatalog
from writers.postgres.destination import Postgres

AnyDestination = DuckDBFile | LocalIceberg | RestCatalog | Postgres
