"""Objects for which Fivetran's SDK has no rule, and that it sends as their `str`. For some, that is garbage."""

import re
from typing import Any

from oplog.model import ROW_BYTES_MAX
from oplog.sink.json_text import CONTAINERS, ROW_TOO_LARGE, check_size, exact_json_text, json_text

BYTES = (bytes, bytearray, memoryview)

# These libraries are never imported here. Their missing values are known by their text.
_MISSING_TEXTS = frozenset({"nan", "NaN", "-NaN", "sNaN", "NaT", "<NA>", "--", "None"})
_LIBRARIES_WITH_MISSING_VALUES = frozenset({"decimal", "numpy", "pandas", "pyarrow"})
_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]{6,}>+")
_TO_LIST = ("tolist", "to_list", "to_pylist")


def text_of(value: Any) -> str | None:
    """Its `str`, or None if it stands for a missing value, as NaN, `pandas.NA` and `pandas.NaT` do."""
    if isinstance(value, CONTAINERS):
        check_size(value)
    text = str(value)
    if text in _MISSING_TEXTS and (isinstance(value, float) or _library_of(value) in _LIBRARIES_WITH_MISSING_VALUES):
        return None
    if text.startswith("<") and _ADDRESS.fullmatch(text):
        raise TypeError(f"got {type(value).__name__}, whose text is only its address; pass its data instead")
    return text


def is_numpy_bool(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_") and _library_of(value) == "numpy"


def is_numpy_number(value: Any) -> bool:
    return _library_of(value) == "numpy" and getattr(value, "shape", None) == () and value.dtype.kind in "iuf"


def is_array(value: Any) -> bool:
    """A numpy array, a Series, a DataFrame or the like. Its `str` leaves out the middle of a long one."""
    given = type(value)
    if not hasattr(given, "__len__"):
        return False
    if hasattr(given, "shape"):
        return isinstance(value.shape, tuple) and len(value.shape) > 0
    return any(hasattr(given, method) for method in _TO_LIST)


def array_as_json(array: Any) -> bytes | None:
    items = _as_list(array)
    try:
        return json_text(items)
    except TypeError:  # It may hold more arrays, or missing values.
        return exact_json_text(items, _inside_an_array)


def _as_list(array: Any) -> Any:
    # numpy would give the finest times as bare integers.
    if getattr(getattr(array, "dtype", None), "kind", "") in ("m", "M"):
        raise TypeError("got an array of times, which JSON cannot hold; pass a list of text")
    if isinstance(size := getattr(array, "size", 0), int) and 2 * size >= ROW_BYTES_MAX:
        raise ValueError(f"the array {ROW_TOO_LARGE}")
    for method in _TO_LIST:
        if hasattr(type(array), method):
            return getattr(array, method)()
    raise TypeError(f"got {type(array).__name__}, whose text leaves out values; pass a list or a dict")


def _inside_an_array(item: Any) -> Any:
    if is_array(item) and not isinstance(item, BYTES):
        check_size(items := _as_list(item))
        return items
    if not isinstance(item, BYTES) and text_of(item) is None:
        return None
    if is_numpy_number(item) or is_numpy_bool(item):
        return float(item) if item.dtype.kind == "f" else item.item()
    raise TypeError(f"got an array that holds {type(item).__name__}, which JSON cannot hold")


def _library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]
