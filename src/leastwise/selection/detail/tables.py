"""Boosting with shrunk lookup tables, each chosen by its marginal likelihood."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.design.detail import BINS, Axis, Cut, Ranks, Table, last_position
from leastwise.families.family import Family
from leastwise.kernels.cells import sums_by_cell
from leastwise.numeric import Indices, Matrix, Vector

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


@dataclass(frozen=True, slots=True, eq=False)
class Target:
    """Responses with their weights, and the rows' positions on each axis."""

    family: Family
    y: Matrix
    weights: Vector
    positions: Indices

    def at(self, rows: Indices) -> "Target":
        return Target(self.family, self.y[rows], self.weights[rows], self.positions.take(rows, 1))

    def derivatives(self, eta: Matrix) -> tuple[Matrix, Matrix]:
        """The weighted residuals and curvature, by row and score.

        A score is the one linear predictor, or else a class: the reference is treated as any other.
        """
        weights = self.weights[:, None]
        if eta.shape[1] == 1:
            found = self.family.derivatives(eta, self.y)
            return found.residuals * weights, found.curvature * weights
        chances = self.family.mean(eta)
        return (self.y - chances) * weights, chances * (1 - chances) * weights


def as_predictors(scores: Matrix) -> Matrix:
    """From a column for each score to one for each linear predictor."""
    return scores if scores.shape[1] == 1 else scores[:, 1:] - scores[:, :1]


def against_average(eta: Matrix) -> Matrix:
    """The scores of several classes less their mean, so that the reference changes nothing."""
    if eta.shape[1] == 1:
        return eta
    scores = np.pad(eta, ((0, 0), (1, 0)))
    return np.asarray(scores - scores.mean(axis=1, keepdims=True))


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """The loss's derivatives over the dispersion, by row and score."""

    # The residuals, and beside them the information. Half of that is the row's own squared
    # residual, so that no outlier nominates a table.
    evidence: Matrix
    curvature: Matrix
    unit: float  # the curvature of a usual row
    dispersion: float

    @classmethod
    def of(cls, target: Target, eta: Matrix, dispersion: float | None = None) -> "Scores":
        residuals, curvature = target.derivatives(eta)
        squares, weights = np.square(residuals), target.weights
        if target.family.models_classes:
            dispersion, unit = float(weights.mean()), CLASS_CURVATURE
        else:
            dispersion = dispersion or float(squares.sum() / curvature.sum()) or 1.0
            unit = float(curvature.mean()) / dispersion
        evidence = np.hstack([residuals, (curvature + squares / dispersion) / 2]) / dispersion
        return cls(np.ascontiguousarray(evidence), curvature / dispersion, unit, dispersion)

    @property
    def residuals(self) -> Matrix:
        return self.evidence[:, : self.curvature.shape[1]]

    def side_by_side(self) -> Matrix:
        """The residuals, the information and the curvature."""
        return np.hstack([self.evidence, self.curvature])


def best_shrinkage(evidence: Matrix, unit: float) -> tuple[float, float]:
    """The log-likelihood that a table gains at best, and the penalty on its cells that gives it.

    `evidence` holds each cell's total `Scores.evidence`.
    """
    # In units of a usual row, single precision holds a response of any size.
    both = evidence.T.reshape(2, -1) / [[unit**0.5], [unit]]
    (residuals, rows), strengths = both.astype(np.float32, order="C"), _STRENGTHS[:, None]
    totals = rows + strengths
    gains = (np.square(residuals) / totals - np.log(totals / strengths)).sum(axis=1)
    best = int(gains.argmax())
    return float(gains[best]) / 2, float(_STRENGTHS[best]) * unit


def shrunk_effects(target: Target, totals: Matrix, unit: float) -> tuple[Matrix, float]:
    """A penalised Newton step by cell and linear predictor, and its gain.

    `totals` holds each cell's `Scores.side_by_side`.
    """
    size = totals.shape[1] // 3
    gain, strength = best_shrinkage(totals[:, : 2 * size], unit)
    steps = totals[:, :size] / (totals[:, 2 * size :] + strength)
    is_linear = target.family.is_least_squares
    return as_predictors(steps if is_linear else steps.clip(-_LONGEST_STEP, _LONGEST_STEP)), gain


class Booster:
    """Adds one table at a time to the linear predictors of some rows.

    It climbs to a good table from a pair of inputs, or from a table that it has used.
    """

    def __init__(
        self, axes: Sequence[Axis], importance: Vector, target: Target, eta: Matrix
    ) -> None:
        """Axes are drawn more often the greater their `importance`."""
        self._axes, self._target, self._eta = axes, target, eta.copy()
        self._scores, self._random = Scores.of(target, eta), np.random.default_rng(0)
        shares = importance / (importance.sum() or 1) + 0.5 / len(axes)
        self._thresholds = np.cumsum(shares / shares.sum())[:-1].tolist()
        self._finest = [_finest_width(axis) for axis in axes]

    def tables(self) -> Iterator[Table]:
        """Those that it adds, until it finds no more."""
        # By table that was used: its gain when it was last tried.
        known: dict[Cuts, float] = {}
        misses = n_tables = n_cells = 0
        while misses < _MOST_MISSES and n_tables < _MOST_TABLES and n_cells < _MOST_CELLS:
            cuts, gain = self._climbed(*self._start(known))
            misses += 1
            if gain >= LEAST_GAIN:
                table, known[cuts] = self._added(cuts), gain * (1 - RATE) ** 2
                misses, n_tables, n_cells = 0, n_tables + 1, n_cells + len(table.cells)
                yield table

    def _added(self, cuts: Cuts) -> Table:
        target, scores = self._target, self._scores
        sums = sums_by_cell(target.positions, cuts, scores.side_by_side(), LEAST_CELL_ROWS)
        sums = sums[np.argsort(sums[:, 0])]
        effects, _ = shrunk_effects(target, sums[:, 1:], scores.unit)
        table = Table(cuts, sums[:, 0].copy(), RATE * effects)
        self._eta += table.eta(target.positions)
        self._scores = Scores.of(target, self._eta)
        return table

    def _gain(self, cuts: Cuts) -> float:
        """The log-likelihood that a table with these sides would gain now."""
        if math.prod(cut.bins for cut in cuts) > _CELLS_PER_ROW * len(self._eta):
            return -math.inf
        sums = sums_by_cell(self._target.positions, cuts, self._scores.evidence, LEAST_CELL_ROWS)
        return best_shrinkage(sums[:, 1:], self._scores.unit)[0]

    def _start(self, known: dict[Cuts, float]) -> tuple[Cuts, float]:
        fresh = [self._with_side(self._with_side(())) for _ in range(_FRESH_STARTS)]
        gains = {cuts: self._gain(cuts) for cuts in fresh}
        if known:
            best = max(known, key=known.__getitem__)
            moved = tuple(self._cut(cut.axis, cut.width) for cut in best)
            known[best] = gains[moved] = self._gain(moved)
        return max(gains.items(), key=lambda entry: entry[1])

    def _climbed(self, cuts: Cuts, gain: float) -> tuple[Cuts, float]:
        misses = 0
        for _ in range(_LONGEST_CLIMB):
            other = self._neighbour(cuts)
            misses += 1
            if (found := self._gain(other)) > gain:
                cuts, gain, misses = other, found, 0
            if misses == _MISSES_IN_A_CLIMB:
                break
        return cuts, gain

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
        axis = bisect_left(self._thresholds, self._random.random())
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
