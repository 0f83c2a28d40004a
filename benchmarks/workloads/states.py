"""A connector that keeps the ids which it has seen in its state. Configuration: {"states": "200"}, each of 5 MB."""

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op

SEEN = [f"{number:096}" for number in range(50_000)]


def update(configuration, state):
    for page in range(int(configuration["states"])):
        op.upsert("users", {"id": page})
        op.checkpoint({"page": page, "seen": SEEN})


connector = Connector(update=update, schema=lambda configuration: [{"table": "users", "primary_key": ["id"]}])
