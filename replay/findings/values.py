"""Findings that one lane's values show."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from oplog import model
from oplog.model import ColumnType
from replay.rules.canonical import as_it_reads
from replay.rules.lane import Lane

_MISSING_MARKERS = ["<NA>", "NaT", "nan"]


def suspects(lane: Lane, column_type: ColumnType) -> Iterator[tuple[str, pa.Array]]:
    """Kinds of finding, each with the values that show it, if any."""
    values = lane.values
    if lane.kind == "text" and column_type == model.STRING:
        if pc.min(pc.binary_length(values)).as_py() <= max(map(len, _MISSING_MARKERS)):
            yield "missing_as_text", values.filter(pc.is_in(values, pa.array(_MISSING_MARKERS)))
    elif lane.kind == "text" and column_type == model.DOUBLE:
        yield "text_changed", values.filter(pc.match_substring_regex(values, r"\.[0-9]+0$"))
    elif lane.kind == "json":
        strings = values.filter(pc.starts_with(values, '"'))
        if len(strings):
            yield "json_encoded_twice", strings.filter(pc.match_substring_regex(strings, r'^"(\{.*\}|\[.*\])"$'))
    elif lane.kind == "float" and lane.declared != model.DOUBLE:
        inexact = values.filter(pc.not_equal(values.cast(pa.float32()).cast(pa.float64()), values))
        # 19.99 is not exact in 32 bits either, but it reads back as 19.99.
        read_back = as_it_reads(inexact.cast(pa.float32()))
        yield "float_rounded", inexact.filter(pc.not_equal(read_back, inexact))
