"""A connector over HTTP. It signs in, reads pages up to the present, and waits when it is told to slow down.

`oplog debug --replay basic` runs it on the recording beside it, with no source and no credentials.
"""

import time
from datetime import datetime, timezone
from decimal import Decimal

import requests
from fivetran_connector_sdk import Connector
from fivetran_connector_sdk import Operations as op


def schema(configuration: dict) -> list[dict]:
    columns = {"total": {"type": "DECIMAL", "precision": 12, "scale": 2}}
    return [{"table": "invoices", "primary_key": ["id"], "columns": columns}]


def signed_in(configuration: dict) -> requests.Session:
    session = requests.Session()
    response = session.post(f"{configuration['url']}/token", json={"api_key": configuration["api_key"]}, timeout=30)
    response.raise_for_status()
    session.headers["Authorization"] = f"Bearer {response.json()['access_token']}"
    return session


def fetch(session: requests.Session, url: str, query: dict) -> dict:
    while (response := session.get(url, params=query, timeout=30)).status_code == 429:
        time.sleep(int(response.headers["Retry-After"]))
    response.raise_for_status()
    return response.json()


def row_of(invoice: dict) -> dict:
    return {
        "id": invoice["id"],
        "customer": invoice["customer"]["name"],
        "total": str(Decimal(invoice["cents"]) / 100),
        "is_paid": invoice["status"] == "paid",
        "fetched_at": datetime.now(timezone.utc),
    }


def update(configuration: dict, state: dict) -> None:
    session = signed_in(configuration)
    until, after = datetime.now(timezone.utc).isoformat(), state.get("after", 0)
    while True:
        page = fetch(session, f"{configuration['url']}/invoices", {"after": after, "until": until})
        for invoice in page["invoices"]:
            op.upsert("invoices", row_of(invoice))
            after = invoice["id"]
        op.checkpoint({"after": after})
        if not page["has_more"]:
            return


connector = Connector(update=update, schema=schema)

if __name__ == "__main__":
    connector.debug()
