"""JSON values as the log keeps them: compact UTF-8, with null for NaN and infinity."""

import json
import re

import msgspec

from oplog.model import JSON_DEPTH_MAX, STATE_BYTES_MAX

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_NOT_BRACKETS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[^"\[\]{}]+')
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_SHALLOW_BYTES_MAX = 2 * JSON_DEPTH_MAX
_TOO_DEEP = f"JSON is nested deeper than the limit of {JSON_DEPTH_MAX} levels; flatten it, or send it as text"
# For compiled checks, which make the first test of `json_text` themselves.
PLAIN_JSON = {"encode": _encode, "decode": _decode, "SHALLOW_BYTES_MAX": _SHALLOW_BYTES_MAX}


def json_text(value: object) -> bytes | None:
    """Takes exactly what `json.dumps` takes, and raises what it raises. None for a NaN that is the whole value."""
    try:
        text = _encode(value)
        # msgspec is many times faster, but also takes dates, sets and bytes. None of those comes back equal.
        is_plain = _decode(text) == value
        if is_plain and len(text) <= _SHALLOW_BYTES_MAX:
            return text
    except Exception:
        is_plain = False
    if not is_plain:
        text = _by_the_standard_library(value)
    _check_depth(text)
    return None if text == b"null" else text


def state_text(state: object) -> bytes:
    if not isinstance(state, dict):
        raise TypeError(f"a state must be a dict, not {type(state).__name__}")
    try:
        text = json.dumps(state).encode()
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if len(text) >= STATE_BYTES_MAX:
        raise ValueError(f"the state is past the limit of {STATE_BYTES_MAX >> 20} MB; keep only cursors in it")
    _check_depth(text)
    return text


def _by_the_standard_library(value: object) -> bytes:
    try:
        text = json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    # No destination takes half a surrogate pair, so it becomes U+FFFD.
    return _encode(json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


def _check_depth(text: bytes) -> None:
    if text.count(b"[") + text.count(b"{") <= JSON_DEPTH_MAX:
        return
    brackets = _NOT_BRACKETS.sub(b"", text).translate(_ONE_KIND_OF_BRACKET)
    for _ in range(JSON_DEPTH_MAX):
        brackets = brackets.replace(b"[]", b"")
        if not brackets:
            return
    raise ValueError(_TOO_DEEP)
