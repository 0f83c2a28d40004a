"""`_fivetran_id`, the key of a table that has none. Stored tables depend on this hash: it must never change."""

from collections.abc import Sequence
from itertools import groupby

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.arrow import evaluate
from replay.rules.lane import Lane


def row_ids(lanes: Sequence[Lane], row_count: int) -> pa.Array:
    """The first 128 bits, in hex, of the SHA-256 of `<bytes>:<name><bytes>:<text>` for each value, in name order."""
    pairs = [pa.repeat("", row_count)]
    for name, own in groupby(sorted(lanes, key=lambda lane: lane.source), lambda lane: lane.source):
        text = pc.coalesce(*map(_as_the_sdk_sends_it, own))
        length = pc.binary_length(text).cast(pa.string())
        pairs.append(pc.binary_join_element_wise(f"{len(name.encode())}:{name}", length, ":", text, "").fill_null(""))
    return evaluate("sha256(c0)[:32]", pc.binary_join_element_wise(*pairs, ""))


def _as_the_sdk_sends_it(lane: Lane) -> pa.Array:
    if lane.kind == "json":
        return _with_sorted_keys(lane.values)
    if lane.kind == "text" and lane.declared and lane.declared.is_decimal:
        return lane.values
    text = lane.text()
    if lane.kind == "float":
        return pc.replace_substring(text, "inf", "Infinity")
    if model.UTC_DATETIME in (lane.declared, lane.held_as):
        return pc.replace_substring(text, "000Z", "Z")
    return text


def _with_sorted_keys(values: pa.Array) -> pa.Array:
    """All the documents go through msgspec in one call, as lines; compact JSON holds no line break."""
    column = pa.ListArray.from_arrays([0, len(values)], values.fill_null("null"))
    documents = msgspec.json.Decoder().decode_lines(pc.binary_join(column, "\n")[0].as_buffer())
    lines = msgspec.json.Encoder(order="sorted").encode_lines(documents)
    return pc.if_else(values.is_valid(), pc.split_pattern(pa.array([lines[:-1]], pa.string()), "\n").values, values)
