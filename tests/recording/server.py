"""A source on loopback, whose answers a test writes as functions."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls += 1
        if (answer := self.server.routes[url.path](self)) is not None:
            self.send(answer)

    do_POST = do_HEAD = do_GET

    def send(self, body, status=200, length=None, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.begin(status, Content_Length=length or len(body), **headers)
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection = length is not None

    def send_chunks(self, chunks, is_whole=True):
        self.begin(200, Transfer_Encoding="chunked")
        for chunk in (*chunks, b"") if is_whole else chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection = not is_whole

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {"/pages": pages}
        self.calls = self.connections = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def stop(self):
        self.shutdown()
        self.server_close()


def pages(call):
    """Three pages of four rows."""
    page = int(call.query.get("page", 1))
    rows = [{"id": id, "name": f"row {id}", "amount": id * 1.5} for id in range(page * 4 - 3, page * 4 + 1)]
    return {"rows": rows if page <= 3 else [], "has_more": page < 3}
