"""A faster way to take uniform rows: those that give the same columns, with the same kinds of cell, row after row.

Their checks are written out as straight-line Python, as `dataclasses` does, and their cells need no sorting. No user's
text enters the source: names and checks are passed in as values. Any other row is handed to the layout's own loop.
"""

from operator import itemgetter
from typing import Any

from oplog.log.cells import column_and_kind
from oplog.sink.cells import CELL_BYTES, KIND_OF_CELL, Head
from oplog.sink.layout import Column, Layout, Take
from oplog.sink.values import PLAIN_TEXT

_TYPE_OF_KIND = {kind: cell_type for cell_type, kind in KIND_OF_CELL.items()}
_ROW_BYTES_MAX = 1 << 20


def compile_take(layout: Layout, tags: tuple[int, ...]) -> Take:
    """For rows whose cells have these tags. There must be two or more."""
    all_names = list(layout.columns)
    kinds = {all_names[number]: kind for number, kind in map(column_and_kind, tags)}
    scope: dict[str, Any] = {
        "head": Head(layout.head.layout, 1 + len(tags), tags),
        "every_value": itemgetter(*kinds),
        "take_any": layout.take_any,
        **PLAIN_TEXT,
    }
    values = [f"v{place}" for place in range(len(kinds))]
    checks = []
    for value, (name, kind) in zip(values, kinds.items(), strict=True):
        scope[f"check_{value}"], scope[f"type_{value}"] = layout.columns[name].check, _TYPE_OF_KIND[kind]
        checks += _check(value, layout.columns[name], kind)
    source = [
        "def take(row):",
        f"  if len(row) != {len(values)} or type(row) is not dict: return take_any(row)",
        "  try:",
        f"    {', '.join(values)} = every_value(row)",
        f"    size = {CELL_BYTES * (len(values) + 1)}",
        *(f"    {line}" for line in checks),
        f"    if size < {_ROW_BYTES_MAX}: return (head, {', '.join(values)}), size",
        "  except Exception:",
        "    pass",
        "  return take_any(row)",
    ]
    exec(compile("\n".join(source), "<oplog uniform rows>", "exec"), scope)
    take: Take = scope["take"]
    return take


def _check(v: str, column: Column, kind: str) -> list[str]:
    """Lines that make the variable `v` a cell of this kind, or raise."""
    if kind == "null":
        return [f"if {v} is not None: raise TypeError"]
    checked = f"if {v} is None or type({v} := check_{v}({v})) is not type_{v}: raise TypeError"
    if kind in ("json", "binary"):
        return [checked, f"size += len({v})", f"if size >= {_ROW_BYTES_MAX}: raise ValueError"]
    declared = column.declared.name if column.declared else None
    if kind == "text":
        is_plain = f"{declared}({v})" if declared in PLAIN_TEXT else f"{v}.isascii()"
        return [f"if type({v}) is not str or not {is_plain}:", f"  {checked}", f"size += len({v})"]
    if kind == "int":
        bits = 32 if declared in ("SHORT", "INT") else 64
        return [f"if type({v}) is not int or {v}.bit_length() >= {bits}:", f"  {checked}"]
    if _TYPE_OF_KIND[kind] in column.own_types:
        return [f"if type({v}) is not type_{v}:", f"  {checked}"]
    return [checked]
