"""How a URL is read and shown. Nothing here connects."""

import sys

import pytest

from oplog.errors import OplogError
from oplog.run.console import Console
from oplog.run.destinations import destination_from
from writers.postgres.address import address_from
from writers.postgres.destination import postgres_from

SECRET = "hunter2"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://",
        "postgres://me@db.example/shop",
        "postgresql://me:p%40ss%2F%25+x@db.example:6543/my%20shop?sslmode=verify-full&options=-c%20work_mem%3D8MB",
        "postgresql://me:p?s#s:x@db.example/shop",
        "postgresql://[::1]:6543/shop",
        "postgresql://one:1,two:2/shop?target_session_attrs=read-write",
        "postgresql://%2Frun%2Fsockets/shop",
        "postgresql:///shop?host=/run/sockets&port=6543&user=me@tenant&ssl=true",
    ],
)
def test_a_url_and_its_label_mean_what_they_mean_to_libpq(url):
    libpq_reads = pytest.importorskip("psycopg.conninfo").conninfo_to_dict
    address = address_from(url, {})
    assert address.settings == libpq_reads(url)
    naming = {name: value for name, value in address.settings.items() if name in ("host", "port", "dbname", "user")}
    assert libpq_reads(address.label) == naming == address_from(address.label, {}).settings


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://me:{SECRET}@db.example/shop",
        f"postgres://me:p@{SECRET}@db.example:5432/shop?schema=tester\r\n",
        f"postgresql://db.example:5432?user=me&dbname=shop&password=a@{SECRET}",
        f" PostgreSQL://me@db.example/shop?password={SECRET}&sslmode=require&sslpassword={SECRET}",
    ],
)
def test_neither_a_password_nor_a_spelling_makes_another_destination(url, tmp_path):
    destination = destination_from(url, tmp_path, Console())
    assert destination.label == "postgresql://me@db.example/shop"
    assert SECRET not in repr(destination) and SECRET in destination.secrets[0]


def test_an_offered_url_has_no_password_and_connects_as_safely():
    address = address_from(f"postgresql://me:{SECRET}@db.example/shop?schema=raw&sslmode=verify-full&sslpassword=x", {})
    assert address.for_oplog == "postgresql://me@db.example/shop?schema=raw&sslmode=verify-full"
    assert address.for_psql == "postgresql://me@db.example/shop?sslmode=verify-full"


def test_the_schema_and_the_environment_tell_destinations_apart():
    environment = {"PGHOST": "prod.example", "PGPORT": "6543", "PGDATABASE": "other", "PGUSER": "me", "PGPASSWORD": "x"}
    assert address_from("postgresql:///shop?schema=raw", environment).label == (
        "postgresql://me@prod.example:6543/shop?schema=raw"
    )
    assert address_from("postgresql://", environment | {"PGSERVICE": "dev"}).label == "postgresql:///?service=dev"


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://me:a/{SECRET}@db.example/shop",
        f"postgresql://me:12/{SECRET}@db.example/shop",
        f"postgresql://me:{SECRET}/shop",
        f"postgresql://db.example/shop?password=a&{SECRET}",
        f"postgresql://me:{SECRET}%00@db.example/shop",
        f"postgresql:/me:{SECRET}@db.example/shop",
        f"postgresql+psycopg://me:{SECRET}@db.example/shop.json",
        f"host=db.example password={SECRET}",
        f"postgresql://me:{SECRET}@db.example/shop?schema=",
        f"postgresql://me:{SECRET}@db.example/shop?schema={'s' * 64}",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url, tmp_path):
    with pytest.raises(OplogError, match="URL") as raised:
        destination_from(url, tmp_path, Console())
    assert SECRET not in str(raised.value)


def test_without_psycopg_the_message_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "writers.postgres.writer", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(OplogError, match=r"extra `postgres`.*pip install"):
        postgres_from("postgresql://db.example/shop", {}).open("a", tmp_path)
