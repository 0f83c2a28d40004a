"""One source column's values of one kind: which types they need, and what they become in a column of a type."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import arrow_type
from oplog.model import ColumnType
from replay.rules.canonical import canonical_text, decimal_digits, pad_decimal_text, trim_decimal_text, widen
from replay.rules.inference import TEXT, Needs, infer, needs_of_integers

_TYPE_OF_KIND = {
    "bool": model.BOOLEAN,
    "int": model.LONG,
    "float": model.DOUBLE,
    "text": model.STRING,
    "json": model.JSON,
    "binary": model.BINARY,
}
TIMES = (model.NAIVE_DATE, model.NAIVE_DATETIME, model.UTC_DATETIME)


@dataclass(frozen=True)
class Lane:
    """`values` has at least one value. If `declared`, they all passed that type's check at the call."""

    source: str
    kind: str
    values: pa.Array
    declared: ColumnType | None

    @property
    def held_as(self) -> ColumnType:
        return _TYPE_OF_KIND.get(self.kind) or ColumnType.parse(self.kind)

    def needs(self, is_key: bool) -> Needs:
        declared = self.declared
        if declared in (model.STRING, model.XML):
            return TEXT
        if self.kind == "int":
            return needs_of_integers(self.values, declared or model.INT)
        if declared is None:
            return infer(self.values, is_key) if self.kind == "text" else Needs(frozenset({self.held_as}))
        if declared.is_decimal:
            whole, fraction = (pc.max(digits).as_py() for digits in decimal_digits(trim_decimal_text(self.values)))
            return Needs(frozenset({declared, model.decimal(whole + fraction, fraction)}))
        if declared == model.FLOAT and self._overflows_a_float():
            return Needs(frozenset({model.DOUBLE}))
        return Needs(frozenset({declared}))

    def to(self, target: ColumnType) -> pa.Array:
        """Straight from what was emitted to `target`, which holds every type in `needs`."""
        if target == model.STRING:
            return self.text()
        if self.kind == "text" and target.is_decimal:
            return trim_decimal_text(self.values).cast(arrow_type(target))
        if self.kind == "int" and target.is_decimal:
            return self.values.cast(pa.string()).cast(arrow_type(target))
        return widen(self.values, self.held_as, target)

    def text(self) -> pa.Array:
        """Undeclared text as it came, and everything else as its canonical text."""
        if self.kind == "text" and self.declared in TIMES:
            return canonical_text(self.values.cast(arrow_type(self.declared)), self.declared)
        if self.declared and self.declared.is_decimal:
            return pad_decimal_text(trim_decimal_text(self.values), self.declared.scale)
        return canonical_text(self.values, self.held_as)

    def _overflows_a_float(self) -> bool:
        infinite = [pc.is_inf(values).true_count for values in (self.values, self.values.cast(pa.float32()))]
        return bool(infinite[0] != infinite[1])
