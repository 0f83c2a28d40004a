"""Keeps configuration values that could be secrets out of messages and tracebacks."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|auth|credential|private|cert|cookie|signature|pin\b", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
# Shorter values ("100", "true", "orders") are everywhere in ordinary text, unless their name says what they are.
_ANY_VALUE_CHARACTERS_MIN = 8
_LETTERS_WITH_DIGITS_CHARACTERS_MIN = 5
_NAMED_SECRET_CHARACTERS_MIN = 3


class Mask:
    """Replaces each such value, in the spellings that libraries print, with its name: `<api_key>`."""

    def __init__(self, configuration: Mapping[str, str]) -> None:
        self._names = {
            spelling: name
            for name, value in configuration.items()
            for secret in _secrets(name, value)
            for spelling in _spellings(secret)
        }
        self._longest_first = sorted(self._names, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        present = [secret for secret in self._longest_first if secret in text]
        if present:
            text = re.sub("|".join(map(re.escape, present)), lambda match: f"<{self._names[match[0]]}>", text)
        return text.encode(errors="backslashreplace").decode()


def _secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _secrets(inner_name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _secrets(name, inner)
    elif isinstance(value, str):
        yield from (part for part in {value, *map(str.strip, value.splitlines())} if _could_be_secret(name, part))
        yield from _URL_PASSWORD.findall(value)
        if value.lstrip().startswith(("{", "[")):  # Only strings are allowed, so people nest JSON in them.
            try:
                yield from _secrets(name, json.loads(value))
            except (ValueError, RecursionError):
                return


def _could_be_secret(name: str, text: str) -> bool:
    if _SECRET_NAME.search(name):
        return len(text) >= _NAMED_SECRET_CHARACTERS_MIN
    is_mixed = any(map(str.isdigit, text)) and any(map(str.isalpha, text))
    return len(text) >= (_LETTERS_WITH_DIGITS_CHARACTERS_MIN if is_mixed else _ANY_VALUE_CHARACTERS_MIN)


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="backslashreplace")
    escaped = {repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1]}
    return {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), *escaped}
