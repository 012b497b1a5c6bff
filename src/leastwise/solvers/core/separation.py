"""Whether some direction ranks no outcome above one that a row holds: then no finite fit exists.

That is a linear programme with a constraint for each row and rival outcome. It is solved on a few
of them, a pass adds those that the answer violates most, and so on: memory stays flat.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.usage import columns_by_input
from leastwise.errors import FitError
from leastwise.families import make_family
from leastwise.families.family import Family
from leastwise.formula.parse import names_in
from leastwise.notes import counted, listing
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.solvers.problem import Problem
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.dataset import chunk_rows
from leastwise.summary.excerpt import Places
from leastwise.summary.sums import Sums

_ADDED_PER_PASS, _MOST_NAMED = 300, 3
# A margin this far below 0, as a share of the typical score, is an overlap and not rounding.
_SLACK = 1e-10


def refuse_if_separated(problem: Problem) -> None:
    """Raise a FitError that names the inputs at fault, if the best coefficients are infinite."""
    family = problem.family
    if not family.separated:
        return
    batches = problem.rows.batches
    if family.orders_classes:
        separation = Separation(batches.mapped(_at_thresholds), make_family("binomial"))
    else:
        separation = Separation(batches, family)
    direction = separation.direction()
    if direction is None:
        return
    names, where = [], ""
    if not problem.for_validation:
        groups = columns_by_input(problem.design)
        masks = (np.isin(np.arange(len(direction)), group) for group in groups.values())
        direction = separation.fewest(direction, masks)
        names = [name for name, group in groups.items() if direction[group].any()]
        where = _one_sided_levels(problem, names)
    firth = " or --firth" if family.models_classes and problem.n_predictors == 1 else ""
    merge = ", or merge rare levels" if where else ""
    raise FitError(
        f"{family.separated.format(listing(names or ['the intercept']))}, so the best "
        f"coefficients are infinite.{where}\nAdd --ridge 1{firth} for a finite fit{merge}. If a "
        "column gives the answer away, leave it out."
    )


class Separation:
    """The search for separating directions in some rows."""

    def __init__(self, batches: Batches, family: Family) -> None:
        self._family = family
        # One far value sways neither a column's geometric mean nor a row that has the length 1.
        logs, filled = batches.reduce(_log_sizes, "Checking").parts
        self._scale = np.exp(logs / np.maximum(filled, 1))[:, None]
        self._batches = batches.mapped(partial(_shortened, self._scale))
        total, count = self._batches.reduce(partial(_totals, family), "Checking").parts
        self._mean_margin = total / count / self._scale
        self._constraints = np.empty((0, total.size))

    def direction(self, allowed: Mask | None = None) -> Matrix | None:
        """Separating coefficients of the allowed columns, few if possible, or None."""
        from scipy.optimize import linprog

        shape = self._mean_margin.shape
        free = np.broadcast_to(True if allowed is None else allowed[:, None], shape).ravel()
        goal = self._mean_margin.ravel()[free]
        if not goal.any():
            return None
        goal = goal / np.abs(goal).max()
        for _ in range(200):
            # The least 1-norm, of d = u - v with u, v >= 0, for a fixed total margin.
            margins = self._constraints[:, free]
            found = linprog(
                np.ones(2 * len(goal)),
                A_ub=np.hstack([-margins, margins]),
                b_ub=np.zeros(len(margins)),
                A_eq=np.concatenate([goal, -goal])[None],
                b_eq=[1],
                options={"primal_feasibility_tolerance": 1e-10},
            )
            if found.x is None:
                return None
            scaled = np.zeros(free.shape)
            scaled[free] = found.x[: len(goal)] - found.x[len(goal) :]
            direction: Matrix = scaled.reshape(shape) / np.abs(scaled).max() / self._scale
            worst = self._batches.reduce(partial(_worst, self._family, direction), "Checking")
            if not len(worst.margins):
                return direction
            added = (worst.constraints / self._scale).reshape(len(worst.margins), -1)
            grown = np.unique(np.vstack([self._constraints, added]), axis=0)
            if len(grown) == len(self._constraints):
                # What is left is the programme's own tolerance.
                return direction if worst.margins[0] > -100 * _SLACK else None
            self._constraints = grown
        return None

    def fewest(self, direction: Matrix, groups: Iterable[Mask]) -> Matrix:
        """A separating direction that needs none of the groups of columns that it can spare."""
        groups = list(groups)
        allowed = np.ones(len(direction), bool)
        used = np.abs(direction * self._scale).max(axis=1)
        for group in sorted(groups, key=lambda group: used[group].max(initial=0)):
            spared = direction if not direction[group].any() else self.direction(allowed & ~group)
            if spared is not None:
                allowed, direction = allowed & ~group, spared
        return direction


@dataclass(frozen=True, slots=True, eq=False)
class _Worst:
    margins: Vector
    constraints: Matrix  # each is columns by scores

    def merge(self, other: Self) -> Self:
        margins = np.concatenate([self.margins, other.margins])
        kept = _lowest(margins)
        constraints = np.concatenate([self.constraints, other.constraints])
        return type(self)(margins[kept], constraints[kept])


def _lowest(margins: Vector) -> np.ndarray:
    # Equal margins are nearly always repeats of one row.
    return np.unique(margins, return_index=True)[1][:_ADDED_PER_PASS]


def _at_thresholds(batch: Batch) -> Batch:
    """Ordered classes as two: a row lies above the threshold below it, and not above the next."""
    classes, count = batch.y.argmax(axis=1), batch.y.shape[1] - 1
    sides, rows = np.nonzero([classes < count, classes > 0])
    gaps = np.eye(count)[classes[rows] - sides, 1:]
    return Batch(DesignMatrix(np.hstack([batch.x.dense()[rows], gaps])), np.eye(2)[sides])


def _held(family: Family, y: Matrix) -> Matrix:
    held = family.outcomes(y)
    assert held is not None
    return held


def _log_sizes(batch: Batch) -> Sums:
    sizes = np.abs(batch.x.dense())
    return Sums((np.log(np.where(sizes > 0, sizes, 1)).sum(axis=0), (sizes > 0).sum(axis=0)))


def _shortened(scale: Matrix, batch: Batch) -> Batch:
    x = batch.x.dense()
    lengths = np.maximum(np.abs(x / scale.T).max(axis=1, keepdims=True), 1)
    return replace(batch, x=DesignMatrix(x / lengths))


def _totals(family: Family, batch: Batch) -> Sums:
    # Summed over all K rivals, the margin of an outcome counts itself K times and each rival -1.
    held, x = _held(family, batch.y), batch.x.dense()
    counts = held.shape[1] * held[:, 1:] - held.sum(axis=1, keepdims=True)
    return Sums((x.T @ counts, len(x)))


def _worst(family: Family, direction: Matrix, batch: Batch) -> _Worst:
    held, x = _held(family, batch.y), batch.x.dense()
    eta = np.hstack([np.zeros((len(x), 1)), x @ direction])
    lowest = np.where(held > 0, eta, np.inf).argmin(axis=1)
    margins = np.take_along_axis(eta, lowest[:, None], axis=1) - eta
    rows, rivals = np.nonzero(margins < -_SLACK)
    kept = _lowest(margins[rows, rivals])
    rows, rivals, outcomes = rows[kept], rivals[kept], np.eye(held.shape[1])
    signs = (outcomes[lowest[rows]] - outcomes[rivals])[:, 1:]
    return _Worst(margins[rows, rivals], x[rows][:, :, None] * signs[:, None, :])


class _Cell(NamedTuple):
    """The rows of one level, or of one combination of levels."""

    n_rows: int
    held: Vector  # how many of them hold each outcome
    first: Places


class _Cells(dict[tuple[int, ...], _Cell]):
    def merge(self, other: Self) -> Self:
        both = ((key, self[key], other[key]) for key in self.keys() & other.keys())
        added = {key: _Cell(a.n_rows + b.n_rows, a.held + b.held, a.first) for key, a, b in both}
        return type(self)(self | other | added)


def _one_sided_levels(problem: Problem, inputs: Sequence[str]) -> str:
    """Sentences on these inputs' levels, or else their combinations, that lack some outcome."""
    categories = [
        category
        for category in problem.design.categories
        if names_in(category.expression) <= set(inputs)
    ]
    text = "".join(_described(problem, [category]) for category in categories[:_MOST_NAMED])
    return _described(problem, categories) if categories[1:] and not text else text


def _described(problem: Problem, categories: list[Category]) -> str:
    step = partial(_tally, problem.family, problem.rows.encoder, categories)
    cells = problem.rows.dataset.reduce(step, chunk_rows(1), "Checking")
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
    held = _held(family, encoder.responses(rows))
    codes = np.array([category.codes(rows) for category in categories]).T
    keys, firsts, which = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    totals = np.zeros((len(keys), held.shape[1]))
    np.add.at(totals, which.ravel(), held)
    places = [Places.of(rows.block, rows.indices[[first]]) for first in firsts]
    cells = map(_Cell, np.bincount(which.ravel()).tolist(), totals, places)
    return _Cells(zip(map(tuple, keys.tolist()), cells, strict=True))
