"""Inserts a warehouse's `users` into a new DuckDB file from Arrow, and prints the seconds. Usage: WAREHOUSE COPY

It is the least that DuckDB can do for those rows: one statement, in any order, and with no key.
"""

import sys
import time

import duckdb

warehouse, copy = sys.argv[1:]
with duckdb.connect(warehouse, read_only=True) as db:
    rows = db.sql("from tester.users").to_arrow_table(8192)

started = time.perf_counter()
with duckdb.connect(copy) as db:
    db.register("given", rows)
    db.execute("set preserve_insertion_order = false; create schema tester; create table tester.users as from given")
print(time.perf_counter() - started)
