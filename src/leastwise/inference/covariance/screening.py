"""Looks for what contradicts classical errors, in the rows that the first pass kept.

Only where those cannot tell does it take a pass.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.rows import Rows
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import column_names
from leastwise.inference.covariance.sandwich import Sandwich
from leastwise.inference.covariance.solved import Solved
from leastwise.inference.departures import Departures, Neighbours
from leastwise.inference.neighbours import MOST_ROWS, Timed, earliest
from leastwise.inference.unequal_spread import FEWEST_DF, are_unequal, spread_columns
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import cross
from leastwise.penalties.terms import is_unpenalised
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.excerpt import EXCERPT_ROWS, Places
from leastwise.summary.sums import Sums

# An excerpt speaks for a coefficient if it holds this share of the influence on it that is its
# due, spread over effectively so many rows. It does not for a rare level.
_LEAST_SHARE, _FEWEST_ROWS = 0.6, 40
# Where the excerpt cannot tell, a long table first tries a sample of so many rows.
_SAMPLED_ROWS = 20_000
# With fewer units than this, a panel's errors come from its periods.
_FEWEST_UNITS = 5
_MOST_PENALISED = 250  # coefficients that are screened for unequal spread
_CELLS_EACH = 16  # that a row takes for each of those, with the copies on the way
_MOST_WORK = 2e8  # operations, for a test that decides no errors


def departures_of(fit: Solved, overdispersion: float | None, alarms: float = 1.0) -> Departures:
    """`overdispersion` is what the family found. `alarms` scales the chance of false ones."""
    if fit.residual_df < FEWEST_DF or not fit.sandwich.root.shape[1]:
        return Departures(overdispersion=overdispersion)
    if not fit.classical.scales.all():  # an exact fit has no residuals to screen
        return Departures()
    screening = _Screening(fit, alarms)
    is_even = fit.problem.family.models_classes or overdispersion or not fit.has_residuals
    clocks = [fit.settings.time] if fit.settings.time else dates_of(fit.design, fit.dataset)
    neighbours = next(filter(None, map(screening.neighbours, clocks)), None)
    is_costly = fit.solution.shrinkage and fit.n_rows * len(fit.design.columns) ** 2 > _MOST_WORK
    if is_costly and fit.settings.se == "hc1" and not is_even:
        # The errors take the spread to be unequal whatever a test would say.
        return Departures(tuple(range(len(fit.classical.scales))), overdispersion, neighbours)
    return Departures(() if is_even else screening.unequal_spread(), overdispersion, neighbours)


def unit_of(fit: Solved, clock: str) -> Category | None:
    """A panel's likely units: --group, or else the largest absorbed or shrunk category."""
    categories = [
        c
        for c in fit.design.categories
        if c.role != "plain" and clock not in column_names(parse_expression(c.expression))
    ]
    return fit.structure.group or max(categories, key=lambda c: len(c.levels), default=None)


def dates_of(design: Design, dataset: Dataset) -> list[str]:
    """The inputs that are dates."""
    kinds = dataset.reader.row_filter.kinds
    dates = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    return [name for name in dates if name in design.inputs()]


