"""Finds the secrets of a recorded run, and replaces each with the same stand-in wherever it appears.

The replay is configured with the stand-ins and is issued them by the recorded source, so it sends them where the
secrets were sent, and its requests still match.
"""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import unquote

from oplog.masking import spellings
from oplog.recording.stand_ins import JWT, is_stand_in, stand_in_for
from oplog.run.project_settings import ProjectSettings
from oplog.secret_rules import configured_secrets, credentials_in, is_date_or_time, is_secret_name

# Shorter text is too common to hide on suspicion, and is replaced only where it stands alone.
_DISTINCT_CHARACTERS_MIN = 8
# The first spellings are searched for one by one. A source may issue a token with every row, so the others are
# looked up by the words of the text.
_SEARCHED_SPELLINGS_MAX = 500

_CONFIGURED_KEY = re.compile(r"(?<!sort.)(?<!primary.)(?<!partition.)(?<!cursor.)(?<!replication.)key\d*$", re.I)
_CONFIGURED_LOGIN = re.compile(r"(?:user_?(?:name)?|login|client_?id)$", re.I)
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{1,15})*|[A-Z]{1,15}|\d+|\w{1,4}|(?i:oauth|sha|base)\d+")
_HARMLESS_HEADER = re.compile(
    r"^(?:accept|content-|if-|user-agent|host|referer|origin|range|date|soapaction|prefer|x-amz-(?:date|target))"
    r"|page|cursor|continu|marker|agent|version|trace|request|correlation|idempotency|invocation|sha256|stainless"
)
_SURE_NAME = re.compile(r"pass|pwd|secret|[a-z_?]token|key", re.I)
_KEY_PARAMETER = re.compile(r"(?:key|code|ticket|sid|hmac|policy|appid|accesskeyid|assertion)$", re.I)
_NAMED_VALUES = (
    re.compile(r'"([\w.-]{3,50})\\?"\s*:\s*\\?"((?:[^"\\]|\\[^"]){4,})'),
    re.compile(r"<(?:\w+:)?([\w-]{3,50})(?:\s[^<>]*)?>([^<\s]{4,})<"),
)
_PARAMETER = re.compile(r"""(?:^|[?&]|&amp;)([\w.-]{3,50})=([^&\s"'<>\\#]{4,})""")
_URL_PASSWORD = re.compile(r"""://[^/\s:@"]*:([^/\s@"]+)@""")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_NEEDLESS_ESCAPE = re.compile(r"\\/|\\u00[2-7][\da-fA-F]")
_RUN = re.compile(r"[A-Za-z\d]+")
_ESCAPE = re.compile(r"%[\dA-Fa-f]{2}|\\u[\dA-Fa-f]{4}|\\[nrt]")


