"""The log's operations as a table: the view `oplog.ops`."""

import json
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from oplog.arrow import evaluate
from oplog.log.checkpoints import LoggedCheckpoint
from oplog.log.reader import Log
from replay.fold.blocks import Block, read_blocks
from replay.postmortem.outcomes import by_outcome
from replay.rules.lane import Lane

SCHEMA = pa.schema(
    [
        ("run", pa.int64()),
        ("checkpoint", pa.int64()),
        ("seq", pa.int64()),
        ("op", pa.string()),
        ("table_name", pa.string()),
        ("data", pa.string()),
        ("outcome", pa.string()),
    ]
)


def operation_batches(log: Log) -> Iterator[pa.RecordBatch]:
    """In no order within a run; `seq` gives it."""
    for outcome, alike in by_outcome(log):
        run = alike[0].opening.run
        for block in blocks_of(alike):
            count = len(block)
            checkpoints = block.checkpoint if alike[0].number else pa.nulls(count, pa.int64())
            op, table, became = (pa.repeat(text, count) for text in (block.operation, str(block.table), outcome))
            yield pa.record_batch(
                [pa.repeat(run, count), checkpoints, block.seq, op, table, as_json(block), became], SCHEMA
            )
        truncates = [
            (
                run,
                checkpoint.number or None,
                t.seq,
                "truncate",
                str(t.table),
                json.dumps({"deferred": t.deferred}),
                outcome,
            )
            for checkpoint in alike
            for t, _ in checkpoint.operations.truncates
        ]
        if truncates:
            yield pa.record_batch(list(map(list, zip(*truncates, strict=True))), SCHEMA)


def blocks_of(checkpoints: Iterable[LoggedCheckpoint]) -> Iterator[Block]:
    frames = ((checkpoint.number, frame) for checkpoint in checkpoints for frame in checkpoint.operations.rows)
    return read_blocks(frames, lambda table, checkpoint: True)


def as_json(block: Block) -> pa.Array:
    """Each row as it was emitted, as a JSON object. Binary is base64, and NaN and infinity are strings."""
    members = [pa.repeat("", len(block))]
    for (kind, source), values in block.lanes.items():
        name = f",{json.dumps(source, ensure_ascii=False)}:"
        members.append(pc.binary_join_element_wise(name, _json_values(kind, values), "").fill_null(""))
    return pc.binary_join_element_wise("{", pc.ascii_ltrim(pc.binary_join_element_wise(*members, ""), ","), "}", "")


def _json_values(kind: str, values: pa.Array) -> pa.Array:
    if kind == "null":
        return pc.if_else(values, "null", "")
    kind = "float" if kind == "whole" else kind
    text = Lane("", kind, values, None).text()
    if kind == "float":
        return pc.replace_substring_regex(text, r"^(-?(?:inf|nan))$", r'"\1"')
    return text if kind in ("bool", "int", "json") else evaluate("to_json(c0)", text)
