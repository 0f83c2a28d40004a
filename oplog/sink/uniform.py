"""A faster way to take uniform rows: those that give the same columns, with the same kinds of cell, row after row.

Their checks are written out as straight-line Python, as `dataclasses` does, and their cells need no sorting. No user's
text enters the source: names and checks are passed in as values. Any other row is handed to the layout's own loop.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import msgspec

from oplog.log.cells import VALUES_IN, column_and_kind
from oplog.sink.cells import CELL_BYTES, KIND_OF_CELL, Head
from oplog.sink.json_text import SCALARS
from oplog.sink.layout import Column, Layout, Take
from oplog.sink.values import PLAIN_TEXT

_TYPE_OF_KIND = {kind: cell_type for cell_type, kind in KIND_OF_CELL.items()}
_ROW_BYTES_MAX = 1 << 20
# Larger JSON than this is left to the column's check. Together, they keep its text under the limit of a row.
_JSON_LINES_MAX = 100
_JSON_ITEMS_MAX = 100
_JSON_CHARACTERS_MAX = 10_000


def compile_take(layout: Layout, tags: list[int], blobs: list[bytes]) -> Take:
    """For rows like the one with these tags and blobs. It must have two cells or more."""
    all_names = list(layout.columns)
    kinds = {all_names[number]: kind for number, kind in map(column_and_kind, tags)}
    samples = dict(zip([name for name, kind in kinds.items() if VALUES_IN[kind] == "blobs"], blobs, strict=True))
    variables = {name: f"v{place}" for place, name in enumerate(kinds)}
    source = _Source()
    checks = [
        line
        for name, variable in variables.items()
        for line in source.check(variable, layout.columns[name], kinds[name], samples.get(name, b""))
    ]
    cells = ", ".join(variables.values())
    head = source.constant(Head(layout.head.layout, 1 + len(tags), tuple(tags)))
    take_any = source.constant(layout.take_any)
    sizes = [str(CELL_BYTES * (len(tags) + 1)), *(f"len({variables[name]})" for name in samples)]
    return source.function([
        "try:",
        f"  if len(row) == {len(tags)} and type(row) is dict:",
        f"    {cells} = {source.constant(itemgetter(*kinds))}(row)",
        *_indented(_indented(checks)),
        f"    size = {' + '.join(sizes)}",
        f"    if size < {_ROW_BYTES_MAX}: return ({head}, {cells}), size",
        "except Exception:",
        "  pass",
        f"return {take_any}(row)",
    ])  # fmt: skip


class _Source:
    """Writes the lines of one function, and keeps the values that they refer to."""

    def __init__(self) -> None:
        self._scope: dict[str, Any] = {"scalars": SCALARS, "encode": msgspec.json.Encoder().encode}

    def constant(self, value: object) -> str:
        name = f"constant_{len(self._scope)}"
        self._scope[name] = value
        return name

    def function(self, body: list[str]) -> Take:
        exec(compile("\n".join(["def take(row):", *_indented(body)]), "<oplog uniform rows>", "exec"), self._scope)
        take: Take = self._scope["take"]
        return take

    def check(self, v: str, column: Column, kind: str, sample: bytes) -> list[str]:
        """Lines that make the variable `v` a cell of this kind, or raise."""
        if kind == "null":
            return [f"if {v} is not None: raise TypeError"]
        cell_type, declared = self.constant(_TYPE_OF_KIND[kind]), column.declared.name if column.declared else ""
        check = self.constant(column.check)
        checked = [f"if {v} is None or type({v} := {check}({v})) is not {cell_type}: raise TypeError"]
        if kind == "text":
            is_plain = f"{self.constant(PLAIN_TEXT[declared])}({v})" if declared in PLAIN_TEXT else f"{v}.isascii()"
            return [f"if type({v}) is not str or not {is_plain}:", *_indented(checked)]
        if kind == "int":
            bits = 32 if declared in ("SHORT", "INT") else 64
            return [f"if type({v}) is not int or {v}.bit_length() >= {bits}:", *_indented(checked)]
        if _TYPE_OF_KIND[kind] in column.own_types:
            return [f"if type({v}) is not {cell_type}:", *_indented(checked)]
        if kind in ("json", "binary"):  # These are copies, so a huge row stops before it has made them all.
            checked.append(f"if len({v}) >= {_ROW_BYTES_MAX}: raise ValueError")
        if kind == "json" and sample.startswith((b"{", b"[")) and len(sample) <= _JSON_CHARACTERS_MAX:
            is_alike = list(self._json_like(v, msgspec.json.decode(sample), is_in_list=False))
            if len(is_alike) <= _JSON_LINES_MAX:
                return ["try:", *_indented([*is_alike, f"{v} = encode({v})"]), "except Exception:", *_indented(checked)]
        return checked

    def _json_like(self, v: str, sample: object, *, is_in_list: bool) -> Iterator[str]:
        """Lines that raise unless `v` is plain JSON of the sample's shape, which bounds its depth and its size."""
        inner = f"{v}_"
        if isinstance(sample, dict):
            yield f"if type({v}) is not dict or len({v}) != {len(sample)}: raise TypeError"
            for key, item in sample.items():
                yield f"{inner} = {v}[{self.constant(key)}]"
                yield from self._json_like(inner, item, is_in_list=is_in_list)
        elif isinstance(sample, list):
            yield f"if type({v}) is not list or len({v}) > {0 if is_in_list else _JSON_ITEMS_MAX}: raise TypeError"
            if not is_in_list:
                yield f"for {inner} in {v}:"
                yield from _indented(self._json_like(inner, sample[0] if sample else None, is_in_list=True))
        else:
            is_scalar = f"type({v}) in scalars"
            is_short_text = f"type({v}) is str and len({v}) <= {_JSON_CHARACTERS_MAX}"
            either = (is_short_text, is_scalar) if isinstance(sample, str) else (is_scalar, is_short_text)
            yield f"if not ({' or '.join(either)}): raise TypeError"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
