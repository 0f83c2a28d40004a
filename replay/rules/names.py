"""From a source's names to a destination's."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from oplog.errors import Unloadable
from oplog.model import Naming, SourceTable, TableName

_OTHER_CHARACTERS = re.compile(r"[^A-Za-z0-9_]")
_WORD_BREAKS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=[0-9])|(?<=[0-9])(?=[A-Za-z])")


@dataclass(frozen=True)
class Names:
    naming: Naming
    default_schema: str

    def table(self, source: SourceTable) -> TableName:
        if self.naming == "source":
            return TableName(source.schema or self.default_schema, source.name)
        schema = self.default_schema + (f"_{_plain(source.schema).lower()}" if source.schema else "")
        return TableName(schema, _not_empty(re.sub(r"^_(?=[a-z])", "", _renamed(source.name)), source.name))

    def column(self, source: str) -> str:
        return _not_empty(source if self.naming == "source" else _renamed(source), source)


def refuse_case_twins(names: Iterable[str], what: str) -> None:
    """DuckDB takes such names for one, so no destination may have both."""
    seen: dict[str, str] = {}
    for name in names:
        if seen.setdefault(name.lower(), name) != name:
            raise Unloadable(f"{what} {seen[name.lower()]!r} and {name!r} differ only in case. Rename one of them.")


@lru_cache(maxsize=1 << 16)
def _renamed(name: str) -> str:
    words = re.sub(r"_+", "_", _WORD_BREAKS.sub("_", _plain(name))).lower()
    return f"_{words}" if words[:1].isdigit() else words


def _plain(name: str) -> str:
    if name.isascii():
        return _OTHER_CHARACTERS.sub("_", name)
    from anyascii import anyascii  # Slow to import, and most names do without.

    # Accents and vowel signs (category M) are parts of letters.
    letters = (anyascii(c) if unicodedata.category(c)[0] in "LM" else c for c in unicodedata.normalize("NFC", name))
    return _OTHER_CHARACTERS.sub("_", "".join(letters))


def _not_empty(name: str, source: str) -> str:
    if not name:
        raise Unloadable(f"the name {source!r} is empty in the destination. Give it a name with letters or digits.")
    return name
