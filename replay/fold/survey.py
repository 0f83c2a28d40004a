"""The first pass over a table's operations: the shape that holds them."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import pyarrow.compute as pc

from oplog import model
from oplog.errors import Unloadable
from oplog.model import COLUMNS_MAX, DELETED, ROW_ID, SYNCED, ColumnType, TableName
from replay.fold.naming import NamedBlock
from replay.rules.declared import DeclaredTable, key_of
from replay.rules.names import refuse_case_twins
from replay.rules.widening import storable, widest
from writers.protocol import Shape

_SYSTEM_COLUMNS = {SYNCED: model.UTC_DATETIME, DELETED: model.BOOLEAN}


class Survey:
    def __init__(self, table: TableName, stored: Shape | None, declared: DeclaredTable | None) -> None:
        self.table = table
        self.stored = stored
        self.declared = declared
        self.key = key_of(declared, stored)
        self.patched: set[str] = set()  # The columns that updates give.
        self._types: dict[str, set[ColumnType]] = defaultdict(set)
        self._with_huge_integers: set[str] = set()
        self._first_seen: dict[str, tuple[int, int]] = {}
        self._known = {**(declared.columns if declared else {}), **(stored.columns if stored else {})}
        for columns in (stored.columns if stored else {}, declared.columns if declared else {}):
            for name, kind in columns.items():
                self._types[name].add(kind)
        if self.key == (ROW_ID,) and ROW_ID not in self._known:
            self._types[ROW_ID].add(model.STRING)

    def add(self, named: NamedBlock) -> None:
        if named.hashed_lanes is not None:
            self._types[ROW_ID].add(model.STRING)
        if named.block.operation == "update":
            self.patched.update(named.columns)
        for place, (name, column) in enumerate(named.columns.items()):
            if name not in self._known:
                seen = named.block.seq[pc.index(column.is_given, True).as_py()].as_py(), place
                self._first_seen[name] = min(seen, self._first_seen.get(name, seen))
            for lane in column.lanes:
                if model.STRING not in self._types[name]:
                    needs = lane.needs(name in self.key)
                    self._types[name] |= needs.types
                    if needs.has_huge_integers:
                        self._with_huge_integers.add(name)

    def shape(self, stores_huge_integers: Callable[[str], bool]) -> Shape | None:
        """None while the table cannot exist, because a key column's type is not known."""
        key = self.key
        if not all(self._types[name] for name in key):
            if self.stored is None:
                return None
            key = self.stored.key
        declared = self.declared.columns if self.declared else {}
        order = [*(self.stored.columns if self.stored else ()), *key, *declared]
        order += sorted(self._first_seen, key=self._first_seen.__getitem__)

        def has_huge_integers(name: str) -> bool:
            was_long = self.stored is not None and self.stored.columns.get(name) == model.LONG
            return name in self._with_huge_integers or (was_long and stores_huge_integers(name))

        columns = {
            name: widest(self._types[name], name in key, partial(has_huge_integers, name))
            for name in dict.fromkeys(order)
            if self._types[name]
        }
        shape = Shape(columns | _SYSTEM_COLUMNS, key)
        if shape != self.stored:
            self._check(shape)
        return shape

    def mixes_types(self, name: str) -> bool:
        return len(set(map(storable, self._types[name]))) > 1

    def _check(self, shape: Shape) -> None:
        refuse_case_twins(shape.columns, f"in table {self.table}, the columns")
        if len(shape.columns.keys() - {SYNCED, DELETED, ROW_ID}) > COLUMNS_MAX:
            raise Unloadable(f"table {self.table} would pass the limit of {COLUMNS_MAX:,} columns. Use a JSON column.")
        for name, kind in _SYSTEM_COLUMNS.items():
            if self.stored and self.stored.columns.get(name, kind) != kind:
                raise Unloadable(f"column {name} of table {self.table} is not {kind}. Drop or rename that table.")
