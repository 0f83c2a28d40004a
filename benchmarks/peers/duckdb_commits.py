"""`chatty` written by hand for DuckDB: each row and the cursor in a transaction of their own. Usage: ROWS"""

import json
import sys

import duckdb

from benchmarks import workloads

row_at = workloads.imported("users").row
with duckdb.connect("warehouse.db") as db:
    db.execute("""
        create schema tester;
        create table tester.users (
            id bigint primary key, name varchar, email varchar, amount double, active boolean, qty integer,
            updated_at timestamptz, meta json
        );
        create table cursor as select 0 as last
    """)
    for number in range(int(sys.argv[1])):
        row = row_at(number)
        db.begin()
        db.execute(
            "insert or replace into tester.users values (?, ?, ?, ?, ?, ?, ?, ?)",
            list((row | {"meta": json.dumps(row["meta"])}).values()),
        )
        db.execute("update cursor set last = ?", [number])
        db.commit()
