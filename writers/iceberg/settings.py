"""The settings of a REST catalog, checked. Light to import, and no message quotes a value: any may be a secret."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn
from urllib.parse import urlsplit

from oplog.errors import OplogError

HEADER = "header."
DELEGATION = "header.X-Iceberg-Access-Delegation"
VENDED = "vended-credentials"
VIRTUAL_ADDRESSING = "s3.force-virtual-addressing"
SETTINGS = (
    *("uri", "warehouse", "namespace", "token", "client_id", "client_secret", "scope", "oauth2-server-uri"),
    *(DELEGATION, "s3.region", "s3.access-key-id", "s3.secret-access-key", "s3.session-token", "s3.profile-name"),
    *("s3.endpoint", VIRTUAL_ADDRESSING),
)
S3_CREDENTIALS = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
_CREDENTIALS = ("token", "client_secret", *S3_CREDENTIALS)
_CREDENTIAL_HEADER = re.compile(r"header\..*(auth|token|key|secret|cookie|pass|credential|signature)", re.IGNORECASE)
_NEEDS = {
    "client_id": "client_secret",
    "client_secret": "client_id",
    "scope": "client_id",
    "oauth2-server-uri": "client_id",
    "s3.access-key-id": "s3.secret-access-key",
    "s3.secret-access-key": "s3.access-key-id",
    "s3.session-token": "s3.access-key-id",
}
_EXCLUDES = {"token": "client_id", "s3.profile-name": "s3.access-key-id"}
_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def checked_settings(
    given: Mapping[str, Any], environment: Mapping[str, str]
) -> tuple[str, dict[str, str], tuple[str, ...]]:
    """From a destination file's content."""
    settings = {}
    for name, value in given.items():
        name = DELEGATION if str(name).lower() == DELEGATION.lower() else str(name)
        _check_name(name)
        settings[name] = _text(name, value, environment)
    _check_values(settings)
    _check_together(settings)
    label = f"{settings['uri'].rstrip('/')} (warehouse {settings['warehouse']}, namespace {settings['namespace']})"
    return (label, settings, tuple(_secrets(settings)))


def written_credentials(given: Mapping[str, Any]) -> list[str]:
    """The settings whose credential is in the file itself, and not in a variable."""
    return [name for name, value in given.items() if _is_credential(name) and not _VARIABLE.search(value)]


def _refuse(problem: str) -> NoReturn:
    raise OplogError(f"destination.json: {problem}")


def _check_name(name: str) -> None:
    if name in SETTINGS or (name.startswith(HEADER) and _HEADER_NAME.fullmatch(name.removeprefix(HEADER))):
        return
    guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name.lower(), SETTINGS, 1))
    _refuse(f"has {name!r}, which is not a setting. The settings are: {', '.join(SETTINGS)}, header.*.{guess}")


def _text(name: str, value: object, environment: Mapping[str, str]) -> str:
    def variable(match: re.Match[str]) -> str:
        if match[1] not in environment:
            _refuse(f"{name!r} uses the environment variable {match[1]}, which is not set. Set it, and try again.")
        return environment[match[1]]

    if name == VIRTUAL_ADDRESSING and isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        _refuse(f"{name!r} must be a string, in quotes.")
    text = _VARIABLE.sub(variable, value).strip()
    if not text:
        _refuse(f"{name!r} is empty. Give it a value, or remove it.")
    if not text.isprintable() or ((name == "token" or name.startswith(HEADER)) and not text.isascii()):
        _refuse(f"{name!r} has a line break, or another character that a request cannot carry. Remove that.")
    return text.lower() if name in (VIRTUAL_ADDRESSING, DELEGATION) else text


def _check_values(settings: Mapping[str, str]) -> None:
    for name in ("uri", "warehouse", "namespace"):
        if name not in settings:
            _refuse(f"has no {name!r}, which is required.")
    for name in settings.keys() & {"uri", "oauth2-server-uri", "s3.endpoint"}:
        is_bare_host = name == "s3.endpoint" and "://" not in settings[name]
        _check_address(name, f"https://{settings[name]}" if is_bare_host else settings[name])
    for name, choices in {DELEGATION: (VENDED, "none"), VIRTUAL_ADDRESSING: ("true", "false")}.items():
        if settings.get(name, choices[0]) not in choices:
            _refuse(f"{name!r} must be {' or '.join(choices)}.")


def _check_address(name: str, address: str) -> None:
    if not address.lower().startswith(("http://", "https://")):
        _refuse(f"{name!r} must start with http:// or https://.")
    try:
        parts = urlsplit(address)
        has_host = bool(parts.hostname) and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        has_host = False
    if "@" in address.partition("?")[0] or (name != "oauth2-server-uri" and re.search("[?#]", address)):
        _refuse(
            f"{name!r} is shown and logged, so it cannot hold a user, a password or a query. Use the other settings."
        )
    if not has_host:
        _refuse(f"{name!r} has no valid host and port.")


def _check_together(settings: Mapping[str, str]) -> None:
    for name, other in _EXCLUDES.items():
        if name in settings and other in settings:
            _refuse(f"has both {name!r} and {other!r}. Remove one of them.")
    if settings.get(DELEGATION) == VENDED:
        for name in settings:
            if name.startswith("s3.") and name != "s3.region":
                _refuse(f"has {name!r}, but with {VENDED} the catalog gives that. Remove it.")
    elif "s3.region" not in settings:
        _refuse(f"has no 's3.region', which is required unless {DELEGATION!r} is {VENDED}.")
    for name, other in _NEEDS.items():
        if name in settings and other not in settings:
            _refuse(f"has {name!r} without {other!r}. Give both, or neither.")


def _is_credential(name: str) -> bool:
    return name in _CREDENTIALS or bool(_CREDENTIAL_HEADER.match(name))


def _secrets(settings: Mapping[str, str]) -> Iterator[str]:
    for name, value in settings.items():
        if _is_credential(name):
            yield from dict.fromkeys([value, value.split()[-1]])  # As in "Bearer ...".
