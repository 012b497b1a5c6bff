"""A pandas Series whose index is words: a column with labelled rows, or one row of a frame."""

from functools import cached_property
from typing import Any

from leastwise.data.joined import JoinedTables
from leastwise.data.options import ReadOptions
from leastwise.data.readers.frames import TABLE, open_frame
from leastwise.data.source import Request, Scan
from leastwise.runners.runner import Runner


class ColumnOrRow(JoinedTables):
    """Only the names that are asked for can tell: its own makes it a column, its labels a row."""

    def __init__(self, series: Any, options: ReadOptions) -> None:
        super().__init__(TABLE, [open_frame(series, options)], options)
        self._series = series

    def find(self, name: str) -> str | None:
        return super().find(name) or self._row.find(name)

    def scan(self, request: Request, runner: Runner, *, survey: bool = False) -> Scan:
        if {*request.wanted, *request.keep} <= self._column_set:
            return super().scan(request, runner, survey=survey)
        return self._row.scan(request, runner, survey=survey)

    @cached_property
    def _row(self) -> JoinedTables:
        row = {label: [cell] for label, cell in self._series.items()}
        return JoinedTables(TABLE, [open_frame(row, self.options)], self.options)
