"""Reads the JSON objects that users save: configuration, state and destination files."""

import json
from pathlib import Path
from typing import Any

from oplog.errors import OplogError

FILE_BYTES_MAX = 64 << 20


def read_object(path: Path, what: str, *, blank_is_empty: bool = False) -> dict[str, Any]:
    value = read_value(path, what, blank_is_empty=blank_is_empty)
    if not isinstance(value, dict):
        raise OplogError(f"the {what} file {path} must hold a JSON object, not {kind_of(value)}.")
    return value


def read_value(path: Path, what: str, *, blank_is_empty: bool = False) -> object:
    """The JSON in a file or pipe. Errors never quote the file, since it may hold credentials."""
    try:
        with path.open("rb") as file:
            content = file.read(FILE_BYTES_MAX + 1)
    except FileNotFoundError:
        raise OplogError(f"cannot find the {what} file {path}. Check the path.") from None
    except OSError as error:
        raise OplogError(f"cannot read the {what} file {path}: {error.strerror}.") from None
    if len(content) > FILE_BYTES_MAX:
        raise OplogError(f"the {what} file {path} is larger than {FILE_BYTES_MAX >> 20} MB. Check the path.")
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if blank_is_empty and not error.doc.strip():
            return {}
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
        raise OplogError(f"the {what} file {path} is not valid JSON: {cause}. Mend it, and try again.") from None
    except UnicodeDecodeError:
        raise OplogError(f"the {what} file {path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError):
        raise OplogError(f"the {what} file {path} is nested too deeply, or has too long a number.") from None


def kind_of(value: object) -> str:
    kinds = {type(None): "null", bool: "true or false", str: "a string", list: "a list", dict: "an object"}
    return kinds.get(type(value), "a number")
