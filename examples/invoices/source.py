"""A made-up billing service on this machine, for recording the connector again: python source.py"""

import itertools
import json
import secrets
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

NAMES = ["Ada's Anvils", "Borealis", "Café Corto"]
INVOICES = [
    {"id": id, "customer": {"name": NAMES[id % 3]}, "cents": 1995 * id, "status": "paid" if id % 4 else "open"}
    for id in range(1, 9)
]
TOKEN = secrets.token_urlsafe()
calls = itertools.count(1)


class Billing(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, {"access_token": TOKEN})

    def do_GET(self) -> None:
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {"error": "sign in first"})
        elif next(calls) % 3 == 0:
            self.answer(429, {"error": "slow down"})
        else:
            after = int(parse_qs(urlsplit(self.path).query)["after"][0])
            self.answer(200, {"invoices": INVOICES[after : after + 3], "has_more": after + 3 < len(INVOICES)})

    def answer(self, status: int, body: dict) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if status == 429:
            self.send_header("Retry-After", "5")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8642), Billing).serve_forever()
