"""Which namespaces hold a destination's tables, and what its own namespace records of it."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from oplog.model import Naming
from writers.iceberg.catalog.protocol import Catalog, Forbidden

NAMING_PROPERTY = "fivetran.naming_strategy"
_NAMINGS: dict[str, Naming] = {"FIVETRAN_NAMING": "fivetran", "SOURCE_NAMING": "source"}
_MADE_BY_US_PROPERTY = "oplog.created"
# It is only ever set by an update, so it proves that the catalog takes updates and that the list is complete.
_LISTS_ALL_PROPERTY = "oplog.lists-namespaces"
# The name is the value, and its hash ends the key, since Lakekeeper refuses a key with a capital.
_OTHER_NAMESPACE_PREFIX = "oplog.uses."
_RELEASE_0_1_PREFIX = "oplog.namespace."


class Namespaces:
    """The destination's own namespace, `home`, lists the others that it writes to, if the catalog lets it."""

    def __init__(self, catalog: Catalog, home: str) -> None:
        self.home = home
        self._catalog = catalog
        properties = catalog.namespace_properties(home)
        self._exists = properties is not None
        self._properties = dict(properties or {})
        self._prepared: set[str] = set()

    def listed(self) -> list[str]:
        names = [self.home]
        for key, value in self._properties.items():
            if key.startswith(_OTHER_NAMESPACE_PREFIX):
                names.append(value)
            elif key.startswith(_RELEASE_0_1_PREFIX):
                names.append(key.removeprefix(_RELEASE_0_1_PREFIX))
        return list(dict.fromkeys(names))

    def unlisted(self, naming: Naming | None) -> list[str]:
        """Where tables may be that `home` could not list. Under source naming, that is anywhere."""
        if not self._exists or _LISTS_ALL_PROPERTY in self._properties:
            return []
        # Nothing has been written here yet, so an empty list is complete. That spares a search of a large catalog.
        if naming is None and self._catalog.set_namespace_properties(self.home, {_LISTS_ALL_PROPERTY: "true"}):
            self._properties[_LISTS_ALL_PROPERTY] = "true"
            return []
        with suppress(Forbidden):
            others = set(self._catalog.namespaces()).difference(self.listed())
            return sorted(name for name in others if naming != "fivetran" or name.startswith(f"{self.home}_"))
        return []

    def naming(self, has_tables: bool) -> Naming | None:
        """If we made the namespace for a first commit that then failed, its naming does not bind the user."""
        if _MADE_BY_US_PROPERTY in self._properties and not has_tables:
            return None
        return _NAMINGS.get(self._properties.get(NAMING_PROPERTY, "").upper().removesuffix("_NAMING") + "_NAMING")

    def prepare(self, namespaces: Iterable[str], naming: Naming) -> None:
        """Before a commit, with every namespace in use, so that whatever is committed can be found again."""
        new = {self.home, *namespaces} - self._prepared
        if not new:
            return
        named = {NAMING_PROPERTY: f"{naming.upper()}_NAMING"}
        for namespace in sorted(new, key=lambda namespace: namespace != self.home):
            if self._catalog.namespace_properties(namespace) is None:
                self._catalog.create_namespace(namespace, named | {_MADE_BY_US_PROPERTY: "true"})
        unlisted = sorted((new | self._prepared).difference(self.listed()))
        wanted = named | {_LISTS_ALL_PROPERTY: "true"} | {_key_for(namespace): namespace for namespace in unlisted}
        if not wanted.items() <= self._properties.items():
            if self._catalog.set_namespace_properties(self.home, wanted):
                self._properties |= wanted
            elif unlisted and _LISTS_ALL_PROPERTY in self._properties:
                raise Forbidden(
                    f"the catalog no longer lets us set the properties of namespace {self.home}, so tables in "
                    f"{unlisted[0]} would not be found again. Check what this user may do."
                )
        self._prepared |= new


def _key_for(namespace: str) -> str:
    return _OTHER_NAMESPACE_PREFIX + hashlib.sha256(namespace.encode()).hexdigest()[:16]
