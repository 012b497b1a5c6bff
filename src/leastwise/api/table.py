"""Tables: `read` and `inspect`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from leastwise.api.running import Running, runner_for
from leastwise.data.open import open_table
from leastwise.data.options import ReadOptions
from leastwise.data.source import Source
from leastwise.data.types.dates import STRPTIME_LAST_YEAR
from leastwise.design.filters.where import FilteredSource
from leastwise.errors import LeastwiseError, OptionError
from leastwise.formula.parse import parse_condition
from leastwise.model.document import plain
from leastwise.model.fitted import Markers
from leastwise.render.text import terminal_width
from leastwise.runners.runner import Runner

if TYPE_CHECKING:
    from leastwise.data.inspect import Inspection as Facts


class Table:
    """Data, with the options to read it by. It is opened when it is first used."""

    def __init__(self, data: Any, options: ReadOptions, where: str | None = None) -> None:
        if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
            options = replace(options, as_given=True)
        self._data, self._options, self._where = data, options, where
        self._opened: Source | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._source().columns

    def __repr__(self) -> str:
        return repr(self._source())

    def _source(self, runner: Runner | None = None) -> Source:
        if self._opened is None:
            source = open_table(self._data, self._options, runner)
            self._opened = source if self._where is None else FilteredSource(source, self._where)
        return self._opened


def read(
    data: Any,
    *,
    na: Sequence[str | float] = (),
    not_na: Sequence[str] = (),
    sheet: str | int | None = None,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    date_format: str | None = None,
    totals: str | None = None,
    spellings: str | None = None,
    last_year: int | None = None,
    where: str | Sequence[str] | None = None,
) -> Table:
    """Say what a table cannot say itself. Pass the result wherever data is expected.

    `data` is a path, a folder, a glob, a list of paths, "-" for standard input, a pandas, Polars
    or Arrow table, or a dict of columns. `na` lists further values that mean missing (a number
    matches by value), `not_na` those that do not, and `names` the columns of a file with no header.
    `totals` ("drop" or "keep") settles rows that add up to others, `spellings` ("merge" or "keep")
    levels such as m and M, and `last_year` the century of two-digit years.
    `where` keeps only the rows in which a condition is true, as in 'age >= 18 & sex == "f"', or
    in which each of a list of conditions is.
    """
    layout = sheet, names, sep, decimal, encoding, skip
    options = ReadOptions(na, not_na, *layout, date_format, totals, spellings, last_year)
    return Table(data, options, _all_of(where))


def as_given(columns: Mapping[str, Any]) -> Table:
    """A table of a program's arrays, which are searched neither for totals nor for codes."""
    options = ReadOptions(spellings="keep", last_year=STRPTIME_LAST_YEAR, as_given=True)
    return Table(columns, options)


def _all_of(where: object) -> str | None:
    """One condition that is true where all of those given are."""
    conditions = where if isinstance(where, list | tuple) else [] if where is None else [where]
    for condition in conditions:
        if not isinstance(condition, str):
            raise OptionError(
                f'where must be text, such as "age >= 18", not {type(condition).__name__}.'
            )
        parse_condition(condition)  # alone, so that an error shows it as it was typed
    if len(conditions) > 1:
        return " & ".join(f"({condition})" for condition in conditions)
    return str(conditions[0]) if conditions else None


def source_of(data: Any, markers: Markers | None = None, runner: Runner | None = None) -> Source:
    """With a model's `markers` added to the table's own, which win where they disagree."""
    table = data if isinstance(data, Table) else read(data)
    if markers is None or markers == Markers():
        return table._source(runner)
    options = table._options
    na = [marker for marker in markers.na if marker not in options.not_na]
    not_na = [marker for marker in markers.not_na if marker not in options.na]
    merged = replace(options, na=(*options.na, *na), not_na=(*options.not_na, *not_na))
    return Table(table._data, merged, table._where)._source(runner)


@contextmanager
def opened(
    data: Any, running: Running, markers: Markers | None = None, *, selecting: bool = False
) -> Iterator[tuple[Source, Runner]]:
    """The table and a runner. An error within learns which of its words are the user's own."""
    source = None
    try:
        with runner_for(running) as runner:
            source = source_of(data, markers, runner)
            yield source, runner
    except LeastwiseError as error:
        path = data._data if isinstance(data, Table) else data
        names = [str(path)] if isinstance(path, str | os.PathLike) else []
        names += [source.name, *source.columns] if source is not None else []
        error.names = tuple(name for name in names if name in error.message)
        error.selecting = selecting
        raise


def markers_of(data: Any) -> Markers:
    if not isinstance(data, Table):
        return Markers()
    return Markers(tuple(data._options.na), tuple(data._options.not_na))


class Inspection:
    """How a table was read, and what each column holds. Print it, or take `to_dict()`."""

    def __init__(self, facts: "Facts") -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        return plain(self._facts)

    def __repr__(self) -> str:
        from leastwise.render.inspection import inspection_text

        return inspection_text(self._facts, terminal_width())


def inspect(data: Any, **running: Unpack[Running]) -> Inspection:
    """Read a whole table and describe it. A column that a fit would refuse is shown with why."""
    from leastwise.data.inspect import inspect_table

    with opened(data, running) as (source, runner):
        return Inspection(inspect_table(source, runner))
