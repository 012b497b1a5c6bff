"""The levels of a category in whose rows some outcome never occurs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.rows import Rows
from leastwise.families.family import Family
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.notes import counted, listing
from leastwise.numeric import Vector
from leastwise.solvers.problem import Problem
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.excerpt import Places

_MOST_NAMED = 3


@dataclass(frozen=True, slots=True, eq=False)
class _Cell:
    """The rows of one level, or of one combination of levels."""

    n_rows: int
    held: Vector  # how many of them hold each outcome
    first: Places


@dataclass(frozen=True, slots=True, eq=False)
class _Cells:
    cells: dict[tuple[int, ...], _Cell]

    def merge(self, other: Self) -> Self:
        cells = dict(self.cells)
        for key, new in other.cells.items():
            old = cells.get(key)
            cells[key] = (
                _Cell(old.n_rows + new.n_rows, old.held + new.held, old.first) if old else new
            )
        return type(self)(cells)


def one_sided_levels(problem: Problem, inputs: Sequence[str]) -> str:
    """Sentences on such levels of these inputs or, failing that, on such combinations of them."""
    categories = [
        category
        for category in problem.design.categories
        if set(column_names(parse_expression(category.expression))) <= set(inputs)
    ]
    text = "".join(_described(problem, [category]) for category in categories[:_MOST_NAMED])
    return _described(problem, categories) if categories[1:] and not text else text


def _described(problem: Problem, categories: list[Category]) -> str:
    step = partial(_tally, problem.family, problem.rows.encoder, categories)
    cells = problem.rows.dataset.reduce(step, chunk_rows(1), "Checking").cells
    found = [(key, cell) for key, cell in sorted(cells.items()) if not cell.held.all()]
    text = ""
    for key, cell in found[:_MOST_NAMED]:
        levels = [f'{c.name} is "{c.levels[j]}"' for c, j in zip(categories, key, strict=True)]
        first = "the first at " if cell.n_rows > 1 else ""
        text += (
            f" Where {listing(levels)} ({counted(cell.n_rows, 'row')}, {first}"
            f"{cell.first.locate(0)}), {_outcome(problem, cell)}."
        )
    if len(found) > _MOST_NAMED:
        text += f" Likewise for {counted(len(found) - _MOST_NAMED, 'more level')}."
    return text


def _outcome(problem: Problem, cell: _Cell) -> str:
    classes = problem.design.classes
    if classes is None:
        return f"{problem.design.output_names[0]} is always {1 if cell.held[1] else 0}"
    present, absent = np.flatnonzero(cell.held), np.flatnonzero(cell.held == 0)
    if problem.family.orders_classes:
        present = -present  # its two outcomes are the ends
    if len(present) == 1:
        return f'{classes.name} is always "{classes.levels[present[0]]}"'
    return f'{classes.name} is never "{classes.levels[absent[0]]}"'


def _tally(family: Family, encoder: Encoder, categories: list[Category], rows: Rows) -> _Cells:
    held = family.outcomes(encoder.responses(rows))
    assert held is not None
    codes = np.array([category.codes(rows) for category in categories]).T
    keys, firsts, which = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    totals = np.zeros((len(keys), held.shape[1]))
    np.add.at(totals, which.ravel(), held)
    places = [Places.of(rows.block, rows.indices[[first]]) for first in firsts]
    cells = map(_Cell, np.bincount(which.ravel()).tolist(), totals, places)
    return _Cells(dict(zip(map(tuple, keys.tolist()), cells, strict=True)))
