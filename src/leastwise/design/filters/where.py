"""--where: a table cut down to the rows that meet a condition."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.block import Block, ColumnType, rows_of
from leastwise.data.source import R, Request, Scan, Source, Want
from leastwise.design import expression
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
from leastwise.runners.runner import Loadable, Runner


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
        return self._filtered(
            self._source.scan(self._widened(request), runner, survey=survey), request
        )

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
        row_filter = RowFilter.of(types, None)
        note = Note("read-as", f"Kept only the rows where {unparse(condition)}.", tuple(read))
        return replace(
            scan,
            types={name: t for name, t in scan.types.items() if name in request.wanted},
            parts=[
                _FilteredPart(p, condition, row_filter, tuple(request.wanted)) for p in scan.parts
            ],
            notes=(*scan.notes, note),
            costly=True,
        )


def _check(condition: Node, types: Mapping[str, ColumnType]) -> None:
    is_boolean = isinstance(condition, Name) and types[condition.name].kind == "boolean"
    if not (is_condition(condition) or is_boolean) or not any(column_names(condition)):
        raise FormulaError(
            f"--where needs a condition on a column, and {unparse(condition)} is none.\n"
            """Write it as in --where 'age >= 18 & sex == "female"'."""
        )
    typed(condition, {name: found.kind for name, found in types.items()})


@dataclass(frozen=True, slots=True)
class _FilteredPart:
    part: Loadable[Block]
    condition: Node
    row_filter: RowFilter
    wanted: tuple[str, ...]

    def load(self) -> Block:
        block = self.part.load()
        rows = next(self.row_filter.cut(replace(block, matrix=None), max(block.n_rows, 1)))
        kept = np.flatnonzero(rows.evaluate(self.condition) == 1)
        return rows_of(block, kept, self.wanted, filtered=block.n_rows - len(kept))
