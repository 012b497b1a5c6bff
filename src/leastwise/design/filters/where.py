"""--where: a table cut down to the rows that meet a condition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.data.block import Block, ColumnType, rows_of
from leastwise.data.source import R, Request, Scan, Source, Want
from leastwise.design import expression
from leastwise.design.blocks import ChangedPart
from leastwise.design.conditions import typed
from leastwise.design.filters.row_filter import RowFilter
from leastwise.errors import FormulaError
from leastwise.formula.hints import refuse_foreign
from leastwise.formula.parse import parse_condition
from leastwise.formula.syntax import (
    Name,
    Node,
    children,
    column_names,
    is_call,
    is_condition,
    unparse,
)
from leastwise.formula.terms import bind_names, column_uses
from leastwise.notes import Note
from leastwise.runners.runner import Runner


class FilteredSource(Source):
    """The rows in which the condition is true. One that a gap leaves undecided is left out."""

    def __init__(self, source: Source, condition: str) -> None:
        self.name, self.columns, self._source = source.name, source.columns, source
        self.index_columns, self.inputs = source.index_columns, source.inputs
        node = parse_condition(condition)
        refuse_foreign(node)
        expression.check(node)
        node = bind_names(node, source.resolve)
        self._condition = children(node)[0] if is_call(node, "I") else node

    def __repr__(self) -> str:
        return f"{self._source!r} where {unparse(self._condition)}"

    def contact_columns(self, columns: Sequence[str]) -> dict[str, str]:
        # With those of the condition, so that a query need not run again for them.
        return self._source.contact_columns([*columns, *column_names(self._condition)])

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        whole = self._source.scan(self._widened(request), runner, survey=survey)
        return self._filtered(whole, request)

    def run(self, request: Request, runner: Runner, work: Callable[[Scan], R]) -> R:
        subset = partial(self._filtered, request=request)
        widened = replace(self._widened(request), subset=subset)
        return self._source.run(widened, runner, lambda scan: work(subset(scan)))

    def _widened(self, request: Request) -> Request:
        """With the columns that the condition reads."""
        wanted: dict[str, Want] = dict(request.wanted)
        for name, as_levels in column_uses(self._condition):
            wanted.setdefault(name, "category" if as_levels else "infer")
        compared = request.compared.union(column_names(self._condition))
        return replace(request, wanted=wanted, compared=compared)

    def _filtered(self, scan: Scan, request: Request) -> Scan:
        condition, read = self._condition, dict.fromkeys(column_names(self._condition))
        types = {name: scan.types[name] for name in read}
        _check(condition, types)
        keep = partial(_kept_rows, condition, RowFilter.of(types), tuple(request.wanted))
        note = Note("read-as", f"Kept only the rows where {unparse(condition)}.", tuple(read))
        wanted = {name: t for name, t in scan.types.items() if name in request.wanted}
        parts = [ChangedPart(part, keep) for part in scan.parts]
        return replace(scan, types=wanted, parts=parts, notes=(*scan.notes, note), costly=True)


def _check(condition: Node, types: Mapping[str, ColumnType]) -> None:
    is_boolean = isinstance(condition, Name) and types[condition.name].kind == "boolean"
    if not (is_condition(condition) or is_boolean) or not any(column_names(condition)):
        raise FormulaError(
            f"--where needs a condition on a column, and {unparse(condition)} is none.\n"
            """Write it as in --where 'age >= 18 & sex == "female"'."""
        )
    typed(condition, {name: found.kind for name, found in types.items()})


def _kept_rows(condition: Node, reader: RowFilter, columns: Sequence[str], block: Block) -> Block:
    kept = np.flatnonzero(reader.all_rows(replace(block, matrix=None)).evaluate(condition) == 1)
    return rows_of(block, kept, columns, filtered=block.n_rows - len(kept))
