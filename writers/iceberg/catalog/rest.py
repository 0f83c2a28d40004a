"""A REST catalog, by the Iceberg REST specification.

pyiceberg's client has no timeout, no commit over several tables and no renewal of vended credentials.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote
from uuid import uuid4

from oplog.disk import Disk
from oplog.errors import Conflict, OplogError, Unavailable, Unloadable
from oplog.model import TableName
from writers.iceberg.catalog.access import Access
from writers.iceberg.catalog.http import Http, Reply
from writers.iceberg.catalog.protocol import NEW_TABLE_PROPERTIES, Forbidden
from writers.iceberg.format.metadata import MAIN, Json, Metadata, TableCommit, set_properties
from writers.iceberg.settings import S3_CREDENTIALS
from writers.iceberg.storage.files import Storage
from writers.sql import identifier, literal

_NO_SUCH_ENDPOINT = (404, 405, 406, 501)
_NEVER_ACCEPTED = (400, 422)
# SeaweedFS answers these with 500, as if they might pass.
_REFUSED_NAME = re.compile(r"invalid (table|namespace) name|(table|namespace) name (must|cannot)", re.IGNORECASE)


class RestClient:
    def __init__(
        self, settings: Mapping[str, str], secrets: Iterable[str], disk: Disk, threads: Executor, *, read_only: bool
    ) -> None:
        self._is_read_only = read_only
        self._disk = disk
        self._settings = settings
        self._threads = threads
        self._http = Http(settings, secrets)
        self._access = Access(settings, self._describe_again)
        self._storages: dict[TableName, Storage] = {}
        self._stagings: dict[TableName, Json] = {}
        self._has_transactions = True

    def namespaces(self) -> list[str]:
        return [levels[0] for levels in self._pages("namespaces", "namespaces") if len(levels) == 1]

    def namespace_properties(self, namespace: str) -> Mapping[str, str] | None:
        reply = self._call("GET", _path(namespace), what=f"namespace {namespace}", expected=[404])
        return reply.json.get("properties") or {} if reply.is_ok else None

    def create_namespace(self, namespace: str, properties: Mapping[str, str]) -> None:
        body = {"namespace": [namespace], "properties": properties}
        self._call("POST", "namespaces", body, what=f"the new namespace {namespace}", expected=[409])

    def set_namespace_properties(self, namespace: str, properties: Mapping[str, str]) -> bool:
        if self._is_read_only:
            return False
        path, body = f"{_path(namespace)}/properties", {"removals": [], "updates": properties}
        expected = [400, 403, *_NO_SUCH_ENDPOINT]
        return self._call("POST", path, body, what=f"namespace {namespace}", expected=expected).is_ok

    def tables(self, namespace: str) -> list[TableName]:
        return [
            TableName(namespace, table["name"]) for table in self._pages(f"{_path(namespace)}/tables", "identifiers")
        ]

    def load(self, table: TableName) -> Metadata | None:
        reply = self._call("GET", _path(*table), what=f"table {table}", expected=[404])
        if reply.is_ok:
            return Metadata(self._described(table, reply))
        if "/" in table.name and not _lacks_an_object(reply):  # It took the name for two parts of a path.
            raise self._refusal(Unloadable, f"table {table}", reply)
        return None

    def stage(self, table: TableName, schema: Json) -> Metadata:
        properties = NEW_TABLE_PROPERTIES | {"format-version": "2"}
        body = {"name": table.name, "schema": schema, "properties": properties, "stage-create": True}
        staged = self._stage(table, body)
        # Readers take a location for a URI, which ends at such a character.
        if re.search("[#?]", staged.location):
            staged = self._stage(table, body | {"location": f"{re.sub('[#?]', '_', staged.location)}-{uuid4().hex}"})
        return staged

    def commit(self, commit: TableCommit) -> Metadata:
        what = f"the commit to table {commit.table}"
        reply = self._call("POST", _path(*commit.table), _request(commit), what=what, expected=[404])
        if not reply.is_ok:
            raise self._refusal(Conflict, what, reply)
        return Metadata(self._field(reply, "metadata"))

    def commit_together(
        self, commits: Sequence[TableCommit], dropped: Mapping[TableName, Metadata]
    ) -> list[Metadata] | None:
        if dropped or not self._has_transactions:
            return None
        # Some catalogs have transactions, but cannot create a table in one.
        creates = any(commit.base.is_staged for commit in commits)
        expected = [*_NO_SUCH_ENDPOINT, *(_NEVER_ACCEPTED if creates else ())]
        body, what = {"table-changes": list(map(_request, commits))}, f"the commit to {len(commits)} tables"
        reply = self._call("POST", "transactions/commit", body, what=what, expected=expected)
        if reply.is_ok:
            return [commit.base.updated(commit.updates) for commit in commits]
        if _lacks_an_object(reply) and not creates:
            raise self._refusal(Conflict, what, reply)
        self._has_transactions = creates
        return None

    def drop(self, table: TableName, metadata: Metadata) -> None:
        """Only the catalog knows whether a branch, or a way to undo the drop, needs the files. Some refuse to purge."""
        path, what = _path(*table), f"dropping table {table}"
        if metadata.may_delete_files:
            purge = {"purgeRequested": "true"}
            if self._call("DELETE", path, what=what, expected=[400, 403, *_NO_SUCH_ENDPOINT], query=purge).is_ok:
                return
        reply = self._call("DELETE", path, what=what, expected=[404], query={"purgeRequested": "false"})
        if not reply.is_ok and self.load(table):
            raise self._refusal(Unavailable, what, reply)

    def storage(self, table: TableName) -> Storage:
        if table not in self._storages:
            self._storages[table] = Storage(self._threads, self._disk, s3=partial(self._access.filesystem, table))
        return self._storages[table]

    def likely_location(self, table: TableName) -> str:
        """The catalog will choose. Many add a UUID to the name, and some have a prefix."""
        return f"s3://bucket/{'prefix/' * 10}{table.schema}/{table.name}-{'0' * 36}"

    def where(self, namespaces: Sequence[str], example: TableName | None) -> str:
        settings = self._settings
        if "client_id" in settings:
            sign_in = "CLIENT_ID '...', CLIENT_SECRET '...'"
        else:
            sign_in = "TOKEN '...'" if "token" in settings else "AUTHORIZATION_TYPE 'none'"
        line = (
            f"The data is in the Iceberg catalog at {settings['uri']}, warehouse {settings['warehouse']}, namespace "
            f"{', '.join(namespaces)}. Open it in DuckDB with: ATTACH {literal(settings['warehouse'])} AS lake "
            f"(TYPE ICEBERG, ENDPOINT {literal(settings['uri'])}, {sign_in});"
        )
        return f"{line} SELECT * FROM lake.{identifier(*example)};" if example else line

    def masked(self, text: str) -> str:
        return self._http.masked(text)

    def close(self) -> None:
        self._http.close()

    @cached_property
    def _config(self) -> Json:
        http = self._http
        reply = http.call("GET", f"{http.uri}/v1/config", query={"warehouse": self._settings["warehouse"]})
        if not reply.is_ok or not reply.json.keys() & {"defaults", "overrides"}:
            cause = "what answers there is no REST catalog" if reply.is_ok else http.cause(reply)
            advice = (
                "Check the token or the client's credentials"
                if reply.status in (401, 403)
                else "Check uri and warehouse"
            )
            raise http.unreachable(f"{cause}. {advice}.")
        config: Json = (reply.json.get("defaults") or {}) | (reply.json.get("overrides") or {})
        http.keep_secret(filter(None, map(config.get, S3_CREDENTIALS)))
        config["uri"] = (reply.json.get("overrides") or {}).get("uri", http.uri)
        return config

    def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        what: str,
        expected: Sequence[int] = (),
        query: Mapping[str, str] | None = None,
    ) -> Reply:
        """Raises unless it succeeds, or fails with an `expected` status."""
        parts = (self._config["uri"], "v1", self._config.get("prefix"), path)
        reply = self._http.call(method, "/".join(part.strip("/") for part in parts if part), body, query)
        if reply.is_ok or reply.status in expected:
            return reply
        if reply.status in _NEVER_ACCEPTED or _REFUSED_NAME.search(str(reply.error.get("message"))):
            raise self._refusal(Unloadable, what, reply)
        raise self._refusal({403: Forbidden, 409: Conflict}.get(reply.status, Unavailable), what, reply)

    def _refusal(self, kind: type[OplogError], what: str, reply: Reply) -> OplogError:
        advice = {Unloadable: ". If it is for a name, choose another.", Forbidden: ". Check what this user may do."}
        uri, cause = self._settings["uri"], self._http.cause(reply)
        return kind(f"the Iceberg catalog at {uri} answered {cause}, for {what}{advice.get(kind, '')}")

    def _pages(self, path: str, field: str) -> Iterator[Any]:
        query: dict[str, str] = {}
        while (reply := self._call("GET", path, what=f"the list of {path}", expected=[404], query=query)).is_ok:
            yield from self._field(reply, field) or ()
            if not reply.json.get("next-page-token"):
                return
            query = {"pageToken": reply.json["next-page-token"]}

    def _field(self, reply: Reply, name: str) -> Any:
        if name not in reply.json:
            raise self._http.unreachable(f"its reply has no {name!r}")
        return reply.json[name]

    def _described(self, table: TableName, reply: Reply) -> Json:
        metadata: Json = self._field(reply, "metadata")
        self._http.keep_secret(self._access.note(table, self._config, reply.json))
        return metadata

    def _stage(self, table: TableName, body: Json) -> Metadata:
        reply = self._call("POST", f"{_path(table.schema)}/tables", body, what=f"the new table {table}")
        staged = Metadata(self._described(table, reply), is_staged=True)
        self._stagings[table] = body | {"location": staged.location}
        return staged

    def _describe_again(self, table: TableName) -> None:
        """A table that is only staged cannot be loaded, but it can be staged again in the same place."""
        if not self.load(table) and table in self._stagings:
            self._stage(table, self._stagings[table])


def _path(namespace: str, table: str | None = None) -> str:
    if {namespace, table} & {".", ".."} or "\x1f" in namespace:
        name = ".".join(map(repr, filter(None, (namespace, table))))
        raise Unloadable(f"the name {name} cannot be part of a request to a REST catalog. Choose another.")
    return f"namespaces/{quote(namespace, safe='')}" + (f"/tables/{quote(table, safe='')}" if table else "")


def _lacks_an_object(reply: Reply) -> bool:
    """A 404 for a table or a namespace, and not for the path as such."""
    return str(reply.error.get("type")).startswith("NoSuch")


def _request(commit: TableCommit) -> Json:
    table, base = commit.table, commit.base
    uuid, schema_id, snapshot_id = base.version
    requirements: list[Json] = [
        {"type": "assert-table-uuid", "uuid": uuid},
        {"type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": snapshot_id},
        {"type": "assert-current-schema-id", "current-schema-id": schema_id},
        {"type": "assert-last-assigned-field-id", "last-assigned-field-id": base.json["last-column-id"]},
        {"type": "assert-default-spec-id", "default-spec-id": base.json["default-spec-id"]},
    ]
    return {
        "identifier": {"namespace": [table.schema], "name": table.name},
        "requirements": [{"type": "assert-create"}] if base.is_staged else requirements,
        "updates": [*(_creation(base) if base.is_staged else ()), *commit.updates],
    }


def _creation(staged: Metadata) -> list[Json]:
    return [
        {"action": "assign-uuid", "uuid": staged.json["table-uuid"]},
        {"action": "upgrade-format-version", "format-version": 2},
        {"action": "add-schema", "schema": staged.schema, "last-column-id": staged.json["last-column-id"]},
        {"action": "set-current-schema", "schema-id": -1},
        {"action": "add-spec", "spec": {"spec-id": 0, "fields": []}},
        {"action": "set-default-spec", "spec-id": -1},
        {"action": "add-sort-order", "sort-order": {"order-id": 0, "fields": []}},
        {"action": "set-default-sort-order", "sort-order-id": -1},
        {"action": "set-location", "location": staged.location},
        set_properties({name: value for name, value in staged.properties.items() if name != "format-version"}),
    ]
