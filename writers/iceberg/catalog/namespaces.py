"""Which namespaces hold a destination's tables, and what its own namespace records of it."""

from collections.abc import Iterable
from contextlib import suppress

from oplog.model import Naming
from writers.iceberg.catalog.protocol import Catalog, Forbidden

NAMING_PROPERTY = "fivetran.naming_strategy"
_NAMINGS: dict[str, Naming] = {"FIVETRAN_NAMING": "fivetran", "SOURCE_NAMING": "source"}
_MADE_BY_US_PROPERTY = "oplog.created"
_OTHER_NAMESPACE_PREFIX = "oplog.namespace."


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
        prefix = _OTHER_NAMESPACE_PREFIX
        return [self.home, *(name.removeprefix(prefix) for name in self._properties if name.startswith(prefix))]

    def unlisted(self, naming: Naming | None) -> list[str]:
        """Where tables may be that `home` could not list. Under source naming, that is anywhere."""
        if not self._exists or self._catalog.set_namespace_properties(self.home, {}):
            return []
        with suppress(Forbidden):
            others = set(self._catalog.namespaces()).difference(self.listed())
            return sorted(name for name in others if naming != "fivetran" or name.startswith(f"{self.home}_"))
        return []

    def naming(self, has_tables: bool) -> Naming | None:
        """A namespace that we made for a first commit that then failed holds the user to nothing."""
        if _MADE_BY_US_PROPERTY in self._properties and not has_tables:
            return None
        return _NAMINGS.get(self._properties.get(NAMING_PROPERTY, "").upper().removesuffix("_NAMING") + "_NAMING")

    def prepare(self, namespaces: Iterable[str], naming: Naming) -> None:
        """Before a commit to them, so that whatever is committed can be found again."""
        new = {self.home, *namespaces} - self._prepared
        if not new:
            return
        named = {NAMING_PROPERTY: f"{naming.upper()}_NAMING"}
        for namespace in sorted(new, key=lambda namespace: namespace != self.home):
            if self._catalog.namespace_properties(namespace) is None:
                self._catalog.create_namespace(namespace, named | {_MADE_BY_US_PROPERTY: "true"})
        wanted = named | {f"{_OTHER_NAMESPACE_PREFIX}{namespace}": "true" for namespace in new - {self.home}}
        if not wanted.items() <= self._properties.items():
            self._catalog.set_namespace_properties(self.home, wanted)
        self._prepared |= new
