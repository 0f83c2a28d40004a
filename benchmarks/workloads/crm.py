"""A connector like the published ones: wide JSON records with gaps, text keys, no declared types, five tables, and a
checkpoint for each page.

Configuration: {"rows": "100000"}, and optionally "page_rows" and "widening", a factor on every table's width.
"""

import json
import random
import uuid

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op

WIDTHS = {"contacts": 120, "companies": 60, "deals": 40, "notes": 12, "owners": 8}
WORDS = ["alpha", "Zürich", "north", "café", "東京", "ledger", "pending", "São Paulo", "closed won", "renewal"]
ALWAYS_GIVEN = 8
DISTINCT_ROWS = 1000


def value(column, chance):
    kind = column % 8
    if kind == 0:
        return chance.randrange(10**6)
    if kind == 1:
        day = f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"
        return f"{day}T03:04:{chance.randint(10, 59)}.{chance.randint(100, 999)}Z"
    if kind == 2:
        return round(chance.uniform(0, 1e4), 2)
    if kind == 3:
        return chance.random() < 0.5
    if kind == 4 and column < 16:
        return {"source": chance.choice(WORDS), "tags": chance.sample(WORDS, 2)}
    return " ".join(chance.sample(WORDS, 3))


def record(width, chance):
    """Beyond the first eight fields, half are left out and a fifth are null."""
    given = [column for column in range(width) if column < ALWAYS_GIVEN or chance.random() < 0.5]
    return {
        f"fieldName{column}": value(column, chance) if column < ALWAYS_GIVEN or chance.random() < 0.6 else None
        for column in given
    }


def pages(rows, page_rows=100, widening=1.0):
    """Each is parsed from JSON, as a response would be. A few bodies take turns, and every record has its own key."""
    chance = random.Random(1)
    bodies = {
        table: [
            json.dumps([record(round(width * widening), chance) for _ in range(page_rows)])
            for _ in range(max(DISTINCT_ROWS // page_rows, 1))
        ]
        for table, width in WIDTHS.items()
    }
    for table, own in bodies.items():
        for page in range(rows // page_rows // len(WIDTHS)):
            records = json.loads(own[page % len(own)])
            for one in records:
                one["id"] = str(uuid.UUID(int=chance.getrandbits(128)))
            yield table, page, records


def schema(configuration):
    return [{"table": table, "primary_key": ["id"]} for table in WIDTHS]


def update(configuration, state):
    sizes = int(configuration["rows"]), int(configuration.get("page_rows", 100))
    for table, page, records in pages(*sizes, float(configuration.get("widening", 1))):
        for one in records:
            op.upsert(table, one)
        op.checkpoint({"table": table, "page": page})


connector = Connector(update=update, schema=schema)
