import json

import pytest

from oplog.masking import Mask


@pytest.mark.parametrize(
    ("configuration", "text", "masked"),
    [
        ({"pin": "123"}, "bad pin 123", "bad pin <pin>"),
        ({"x": "hunter2"}, "as hunter2", "as <x>"),
        ({"rows": "100", "on": "true", "table": "orders"}, "100 orders: true", "100 orders: true"),
        ({"dsn": "postgres://me:s3c@db/x"}, "password s3c failed", "password <dsn> failed"),
        ({"account": json.dumps({"private_key": "line one\nline two"})}, "at line two", "at <account>"),
        ({"token": "a b&c"}, "?t=a+b%26c or a%20b%26c", "?t=<token> or <token>"),
        ({"a": "abcdefgh", "b": "abcdefgh-ijkl"}, "abcdefgh-ijkl", "<b>"),
    ],
)
def test_what_could_be_a_secret_is_replaced_by_its_name(configuration, text, masked):
    assert Mask(configuration)(text) == masked
