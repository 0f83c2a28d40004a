"""The URL that names a schema in a PostgreSQL database: how it is read, and how it is shown with no password."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, urlencode

from msgspec import Struct

from oplog.errors import OplogError
from oplog.model import DEFAULT_SCHEMA

NAME_BYTES_MAX = 63
# A password may have any character but /. Digits followed by `?name=` are a port, and not the start of a password.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:/?]*)(?::(?![0-9]+\?\w+=)(?P<password>[^/]*))?@)?"
    r"(?P<servers>[^/?@]*)(?:/(?P<dbname>[^/?@]*))?(?:\?(?P<query>.*))?",
    re.IGNORECASE,
)
_SERVER = re.compile(r"(?:\[(?P<address>[^]]+)]|(?P<name>[^:\[\]]*))(?::(?P<port>[0-9]*))?")
_PARAMETER = re.compile(r"(?P<name>[A-Za-z_]+)=(?P<value>.*)")
# What tells one database from another, with the variables from which libpq takes it if the URL is silent.
_VARIABLES = {"host": "PGHOST", "hostaddr": "PGHOSTADDR", "port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER"}
_NAMING = (*_VARIABLES, "service")
_SECRET_NAME = re.compile(r"pass(?!file)|pwd|secret|token|_key$", re.IGNORECASE)
_DEFAULT_PORT = "5432"
# This quotes nothing of the URL, since in a malformed one we cannot tell the password from the rest.
_MALFORMED = (
    "the PostgreSQL URL is malformed. Write postgresql://user@host:port/database?schema=name. "
    "In a password, write / as %2F and % as %25, or leave the password out and set PGPASSWORD."
)


class Address(Struct, frozen=True):
    """`settings` are libpq's connection parameters, and may hold passwords."""

    settings: dict[str, str]
    schema: str = DEFAULT_SCHEMA

    def __repr__(self) -> str:
        return f"Address({self.label!r})"

    @property
    def label(self) -> str:
        """It has only what names the schema, so that a new password or `sslmode` does not make another destination."""
        return self._url(self._schema_parameter)

    @property
    def for_oplog(self) -> str:
        """For a command that we offer. It has no password, but must not connect less safely than the user did."""
        return self._url(self._schema_parameter | self._options)

    @property
    def for_psql(self) -> str:
        return self._url(self._options)

    @property
    def secrets(self) -> tuple[str, ...]:
        """A password that is also the user's or the database's name is left out, since masking would give it away."""
        passwords = (value for name, value in self.settings.items() if _SECRET_NAME.search(name))
        return tuple(password for password in passwords if password not in self.label)

    @property
    def _schema_parameter(self) -> dict[str, str]:
        return {} if self.schema == DEFAULT_SCHEMA else {"schema": self.schema}

    @property
    def _options(self) -> dict[str, str]:
        return {
            name: value
            for name, value in self.settings.items()
            if name not in _NAMING and not _SECRET_NAME.search(name)
        }

    def _url(self, parameters: dict[str, str]) -> str:
        named = {name: value for name in _NAMING if (value := self.settings.get(name))}
        if named.get("port") == _DEFAULT_PORT and "service" not in named:
            del named["port"]
        user = quote(named.pop("user"), safe="") + "@" if "user" in named else ""
        server = named.pop("host") if re.fullmatch(r"[\w.-]+", named.get("host", "")) else ""
        if server and "port" in named:
            server += ":" + named.pop("port")
        database = quote(named.pop("dbname", ""), safe="")
        query = urlencode(named | parameters, safe="/,:", quote_via=quote)
        return f"postgresql://{user}{server}/{database}" + (f"?{query}" if query else "")


def address_from(url: str, environment: Mapping[str, str]) -> Address:
    """Reads a URL as libpq does. We do not use libpq for it, since its errors quote the URL with the password."""
    settings = _settings_in(url.strip())
    schema = settings.pop("schema", DEFAULT_SCHEMA)
    if not 0 < len(schema.encode()) <= NAME_BYTES_MAX or schema.startswith("pg_"):
        raise OplogError(
            f"the URL's schema must have 1 to {NAME_BYTES_MAX} bytes, and must not begin with pg_. Choose another."
        )
    if settings.get("ssl") == "true":
        del settings["ssl"]
        settings["sslmode"] = "require"
    # The label has to tell apart two databases that only the environment names. A service outranks the environment.
    is_service = "service" in settings or environment.get("PGSERVICE")
    variables = {"service": "PGSERVICE"} if is_service else _VARIABLES
    inherited = {name: environment[variable] for name, variable in variables.items() if environment.get(variable)}
    return Address(inherited | settings, schema)


def _settings_in(url: str) -> dict[str, str]:
    parts = _URL.fullmatch(url)
    if not parts or "%00" in url or not url.isprintable():
        raise OplogError(_MALFORMED)
    servers = [_whole(_SERVER, server) for server in parts["servers"].split(",")]
    settings = {name: parts[name] for name in ("user", "password", "dbname")}
    settings["host"] = ",".join(server["address"] or server["name"] for server in servers)
    if any(server["port"] for server in servers):
        settings["port"] = ",".join(server["port"] or "" for server in servers)
    parameters = [_whole(_PARAMETER, parameter) for parameter in (parts["query"] or "").split("&") if parameter]
    given = {name: value for name, value in settings.items() if value}
    given |= {parameter["name"]: parameter["value"] for parameter in parameters}
    return {name: unquote(value) for name, value in given.items()}


def _whole(pattern: re.Pattern[str], text: str) -> re.Match[str]:
    if match := pattern.fullmatch(text):
        return match
    raise OplogError(_MALFORMED)
