"""Boosting with shrunk lookup tables, each chosen by its marginal likelihood."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.design.detail import BINS, Axis, Cut, Ranks, Table, cell_numbers, last_position
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.detail.target import Target, as_predictors

Cuts = tuple[Cut, ...]

LEAST_CELL_ROWS, _MOST_SIDES = 3, 4
RATE = 0.2  # the share of a table's effects that one step takes
LEAST_GAIN = 2.0  # in log-likelihood
# The penalties on a cell's effect, in rows.
_STRENGTHS = 4.0 ** np.arange(-1, 6, dtype=np.float32)
_MOST_MISSES, _MISSES_IN_A_CLIMB, _LONGEST_CLIMB = 12, 3, 10
_MOST_TABLES, _MOST_CELLS, _CELLS_PER_ROW = 300, 150_000, 8
_FRESH_STARTS, _FIRST_WIDTH = 2, BINS // 4
CLASS_CURVATURE, _LONGEST_STEP = 0.25, 4.0


class Shrinkage(NamedTuple):
    """The best penalty on a table's cells, and the log-likelihood that the table then gains."""

    gain: float
    strength: float


@dataclass(frozen=True, slots=True, eq=False)
class Pulls:
    """The loss's derivatives over the dispersion, by score and row."""

    residuals: Matrix
    curvature: Matrix
    # Half of it is the row's own squared residual, so that no outlier nominates a table.
    information: Matrix
    unit: float  # the curvature of a usual row
    dispersion: float

    @classmethod
    def of(cls, target: Target, eta: Matrix, dispersion: float | None = None) -> "Pulls":
        residuals, curvature = target.derivatives(eta)
        squares, weights = np.square(residuals), target.weights
        if target.family.models_classes:
            dispersion, unit = float(weights.mean()), CLASS_CURVATURE
        else:
            dispersion = dispersion or float(squares.sum() / curvature.sum()) or 1.0
            unit = float(curvature.mean()) / dispersion
        information = (curvature + squares / dispersion) / (2 * dispersion)
        return cls(residuals / dispersion, curvature / dispersion, information, unit, dispersion)


def cell_sums(places: Indices, values: Matrix, size: int = 0) -> Matrix:
    """The totals of `values` in each cell, by score and cell."""
    return np.array([np.bincount(places, own, size) for own in values])


def best_shrinkage(residuals: Matrix, information: Matrix, unit: float) -> Shrinkage:
    """From the totals in each cell."""
    squares = (np.square(residuals) / unit).astype(np.float32).ravel()
    rows, strengths = (information / unit).astype(np.float32).ravel(), _STRENGTHS[:, None]
    totals = rows + strengths
    gains = (squares / totals - np.log(totals / strengths)).sum(axis=1)
    best = int(gains.argmax())
    return Shrinkage(float(gains[best]) / 2, float(_STRENGTHS[best]) * unit)


def shrunk_effects(target: Target, residuals: Matrix, curvature: Matrix) -> Matrix:
    """A Newton step by cell and linear predictor, from totals whose curvature has the penalty."""
    steps = (residuals / curvature).T
    is_linear = target.family.is_least_squares
    return as_predictors(steps if is_linear else steps.clip(-_LONGEST_STEP, _LONGEST_STEP))


class Booster:
    """Adds one table at a time to the linear predictors of some rows."""

    def __init__(self, target: Target, eta: Matrix) -> None:
        self._target, self.eta = target, eta.copy()
        self._pulls = Pulls.of(target, eta)

    def shrinkage(self, cuts: Cuts) -> Shrinkage:
        """What a table with these sides would gain now."""
        return self._judged(cuts)[0]

    def add(self, cuts: Cuts) -> Table | None:
        """The table that it has added; None if no cell has enough rows."""
        shrinkage, numbers, cells, residuals = self._judged(cuts)
        if not len(cells):
            return None
        curvature = cell_sums(numbers, self._pulls.curvature)[:, cells] + shrinkage.strength
        effects = RATE * shrunk_effects(self._target, residuals, curvature)
        whole = np.zeros((numbers.max() + 1, effects.shape[1]))
        whole[cells] = effects
        self.eta += whole.take(numbers, axis=0)
        self._pulls = Pulls.of(self._target, self.eta)
        return Table(cuts, cells.astype(float), effects)

    def _judged(self, cuts: Cuts) -> tuple[Shrinkage, Indices, Indices, Matrix]:
        """With each row's cell, the cells that have enough rows, and their total residuals."""
        numbers, pulls = cell_numbers(cuts, self._target.positions), self._pulls
        cells = np.flatnonzero(np.bincount(numbers) >= LEAST_CELL_ROWS)
        residuals, information = (
            cell_sums(numbers, values).take(cells, 1)
            for values in (pulls.residuals, pulls.information)
        )
        return best_shrinkage(residuals, information, pulls.unit), numbers, cells, residuals