class Secrets:
    """Not safe for threads. `never` are values that the user has said are not secret."""

    def __init__(self, never: Iterable[str] = ()) -> None:
        self._never = {*never, "null"}
        self._stand_ins: dict[str, str] = {}
        self._numbers = count(1)
        self._searched: list[str] = []
        self._by_word: dict[str, list[str]] = {}

    def add(self, secret: str, name: str) -> None:
        if len(secret) < 3 or secret in self._stand_ins or secret in self._never or is_stand_in(secret):
            return
        stand_in = stand_in_for(secret, name, next(self._numbers))
        for spelling in {*spellings(secret), html.escape(secret)} - self._stand_ins.keys():
            self._stand_ins[spelling] = stand_in
            words = _RUN.findall(_ESCAPE.sub(" ", spelling))
            if len(self._searched) < _SEARCHED_SPELLINGS_MAX or not words:
                self._searched.append(spelling)
            else:
                self._by_word.setdefault(max(words, key=len), []).append(spelling)

    def find_in_configuration(self, configuration: Mapping[str, Any]) -> None:
        """A replay needs the settings, such as addresses and table names. Any other value could be a secret."""
        for name, value in configuration.items():
            for leaf_name, leaf in _texts(_parsed(value), name):
                for secret in sorted(_secrets_of_a_setting(leaf_name, leaf), key=len, reverse=True):
                    self.add(secret, leaf_name)

    def find_in_headers(self, headers: Iterable[tuple[str, str]], *, are_sent: bool) -> None:
        for name, value in ((name.lower(), value) for name, value in headers):
            if name.endswith("cookie"):
                for cookie in value.split(";") if are_sent else value.split(";")[:1]:
                    self._add_if_distinct(cookie.partition("=")[2].strip(' "'), "cookie")
            elif is_secret_name(name):
                for secret in (*credentials_in(value, is_configured=False), value.rpartition(" ")[2]):
                    self._add_if_distinct(secret, name)
            elif are_sent and not _HARMLESS_HEADER.search(name) and not _is_plain(value):
                self._add_if_distinct(value, name)
            else:
                self.find_in_text(value)

    def find_in_value(self, value: object, name: str = "") -> None:
        """In JSON, or in a question's fields."""
        for leaf_name, leaf in _texts(value, name):
            self._add_if_named(leaf_name, leaf, is_parameter=leaf_name.startswith("?"))
            if leaf_name.lower().endswith("cookie"):
                self.find_in_headers([(leaf_name, leaf)], are_sent=not leaf_name.lower().startswith("set"))
            self.find_in_text(leaf)

    def find_in_text(self, text: str) -> None:
        """In a body of any kind: values under telling names, signed URLs, and web tokens."""
        if len(text) < 2 * _DISTINCT_CHARACTERS_MIN:
            return
        text = _NEEDLESS_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
        for token in JWT.finditer(text):
            self.add(token[0], "token")
        for pattern in _NAMED_VALUES:
            for name, value in pattern.findall(text):
                if is_secret_name(name):
                    self._add_if_named(name, _unescaped(value), is_parameter=False)
        for name, value in _PARAMETER.findall(text):
            if self._add_if_named(f"?{name}", unquote(value), is_parameter=True):
                self.add(value, name)  # In case it is escaped as no library of ours would.
        for password in _URL_PASSWORD.findall(text):
            self.add(unquote(password), "password")
            self.add(password, "password")

    def replaced(self, text: str) -> str:
        text = self._replaced_as_spelt(text)
        if "\\" in text and _NEEDLESS_ESCAPE.search(text):
            text = _JSON_STRING.sub(self._replaced_in_json_string, text)
        return text

    def replaced_in_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._replaced_in_name(name): self.replaced_in_value(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self.replaced_in_value, value))
        if type(value) is int and self._stand_ins.get(str(value), "").isdigit():
            return int(self._stand_ins[str(value)])
        return self.replaced(value) if isinstance(value, str) else value

    def replaced_in_header(self, name: str, value: str) -> str:
        """A cookie or a token that is too short to be replaced everywhere is at least left out here."""
        value = self.replaced(value)
        if name.lower() == "set-cookie":
            return re.sub(r"^([^=]*=)(?!hidden)[^;]{1,7}(?=;|$)", r"\1hidden", value)
        return "hidden" if is_secret_name(name) and 0 < len(value) < _DISTINCT_CHARACTERS_MIN else value

    def replaced_in_configuration(self, configuration: Mapping[str, str]) -> dict[str, str]:
        return {name: value if value in self._never else self.replaced(value) for name, value in configuration.items()}

    def in_the_environment(self) -> dict[str, str]:
        """The stand-ins for the variables that hold a secret, since a connector may have taken it from there."""
        return {
            name: self._stand_ins[value]
            for name, value in os.environ.items()
            if value in self._stand_ins and is_secret_name(name)
        }

    def _add_if_named(self, name: str, value: str, *, is_parameter: bool) -> bool:
        is_key = is_parameter and bool(_KEY_PARAMETER.search(name)) and not _is_plain(value)
        value = value.removeprefix("Bearer ")
        # A column named `signature` or `session` may as well hold prose or a number.
        is_token = not re.search(r"\s|^\d+$", value) or "PRIVATE KEY" in value or "pass" in name.lower()
        is_word = _is_plain(value) and len(value) < 16 and not _SURE_NAME.search(name)
        if is_token and not is_word and (is_key or is_secret_name(name)):
            self._add_if_distinct(value, name)
        return value in self._stand_ins

    def _add_if_distinct(self, value: str, name: str) -> None:
        is_mixed = len(value) > 3 and bool(re.search(r"\d", value) and re.search("[A-Za-z]", value))
        if (is_mixed or len(value) >= _DISTINCT_CHARACTERS_MIN) and not is_date_or_time(value):
            self.add(value, name)

    def _replaced_as_spelt(self, text: str) -> str:
        candidates = self._searched
        if self._by_word:
            words = {*_RUN.findall(_ESCAPE.sub(" ", text)), *_RUN.findall(text)}
            candidates = candidates + [s for word in words & self._by_word.keys() for s in self._by_word[word]]
        present = sorted((spelling for spelling in candidates if spelling in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join(map(_pattern_of, present)), lambda match: self._stand_ins[match[0]], text)

    def _replaced_in_json_string(self, literal: re.Match[str]) -> str:
        """Some servers escape characters that need no escape, which hides a secret from a plain search."""
        if _NEEDLESS_ESCAPE.search(literal[0]):
            text = _unescaped(literal[0][1:-1])
            if (replaced := self._replaced_as_spelt(text)) != text:
                return json.dumps(replaced)
        return literal[0]

    def _replaced_in_name(self, name: str) -> str:
        """Where the password is "password", the parameter of that name keeps it."""
        return name if re.fullmatch(r"[?$]?[A-Za-z_.]{1,20}", name) else self.replaced(name)


def secrets_of(configuration: Mapping[str, str], settings: ProjectSettings) -> Secrets:
    secrets = Secrets(never=(configuration[name] for name in settings.not_secret if name in configuration))
    for name in settings.secret:
        secrets.add(configuration.get(name, ""), name)
    secrets.find_in_configuration({n: value for n, value in configuration.items() if n not in settings.not_secret})
    return secrets


def _secrets_of_a_setting(name: str, value: str) -> Iterator[str]:
    is_url = "://" in value and not re.search(r"\s", value)
    is_named = is_secret_name(name) or bool(_CONFIGURED_KEY.search(name))
    is_login = bool(_CONFIGURED_LOGIN.search(name)) and len(value) >= _DISTINCT_CHARACTERS_MIN
    credentials = set(credentials_in(value, is_configured=True))
    for part in configured_secrets(name, value):
        if part.startswith("-----") and part != value:  # A key's first and last lines.
            continue
        if part != value or is_named or is_login or "-----BEGIN" in value:
            yield part
        elif not is_url and not credentials:
            yield from (piece for piece in re.split(r"[\s,]+", value) if not _is_plain(piece))


def _is_plain(text: str) -> bool:
    """True of words, numbers, host names and the like, as people write them."""
    return is_date_or_time(text) or (
        all(map(_PLAIN_WORD.fullmatch, _RUN.findall(text))) and not re.search(r"\w[!#$%^*~+]", text)
    )


def _pattern_of(spelling: str) -> str:
    if spelling.isdigit():
        return rf"(?<![\d.]){spelling}(?!\d)"
    if len(spelling) < _DISTINCT_CHARACTERS_MIN or (spelling.isalpha() and spelling.islower() and len(spelling) < 12):
        # Neither a part of another word or of a host's name, nor a key in JSON.
        return rf'(?:(?<![\w.-])|(?<=%[\dA-F]{{2}})){re.escape(spelling)}(?![\w-]|\.\w|"\s*:)'
    return re.escape(spelling)


def _texts(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Each string, with the nearest name."""
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _texts(inner, name if inner_name.startswith("$") else inner_name)
    elif isinstance(value, list):
        is_pair = len(value) == 2 and all(isinstance(part, str) for part in value)
        for inner in value:
            yield from _texts(inner, value[0] if is_pair and inner is value[1] and is_secret_name(value[0]) else name)
    elif isinstance(value, str):
        yield name, value


def _parsed(value: object) -> object:
    """Only strings are allowed in a configuration, so people nest JSON in them."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _unescaped(text: str) -> str:
    try:
        return str(json.loads(f'"{text}"'))
    except ValueError:
        return text
