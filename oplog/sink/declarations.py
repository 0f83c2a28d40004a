"""Reads table declarations in the form that a connector's `schema()` returns."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from oplog import model
from oplog.model import COLUMNS_MAX, ColumnType, Declaration, SourceTable
from oplog.sink.values import plain_text

_SIMPLE_TYPES = {value.name: value for value in vars(model).values() if isinstance(value, ColumnType)}
_DECIMAL_FORM = '{"type": "DECIMAL", "precision": 15, "scale": 2}'


def source_table(name: object, schema: object = None) -> SourceTable:
    return SourceTable(None if schema is None else _name(schema, "schema"), _name(name, "table"))


def declare(tables: Iterable[Mapping[str, Any]]) -> list[Declaration]:
    """Takes a list of `{table, schema?, primary_key?, columns?}`, and raises ValueError or TypeError if it is not."""
    if isinstance(tables, Mapping | str) or not isinstance(tables, Iterable):
        raise TypeError(f"it must return a list with a dict for each table, not {type(tables).__name__}")
    declared: dict[SourceTable, Declaration] = {}
    for number, entry in enumerate(tables, 1):
        if not isinstance(entry, Mapping) or "table" not in entry:
            raise ValueError(f"entry {number} must be a dict with the table's name under 'table'")
        table = source_table(entry["table"], entry.get("schema"))
        if table in declared:
            raise ValueError(f"table {table} is declared twice; keep one")
        declared[table] = Declaration(table, _key(table, entry), _columns(table, entry))
    return list(declared.values())


def _name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a {what}'s name must be a str, not {type(name).__name__}")
    if not name.strip():
        raise ValueError(f"a {what}'s name must not be empty")
    return plain_text(name)


def _column_name(table: SourceTable, name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a column's name in table {table} must be a str, not {type(name).__name__}")
    return plain_text(name)


def _key(table: SourceTable, entry: Mapping[str, Any]) -> list[str]:
    key = entry.get("primary_key", ())
    if isinstance(key, str) or not isinstance(key, Iterable):
        raise TypeError(f"primary_key of table {table} must be a list of column names, such as ['id']")
    return list(dict.fromkeys(_column_name(table, name) for name in key))


def _columns(table: SourceTable, entry: Mapping[str, Any]) -> dict[str, ColumnType]:
    columns = entry.get("columns", {})
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns of table {table} must be a dict of names and types, such as {{'id': 'LONG'}}")
    if len(columns) > COLUMNS_MAX:
        raise ValueError(f"table {table} is past the limit of {COLUMNS_MAX:,} columns; use a JSON column")
    return {
        _column_name(table, name): _column_type(f"column {name!r} of table {table}", spec)
        for name, spec in columns.items()
    }


def _column_type(column: str, spec: object) -> ColumnType:
    if isinstance(spec, str) and spec.upper() in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[spec.upper()]
    if not isinstance(spec, dict) or str(spec.get("type")).upper() != "DECIMAL":
        raise ValueError(f"{column} has the type {spec!r}. The types are {', '.join(_SIMPLE_TYPES)}, {_DECIMAL_FORM}")
    try:
        precision, scale = operator.index(spec["precision"]), operator.index(spec["scale"])
    except (KeyError, TypeError):
        raise ValueError(f"{column} needs a whole precision and scale, as in {_DECIMAL_FORM}") from None
    if precision < 1 or not 0 <= scale <= precision:
        raise ValueError(f"{column} needs a precision of 1 or more, and a scale from 0 up to the precision")
    return model.decimal(precision, scale)