class TableSearch:
    """Climbs to a good table from a pair of inputs, or from a table that it has used."""

    def __init__(self, axes: Sequence[Axis], importance: Vector, n_rows: int) -> None:
        """Axes are drawn more often the greater their `importance`."""
        self._axes, self._room = axes, _CELLS_PER_ROW * n_rows
        self._random = np.random.default_rng(0)
        shares = importance / (importance.sum() or 1) + 0.5 / len(axes)
        self._thresholds = np.cumsum(shares / shares.sum())[:-1]
        self._finest = [_finest_width(axis) for axis in axes]

    def tables(self, booster: Booster) -> Iterator[Table]:
        """Adds tables to the booster until it finds no more."""
        # By table that was used: its gain when it was last tried.
        known: dict[Cuts, float] = {}
        misses = n_tables = n_cells = 0
        while misses < _MOST_MISSES and n_tables < _MOST_TABLES and n_cells < _MOST_CELLS:
            cuts, gain = self._climbed(booster, self._start(booster, known))
            misses += 1
            if gain >= LEAST_GAIN and (table := booster.add(cuts)) is not None:
                known[cuts] = gain * (1 - RATE) ** 2
                misses, n_tables, n_cells = 0, n_tables + 1, n_cells + len(table.cells)
                yield table

    def _start(self, booster: Booster, known: dict[Cuts, float]) -> tuple[Cuts, float]:
        fresh = [self._with_side(self._with_side(())) for _ in range(_FRESH_STARTS)]
        gains = {cuts: self._gain(booster, cuts) for cuts in fresh}
        if known:
            best = max(known, key=known.__getitem__)
            moved = tuple(self._cut(cut.axis, cut.width) for cut in best)
            known[best] = gains[moved] = self._gain(booster, moved)
        return max(gains.items(), key=lambda entry: entry[1])

    def _climbed(self, booster: Booster, start: tuple[Cuts, float]) -> tuple[Cuts, float]:
        (cuts, gain), misses = start, 0
        for _ in range(_LONGEST_CLIMB):
            other = self._neighbour(cuts)
            misses += 1
            if (found := self._gain(booster, other)) > gain:
                cuts, gain, misses = other, found, 0
            if misses == _MISSES_IN_A_CLIMB:
                break
        return cuts, gain

    def _gain(self, booster: Booster, cuts: Cuts) -> float:
        fits = math.prod(cut.bins for cut in cuts) <= self._room
        return booster.shrinkage(cuts).gain if fits else -math.inf

    def _neighbour(self, cuts: Cuts) -> Cuts:
        """With a side added, dropped, exchanged, refined or coarsened."""
        j = int(self._random.integers(len(cuts)))
        (axis, width, _, _), rest = cuts[j], cuts[:j] + cuts[j + 1 :]
        moves = ["exchange"] + ["drop"] * bool(rest)
        moves += ["add", "add"] * (len(cuts) < min(_MOST_SIDES, len(self._axes)))
        if isinstance(self._axes[axis], Ranks):
            moves += ["refine", "refine"] * (width > self._finest[axis])
            moves += ["coarsen"] * (width < BINS // 2)
        match moves[self._random.integers(len(moves))]:
            case "add":
                return self._with_side(cuts)
            case "drop":
                return rest
            case "exchange":
                return self._with_side(rest)
            case move:
                return (*rest, self._cut(axis, width // 2 if move == "refine" else width * 2))

    def _with_side(self, cuts: Cuts) -> Cuts:
        axis = int(np.searchsorted(self._thresholds, self._random.random()))
        while any(cut.axis == axis for cut in cuts):
            axis = int(self._random.integers(len(self._axes)))
        width = _FIRST_WIDTH * (2 if cuts[1:] else 1)
        is_number = isinstance(self._axes[axis], Ranks)
        return (*cuts, self._cut(axis, max(width, self._finest[axis]) if is_number else 1))

    def _cut(self, axis: int, width: int) -> Cut:
        """With a random shift, so that many tables add up to a smooth surface."""
        shift = int(self._random.integers(width))
        return Cut(axis, width, shift, (last_position(self._axes[axis]) + shift) // width + 1)


def ranks_of(expression: str, values: Vector) -> Ranks:
    """With edges midway between values. Tied rows count by their square root, as for knots."""
    distinct, counts = np.unique(values, return_counts=True)
    mass = np.sqrt(counts)
    ranks = np.cumsum(mass) - mass / 2 - mass[0] / 2
    bins = np.round(ranks / (ranks[-1] or 1) * (BINS - 1)).astype(np.intp)
    return Ranks(expression, np.repeat(distinct[:-1] / 2 + distinct[1:] / 2, np.diff(bins)))


def _finest_width(axis: Axis) -> int:
    """The widest bins that still part all the positions that occur."""
    if not isinstance(axis, Ranks):
        return 1
    least = int(np.unique(axis.edges, return_counts=True)[1].min(initial=BINS // 2))
    return 1 << (least.bit_length() - 1)
