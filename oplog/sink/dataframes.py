"""The columns of what `upsert_many` is given. pandas and polars are never imported here.

A column stays a list of Python's objects wherever Arrow would change it: Arrow gives every dict the keys of all the
others, makes an int among floats a float, and holds a period as the integer that pandas keeps for it.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Values: TypeAlias = pa.ChunkedArray | list[Any]

_TAKES = "upsert_many takes an Arrow table, batch or stream, a DataFrame, or a dict of columns"
# Arrow holds a list of one of these types as it is.
_KEPT_BY_ARROW = frozenset({str, bytes, bool, int, float, date})
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
# A decoded dictionary may be past the 2 GB at which the offsets of plain text and binary end.
_ROOMY = _VIEWS | {"string": pa.large_string(), "binary": pa.large_binary()}


def columns_of(data: Any, declared: Mapping[str, object]) -> list[tuple[str, Values]]:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        pairs = [(str(name), series) for name, series in data.items()]
    elif hasattr(data, "get_columns"):
        pairs = [(series.name, series) for series in data.get_columns()]
    elif isinstance(data, Mapping):
        pairs = [(str(name), column) for name, column in data.items()]
    else:
        table = _as_table(data)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    return [(name, _values(column, name in declared)) for name, column in pairs]


def first_rows(data: Any, count: int) -> tuple[Any, int]:
    """At most so many rows, in a form that `upsert_many` takes, and how many they are."""
    if isinstance(data, Mapping):
        columns = {name: values[:count] for name, values in data.items()}
        return columns, max(map(len, columns.values()), default=0)
    rows = data.head(count) if hasattr(data, "head") else _as_table(data).slice(0, count)
    return rows, len(rows)


def python_values(array: pa.Array) -> list[Any]:
    if "extension<pandas." in str(array.type):
        raise TypeError("got periods or intervals of pandas inside a nested column; convert them to text")
    values: list[Any] = array.to_pylist()
    return [_with_maps_as_dicts(value, array.type) for value in values] if "map<" in str(array.type) else values


def _as_table(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):  # `pyarrow.table` would import pandas, to ask whether it is a DataFrame.
        return data
    if not hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__arrow_c_array__"):
        raise TypeError(f"{_TAKES}, not {type(data).__name__}")
    return pa.table(data)


def _values(column: Any, is_declared: bool) -> Values:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _from_arrow(column)
    if hasattr(column, "iloc"):
        return _from_pandas(column, is_declared)
    if hasattr(column, "to_arrow"):
        # polars gives Arrow the addresses of Python's objects, and has integers that Arrow lacks.
        if str(column.dtype) in ("Object", "Int128", "UInt128"):
            return _from_objects(column.to_list(), is_declared)
        return _from_arrow(column.to_arrow())
    if isinstance(column, str | bytes | Mapping) or not isinstance(column, Iterable):
        raise TypeError(f"{_TAKES}, but this dict looks like one row; use upsert")
    is_typed = getattr(column, "ndim", 0) == 1 and str(getattr(column, "dtype", "object")) != "object"
    return _from_arrow(pa.array(column)) if is_typed else _from_objects(list(column), is_declared)


def _from_pandas(series: Any, is_declared: bool) -> Values:
    # Arrow would give a duration back as Python's, whose text is not that of pandas.
    dtype = getattr(series.dtype, "categories", series).dtype
    if str(dtype) != "object" and dtype.kind != "m":
        with suppress(pa.ArrowException, TypeError, ValueError):
            return _from_arrow(pa.array(series))
    return _from_objects(_objects_in(series), is_declared)


def _objects_in(series: Any) -> list[Any]:
    """As pandas gives them in its rows, but with None for whatever it takes for missing."""
    values = series.reset_index(drop=True).to_dict().values()
    return [None if is_missing else value for value, is_missing in zip(values, series.isna(), strict=True)]


def _from_objects(values: list[Any], is_declared: bool) -> Values:
    types = set(map(type, values)) - {type(None)}
    # Undeclared decimals and times keep their types, which needs Arrow to give them all one scale, or one zone.
    has_own_type = not is_declared and (types == {Decimal} or (types == {datetime} and _are_alike_in_zone(values)))
    if has_own_type or (len(types) == 1 and types <= _KEPT_BY_ARROW):
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            return _from_arrow(pa.array(values))
    return values


def _are_alike_in_zone(times: list[datetime | None]) -> bool:
    return len({time.tzinfo is None for time in times if time is not None}) == 1


def _from_arrow(column: pa.Array | pa.ChunkedArray) -> Values:
    """In a layout that every kernel takes, and whose slices know their own size."""
    chunked = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    given = chunked.type
    if getattr(given, "extension_name", "").startswith("pandas."):
        return _objects_in(chunked.to_pandas())
    if pa.types.is_dictionary(given) and chunked.num_chunks:
        roomy = _ROOMY.get(str(given.value_type), given.value_type)
        return _from_arrow(
            pa.chunked_array([part.dictionary.cast(roomy).take(part.indices) for part in chunked.chunks])
        )
    if pa.types.is_run_end_encoded(given):
        return _from_arrow(pc.run_end_decode(chunked))
    return chunked.cast(_VIEWS[str(given)]) if str(given) in _VIEWS else chunked


def _with_maps_as_dicts(value: Any, given: pa.DataType) -> Any:
    """Arrow gives a map as a list of pairs, but it is an object in JSON."""
    if value is None:
        return None
    if pa.types.is_map(given):
        return {_as_key(key): _with_maps_as_dicts(item, given.item_type) for key, item in value}
    if pa.types.is_struct(given):
        return {field.name: _with_maps_as_dicts(value[field.name], field.type) for field in given}
    return [_with_maps_as_dicts(item, given.value_type) for item in value] if isinstance(value, list) else value


def _as_key(key: Any) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)
