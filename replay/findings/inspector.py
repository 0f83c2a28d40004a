"""Looks over the fold's shoulder, and gathers what the findings of a run are made of."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

from oplog.log.records import Finding
from oplog.model import ROW_ID, STRING, TableName
from replay.findings import keys
from replay.findings.tally import Tally
from replay.findings.values import suspects
from replay.fold.naming import Column, NamedBlock
from replay.fold.staging import Staging
from replay.fold.survey import Survey
from replay.fold.workspace import Workspace
from replay.rules.declared import DeclaredTable
from replay.rules.inference import looks_typed
from writers.protocol import Shape
from writers.spool import Spool

_Place = tuple[TableName, str | None]  # A column, or with None the table itself.


class Inspector:
    """Each fold gets a fresh one, which joins the run's only if the fold commits, so that no retry counts twice."""

    def __init__(self) -> None:
        self._tally = Tally()
        self._spellings: dict[_Place, Counter[str]] = defaultdict(Counter)
        self._upserts: Counter[TableName] = Counter()
        self._new_columns: dict[_Place, None] = {}
        self._with_values: set[_Place] = set()

    def see_block(self, survey: Survey, shape: Shape, named: NamedBlock) -> None:
        table, block = survey.table, named.block
        self._spellings[table, None][str(block.table)] += len(block)
        if block.operation == "upsert":
            self._upserts[table] += len(block)
            if named.hashed_lanes is not None:
                self._tally.add("keyless_table", table, ROW_ID, len(block), ", ".join(named.columns))
        for name, column in named.columns.items():
            self._spellings[table, name].update({source: rows.true_count for source, rows in column.given.items()})
            if column.nan_count:
                self._tally.add("nan_as_null", table, name, column.nan_count, "NaN")
            if not survey.stored or name not in survey.stored.columns:
                self._new_columns[table, name] = None
            for lane in column.lanes:
                self._with_values.add((table, name))
                for kind, values in suspects(lane, shape.columns[name]):
                    if len(values):
                        self._tally.add(kind, table, name, len(values), repr(values[0].as_py()))
            if _is_widened_to_text(survey, shape, name, column):
                for text in (lane.text().drop_null() for lane in column.lanes):
                    self._tally.add("widened_to_text", table, name, len(text), repr(text[0].as_py()))

    def see_staged(
        self, survey: Survey, staged: Staging, stored: Spool, repeats_keys: bool, workspace: Workspace
    ) -> None:
        if not survey.stored and survey.declared:
            self._new_columns.update(dict.fromkeys((survey.table, name) for name in survey.declared.columns))
        conflicts = keys.conflicting_upserts(workspace, staged) if repeats_keys else ()
        unmatched = keys.unmatched_patches(workspace, staged, stored) if staged.patches else ()
        for kind, count, example in chain(conflicts, unmatched):
            self._tally.add(kind, survey.table, ", ".join(staged.shape.key), count, example)

    def join(self, other: "Inspector") -> None:
        self._tally.add_all(other._tally)
        for place, spellings in other._spellings.items():
            self._spellings[place].update(spellings)
        self._upserts.update(other._upserts)
        self._new_columns.update(other._new_columns)
        self._with_values |= other._with_values

    def findings(self, declared: Mapping[TableName, DeclaredTable]) -> list[Finding]:
        tally = Tally()
        tally.add_all(self._tally)
        written = {table: spellings for (table, column), spellings in self._spellings.items() if column is None}
        if unwritten := [str(table.source) for name, table in declared.items() if name not in written]:
            for table in sorted(written.keys() - declared.keys()):
                tally.add("undeclared_table", table, None, written[table].total(), f"declared: {', '.join(unwritten)}")
        for (table, column), spellings in self._spellings.items():
            # Checks at the call go by the exact spelling, so the declared one counts too.
            names = {*spellings, *([str(declared[table].source)] if column is None and table in declared else [])}
            if len(names) > 1:
                tally.add("merged_names", table, column, spellings.total(), ", ".join(map(repr, sorted(names))))
        for table, column in self._new_columns:
            if (table, column) not in self._with_values and column != ROW_ID and self._upserts[table]:
                tally.add("always_null", table, column, self._upserts[table], "NULL")
        return list(tally)


def _is_widened_to_text(survey: Survey, shape: Shape, name: str, column: Column) -> bool:
    """It becomes STRING here, although it had another type, or most of its undeclared text has one."""
    if shape.columns.get(name) != STRING or (survey.stored and survey.stored.columns.get(name) == STRING):
        return False
    texts = [
        lane.values for lane in column.lanes if lane.kind == "text" and not lane.declared and name not in shape.key
    ]
    return survey.mixes_types(name) or any((typed := looks_typed(t)).true_count > typed.false_count for t in texts)
