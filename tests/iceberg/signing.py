"""AWS Signature Version 4, for the requests that the tests' own helpers send to the test server."""

import hashlib
import hmac
import time
from urllib.parse import parse_qsl, quote, urlsplit


def signed_headers(method, url, key, secret, *, service="s3", body=b"", body_hash=None):
    parts, stamp = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    body_hash = body_hash or hashlib.sha256(body).hexdigest()
    headers = {"host": parts.netloc, "x-amz-content-sha256": body_hash, "x-amz-date": stamp}
    query = sorted(f"{quote(name, '')}={quote(value, '')}" for name, value in parse_qsl(parts.query, True))
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, parts.path, "&".join(query), lines, ";".join(headers), body_hash])
    scope = [stamp[:8], "us-east-1", service, "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{secret}".encode()
    for part in (*scope, text):
        signature = hmac.digest(signature, part.encode(), "sha256")
    fields = f"Credential={key}/{'/'.join(scope)}, SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}
