"""An Arrow file's table into a keyed DuckDB table, directly or through the API. Usage: FOLDER FILE duckdb|oplog"""

import sys

import pyarrow as pa

folder, file, way = sys.argv[1:]
table = pa.ipc.open_file(pa.memory_map(file)).read_all()

if way == "duckdb":
    import duckdb

    with duckdb.connect(f"{folder}/warehouse.db") as db:
        db.execute("""
            create schema tester;
            create table tester.users (
                id bigint primary key, name varchar, email varchar, amount double, active boolean, qty integer,
                updated_at timestamptz, meta varchar
            )
        """)
        db.from_arrow(table).insert_into("tester.users")
else:
    from oplog import api

    class WholeTable:
        def schema(self, configuration: dict[str, str]) -> list:
            return api.declare([{"table": "users", "primary_key": ["id"], "columns": {"id": "LONG", "name": "STRING"}}])

        def update(self, configuration: dict[str, str], state: dict, sink: api.Sink) -> None:
            sink.upsert_many("users", table)

    sys.exit(api.sync(WholeTable(), project=folder, to=f"{folder}/warehouse.db").exit_status)