@dataclass(frozen=True, eq=False)
class _Screening:
    fit: Solved
    alarms: float

    def unequal_spread(self) -> tuple[int, ...]:
        """The outputs that have it."""
        fit, excerpt = self.fit, self._excerpt
        directions = fit.directions[self._screened]
        effect = fit.absorbed[0] if fit.absorbed else None
        view = fit.sandwich, directions, fit.classical.scales, effect, self._shares(effect)
        products = None if excerpt is None else _spread_sums(*view, excerpt).parts[0]
        step = partial(_spread_sums, *view)
        size = min(fit.sandwich.chunk_rows, chunk_rows(_CELLS_EACH * len(directions)))
        is_discrete = fit.problem.family.outcomes(np.zeros((1, 1))) is not None

        def unequal(products: Matrix) -> tuple[int, ...]:
            return tuple(np.flatnonzero(are_unequal(products, is_discrete, self.alarms)).tolist())

        sample = fit.dataset.sample(_SAMPLED_ROWS, once=True)
        is_long = sample is not fit.dataset
        if products is not None and (self._is_whole or self._speaks_for_all(products)):
            # In a long table a false alarm would cost several passes, so a sample must confirm it.
            found = unequal(products)
            if not (found and is_long):
                return found
        if is_long:
            (products,) = sample.reduce(step, size, "Checking").parts
            if self._speaks_for_all(products):
                return unequal(products)
        return unequal(fit.dataset.reduce(step, size, "Checking").parts[0])

    def neighbours(self, clock: str) -> Neighbours | None:
        """Those along one clock: within the units of a panel, or else in the whole table."""
        fit, excerpt, dataset = self.fit, self._excerpt, self.fit.dataset
        low, high = dataset.reader.row_filter.ranges(dataset.counts)[clock]
        if low == high:
            return None
        unit = unit_of(fit, clock)
        step = partial(_timed, fit.sandwich, fit.has_residuals, clock, unit, self._shares(unit))
        sample = first = None if excerpt is None else step(excerpt)
        pairs = None if sample is None else sample.in_file()
        if first is None or (pairs is None and not self._is_whole):
            first = dataset.reduce(step, max(fit.sandwich.chunk_rows, MOST_ROWS), "Checking")
        within, sample = (
            first.correlation(pairs or first.within_units(), self.alarms),
            sample or first,
        )
        across = sample.correlation(sample.near_in_time(), self.alarms)
        if within and unit is not None and len(unit.levels) >= _FEWEST_UNITS:
            return Neighbours(clock, high, within, unit.name, across is not None)
        found = within or across
        return None if found is None else Neighbours(clock, high, found)

    @cached_property
    def _excerpt(self) -> Rows | None:
        """None if it is missing, or lacks part of a small table."""
        dataset = self.fit.dataset
        rows, n_rows = dataset.excerpt.usable(dataset.reader.row_filter), dataset.counts.used
        enough = n_rows if n_rows <= EXCERPT_ROWS else EXCERPT_ROWS // 2
        return rows if rows is not None and rows.size >= enough else None

    @property
    def _is_whole(self) -> bool:
        return self._excerpt is not None and self._excerpt.size == self.fit.dataset.counts.used

    @cached_property
    def _screened(self) -> Indices:
        """The coefficients to look at: all the plain ones, and some of very many curves'."""
        # With absorbed effects the intercept is one of them.
        columns = np.arange(bool(self.fit.absorbed), len(self.fit.directions))
        is_plain = is_unpenalised(self.fit.design)[columns]
        stride = np.count_nonzero(~is_plain) // _MOST_PENALISED + 1
        return np.asarray(columns[is_plain | (columns % stride == 0)])

    def _speaks_for_all(self, products: Matrix) -> bool:
        fit, columns = self.fit, self._screened
        is_plain = is_unpenalised(fit.design)[columns]
        plain = np.flatnonzero(is_plain & fit.directions[columns].any(axis=1))
        n_rows, totals = products[0, 0], products[1:, 0]
        influence, squares = totals[plain], totals[len(totals) // 2 + plain]
        is_penalised = fit.solution.shrinkage is not None or fit.settings.ridge.value
        is_due = is_penalised or (influence >= _LEAST_SHARE * n_rows / fit.n_rows).all()
        return bool(is_due and (np.square(influence) >= _FEWEST_ROWS * squares).all())

    def _shares(self, effect: Category | None) -> Vector:
        """By level of an absorbed effect: about the leverage that it gives each row."""
        if effect is None or effect.role != "absorbed":
            return np.zeros(len(effect.levels) if effect else 1)
        return 1 / np.maximum(effect.sizes(self.fit.structure.level_counts[effect.expression]), 1)


def _codes(category: Category | None, rows: Rows) -> Indices:
    return np.zeros(rows.size, np.intp) if category is None else category.codes(rows)


def _spread_sums(
    sandwich: Sandwich,
    directions: Matrix,
    scales: Vector,
    effect: Category | None,
    shares: Vector,
    rows: Rows,
) -> Sums:
    white = sandwich.whitened(rows)
    roots = np.sqrt(white.copies)[:, None]
    leverages = (white.leverages + shares[_codes(effect, rows)]) / white.copies
    influences = (directions @ white.factors[:, 0].T).T / roots
    eta, residuals = white.eta / scales, white.residuals / scales / roots
    return Sums((cross(*spread_columns(influences, eta, residuals, leverages, white.copies)),))


def _timed(
    sandwich: Sandwich,
    has_residuals: bool,
    clock: str,
    unit: Category | None,
    shares: Vector,
    rows: Rows,
) -> Timed:
    rows = rows.at(earliest(rows.column(clock), _codes(unit, rows)))
    white, units = sandwich.whitened(rows), _codes(unit, rows)
    if has_residuals:
        residuals, x = white.residuals, white.factors[:, 0]
    else:
        residuals, x = white.slopes / np.sqrt(white.weights)[:, None], np.empty((rows.size, 0))
    places = Places.of(rows.block, rows.indices).numbers
    return Timed(rows.column(clock), units, places, residuals, x, shares[units])
