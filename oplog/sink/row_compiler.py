"""Writes a layout's checks out as straight-line Python, as `dataclasses` does, which is three times faster than a loop.

No user's text enters the source: names and checks are passed in as values.
"""

from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from oplog.model import ColumnType
from oplog.sink.cells import Cells, Head
from oplog.sink.json_text import PLAIN_JSON
from oplog.sink.values import ABSENT, CELL_BYTES, FIXED_SIZE, PLAIN_TEXT, check_for, size_of

# Gives the cells and roughly their size. Raises anything at all for a row that it cannot take.
Take = Callable[[Any], tuple[Cells, int]]

# When a value of a fixed size is its own cell already.
_IS_READY = {
    "BOOLEAN": "type({v}) is bool",
    "SHORT": "type({v}) is int and {v}.bit_length() < 32",
    "INT": "type({v}) is int and {v}.bit_length() < 32",
    "LONG": "type({v}) is int and {v}.bit_length() < 64",
    "FLOAT": "type({v}) is float",
    "DOUBLE": "type({v}) is float",
    "NAIVE_DATE": "type({v}) is str and NAIVE_DATE({v})",
    "NAIVE_DATETIME": "type({v}) is str and NAIVE_DATETIME({v})",
    "UTC_DATETIME": "type({v}) is str and UTC_DATETIME({v})",
}
# And when text is. Text that is not ASCII may hold a lone surrogate.
_TEXT_IS_READY = {None: "{v}.isascii()", "STRING": "{v}.isascii()", "XML": "{v}.isascii()", "DECIMAL": "DECIMAL({v})"}


def compile_take(head: Head, columns: Mapping[str, ColumnType | None], sparse_max: int, take_sparse: Take) -> Take:
    """A row with up to `sparse_max` columns is handed on."""
    values = [f"v{place}" for place in range(len(columns))]
    scope: dict[str, Any] = {
        "blank": dict.fromkeys(columns, ABSENT),
        "every_value": itemgetter(*columns) if len(columns) > 1 else lambda row: [row[name] for name in columns],
        "head": head,
        "take_sparse": take_sparse,
        "absent": ABSENT,
        "fixed_size": FIXED_SIZE,
        "size_of": size_of,
        **PLAIN_TEXT,
        **PLAIN_JSON,
        **{f"check_{value}": check_for(declared) for value, declared in zip(values, columns.values(), strict=True)},
    }
    body = [
        *([f"if len(row) <= {sparse_max}: return take_sparse(row)"] if sparse_max else []),
        # A row with a column that is not the layout's fails to unpack, or lacks one that is.
        f"is_whole = len(row) == {len(columns)} and type(row) is dict",
        f"{', '.join(values)}, = every_value(row) if is_whole else (blank | row).values()",
        f"size = {CELL_BYTES * len(columns)}",
        *(line for value, declared in zip(values, columns.values(), strict=True) for line in _check(value, declared)),
        f"return (head, {', '.join(values)}), size",
    ]
    exec(compile("\n  ".join(["def take(row):", *body]), "<oplog layout>", "exec"), scope)
    take: Take = scope["take"]
    return take


def _check(v: str, declared: ColumnType | None) -> Iterator[str]:
    name, is_given = declared.name if declared else None, f"{v} is not None and {v} is not absent"
    if name in _IS_READY:
        yield f"if not ({_IS_READY[name].format(v=v)}) and {is_given}: {v} = check_{v}({v})"
    elif name == "JSON":
        is_plain = f"decode(text := encode({v})) == {v} and len(text) <= SHALLOW_BYTES_MAX"
        yield f"if {is_given}: {v} = text if {is_plain} else check_{v}({v}); size += len({v})"
    else:
        yield f"if {v} is absent: pass"
        yield f"elif type({v}) is str and {_TEXT_IS_READY.get(name, 'False').format(v=v)}: size += len({v})"
        needs_check = f"{v} is not None" if declared else f"type({v}) not in fixed_size"
        yield f"elif {needs_check}: {v} = check_{v}({v}); size += size_of({v})"
