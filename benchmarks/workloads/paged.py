"""The rows of `users`, a hundred to a page, with a checkpoint for each page. Configuration: {"pages": "1000"}.

With a "url", `requests` fetches each page. Without one, the page's JSON is read from `pages.jsonl`.
"""

import json

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op


def schema(configuration):
    return [{"table": "users", "primary_key": ["id"]}]


def over_http(url, count):
    import requests

    with requests.Session() as session:
        for page in range(count):
            response = session.get(url, params={"page": page}, timeout=30)
            response.raise_for_status()
            yield response.json()


def from_a_file():
    with open("pages.jsonl", "rb") as file:
        yield from map(json.loads, file)


def update(configuration, state):
    pages = over_http(configuration["url"], int(configuration["pages"])) if "url" in configuration else from_a_file()
    for page, rows in enumerate(pages):
        for row in rows:
            op.upsert("users", row)
        op.checkpoint({"page": page})


connector = Connector(update=update, schema=schema)
