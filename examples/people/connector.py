"""A small connector to practise on. docs/daily-loop.md edits it, takes its runs back, and compares them."""

from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Logging as log
from fivetran_connector_sdk import Operations as op

PAGES = [
    [{"id": 1, "name": "Ada", "email": "ada@example.com"}, {"id": 2, "name": "Ben", "email": "BEN@Example.com"}],
    [{"id": 3, "name": "Cy", "email": None}, {"id": 4, "name": "Dee", "email": "Dee@example.com"}],
    [{"id": 5, "name": "Eli", "email": "eli@example.com"}],
]


def schema(configuration: dict) -> list[dict]:
    return [{"table": "people", "primary_key": ["id"]}]


def update(configuration: dict, state: dict) -> None:
    for page in range(state.get("page", 0), len(PAGES)):
        log.info(f"fetching page {page + 1}")
        for person in PAGES[page]:
            if not person["email"]:
                log.warning(f"person {person['id']} has no email")
            op.upsert("people", person)
        op.checkpoint({"page": page + 1})


connector = Connector(update=update, schema=schema)

if __name__ == "__main__":
    connector.debug()
