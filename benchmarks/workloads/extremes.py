"""Tables that are large in one direction. Configuration: {"kind": KIND, "size": NUMBER}.

documents  `size` values of 1 MB, with a checkpoint every 50; with "version", other values under the same keys
truncate   truncates the table of documents
tables     `size` declared tables, each with a page of 100 rows and a checkpoint
columns    `size` checkpoints, each after one row that has its key and a new column
widening   the same, but each row has all the earlier columns too
sparse     `size` rows that each give 30 of 1,500 columns, with a checkpoint every 1,000
"""

import random

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op

SPARSE_COLUMNS, SPARSE_GIVEN = 1500, 30


def document(number, version):
    return f"{version}:{number:07} " * 100_000


def documents(size, version):
    for number in range(size):
        op.upsert("users", {"id": number, "body": document(number, version)})
        if number % 50 == 49:
            op.checkpoint({"id": number})


def truncate(size, version):
    op.truncate("users")


def tables(size, version):
    for table in range(size):
        for i in range(100):
            op.upsert(f"users_{table}", {"id": i, "name": f"user {i}", "amount": i * 0.25, "active": i % 3 == 0})
        op.checkpoint({"table": table})


def columns(size, version):
    for number in range(size):
        op.upsert("users", {"id": number, f"field_{number}": number})
        op.checkpoint({"id": number})


def widening(size, version):
    for number in range(size):
        op.upsert("users", {"id": number} | {f"field_{column}": number for column in range(number + 1)})
        op.checkpoint({"id": number})


def sparse(size, version):
    chance = random.Random(1)
    patterns = [
        [(f"field_{column}", column % 3) for column in chance.sample(range(SPARSE_COLUMNS), SPARSE_GIVEN - 1)]
        for _ in range(997)
    ]
    for i in range(size):
        values = i, f"text {i}", i * 0.25
        op.upsert("users", {"id": i} | {name: values[kind] for name, kind in patterns[i % 997]})
        if i % 1000 == 999:
            op.checkpoint({"id": i})


KINDS = {kind.__name__: kind for kind in (documents, truncate, tables, columns, widening, sparse)}


def schema(configuration):
    names = (
        [f"users_{n}" for n in range(int(configuration["size"]))] if configuration["kind"] == "tables" else ["users"]
    )
    return [{"table": name, "primary_key": ["id"]} for name in names]


def update(configuration, state):
    KINDS[configuration["kind"]](int(configuration["size"]), configuration.get("version", "1"))


connector = Connector(update=update, schema=schema)
