"""Looks for what contradicts classical errors, in the rows that the first pass kept.

Only where those cannot tell does it take a pass.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Design
from leastwise.design.matrix import FEW_COLUMNS
from leastwise.design.rows import Rows
from leastwise.families.family import Assessment
from leastwise.formula.parse import names_in
from leastwise.inference.covariance.solved import Sandwich, Solved, copies_of
from leastwise.inference.neighbours import MOST_ROWS, Timed, earliest
from leastwise.inference.uncertainty import Departures, Neighbours
from leastwise.inference.unequal_spread import FEWEST_DF, SpreadSums
from leastwise.numeric import Indices, Mask, Matrix, Vector
from leastwise.penalties.terms import is_unpenalised
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.excerpt import EXCERPT_ROWS, Places

# An excerpt speaks for a coefficient if it holds this share of the influence on it that is its
# due, spread over effectively so many rows. It does not for a rare level.
_LEAST_SHARE, _FEWEST_ROWS = 0.6, 40
# Where the excerpt cannot tell, a long table first tries a sample of so many rows.
_SAMPLED_ROWS = 20_000
# Among so many rows, chance all but never gives a spread that is unequal enough to matter.
_CONVINCING_ROWS = 7_000
# With fewer units than this, a panel's errors come from its periods.
_FEWEST_UNITS = 5
_MOST_PENALISED = 250  # coefficients that are screened for unequal spread
_CELLS_EACH = 16  # that a row takes for each of those, with the copies on the way
_MOST_WORK = 2e8  # operations, for a test that decides no errors


def departures_of(fit: Solved, assessment: Assessment, alarms: float = 1.0) -> Departures:
    """`alarms` scales the chance of false ones."""
    overdispersion, scales = assessment.overdispersion, fit.classical.scales
    exact = {n.columns for n in assessment.notes if n.code in ("exact-fit", "constant-response")}
    if exact or not scales.all():
        # Their residuals are only rounding, which an infinite scale turns to 0.
        names = fit.design.output_names[-len(scales) :]
        scales = np.where((scales == 0) | [(name,) in exact for name in names], np.inf, scales)
        if np.isinf(scales).all() or not fit.problem.family.is_least_squares:
            return Departures()
        fit = replace(fit, classical=msgspec.structs.replace(fit.classical, scales=scales))
    if fit.residual_df < FEWEST_DF or not fit.sandwich.root.shape[1]:
        return Departures(overdispersion=overdispersion)
    clocks = [fit.settings.time] if fit.settings.time else dates_of(fit.design, fit.dataset)
    neighbours = next(filter(None, (_neighbours(fit, clock, alarms) for clock in clocks)), None)
    if fit.problem.family.models_classes or overdispersion or not fit.has_residuals:
        return Departures((), overdispersion, neighbours)
    is_costly = fit.solution.shrinkage and fit.n_rows * len(fit.design.columns) ** 2 > _MOST_WORK
    if is_costly and fit.settings.se == "hc1":
        # The errors take the spread to be unequal whatever a test would say.
        return Departures(tuple(range(len(scales))), overdispersion, neighbours)
    return Departures(_unequal_spread(fit, alarms), overdispersion, neighbours)


def unit_of(fit: Solved, clock: str) -> Category | None:
    """A panel's likely units: --group, or else the largest absorbed or shrunk category."""
    categories = [
        c
        for c in fit.design.categories
        if c.role != "plain" and clock not in names_in(c.expression)
    ]
    return fit.structure.group or max(categories, key=lambda c: len(c.levels), default=None)


def dates_of(design: Design, dataset: Dataset) -> list[str]:
    """The inputs that are dates."""
    kinds = dataset.reader.row_filter.kinds
    dates = [name for name, kind in kinds.items() if kind in ("date", "datetime")]
    return [name for name in dates if name in design.inputs()]


def _unequal_spread(fit: Solved, alarms: float) -> tuple[int, ...]:
    """The outputs that have it, by the first of some ever larger sets of rows that can tell."""
    dataset, effect = fit.dataset, next(iter(fit.absorbed), None)
    directions, is_plain = _screened(fit)
    scales = fit.classical.scales
    step = partial(_spread_sums, fit.sandwich, directions, scales, effect, _shares(fit, effect))
    size = min(fit.sandwich.chunk_rows, chunk_rows(_CELLS_EACH * len(directions)))
    is_discrete = fit.problem.family.outcomes(np.zeros((1, 1))) is not None
    sample, first = dataset.sample(_SAMPLED_ROWS, once=True), dataset.reserve
    if dataset.excerpt is None and fit.design.width > FEW_COLUMNS:
        first = dataset.thinned(dataset.counts.used / EXCERPT_ROWS)  # too wide to keep an excerpt

    def looks() -> Iterator[tuple[SpreadSums, bool]]:
        """Each with whether it is of all the rows."""
        if (excerpt := _excerpt(dataset)) is not None:
            yield step(excerpt), excerpt.size == dataset.counts.used
        for rows in filter(None, [first, sample, dataset]):
            yield rows.reduce(step, size, "Checking"), rows is dataset

    for sums, is_whole in looks():
        if is_whole or _speak_for_all(fit, sums, is_plain & directions.any(axis=1)):
            found = sums.are_unequal(alarms, is_discrete=is_discrete)
            # In a long table a false alarm would cost several passes, so more rows must confirm it.
            if not found.any() or sample is dataset or sums.n_rows >= _CONVINCING_ROWS:
                break
    return tuple(found.nonzero()[0].tolist())


def _screened(fit: Solved) -> tuple[Matrix, Mask]:
    """The directions of all the plain coefficients and some of the curves'; and which are plain."""
    first = bool(fit.absorbed)  # the intercept is then one of the effects
    directions = fit.directions[first:]
    is_plain = is_unpenalised(fit.design)[first : len(fit.directions)]
    if fit.settings.ridge.value and len(directions) > _MOST_PENALISED:
        # These get no errors of their own, and a pass for them would cost more than the fit.
        is_plain = np.zeros_like(is_plain)
    if stride := (len(is_plain) - np.count_nonzero(is_plain)) // _MOST_PENALISED:
        chosen = is_plain | (np.arange(first, len(fit.directions)) % (stride + 1) == 0)
        return directions[chosen], is_plain[chosen]
    return directions, is_plain


def _speak_for_all(fit: Solved, sums: SpreadSums, is_plain: Mask) -> bool:
    """Whether some rows hold their due of the influence on each plain coefficient."""
    shares, squares = sums.influence
    is_penalised = fit.solution.shrinkage is not None or fit.settings.ridge.value
    is_due = shares >= (0 if is_penalised else _LEAST_SHARE * sums.n_rows / fit.n_rows)
    return bool((is_due & (np.square(shares) >= _FEWEST_ROWS * squares))[is_plain].all())


def _neighbours(fit: Solved, clock: str, alarms: float) -> Neighbours | None:
    """Those along one clock: within the units of a panel, or else in the whole table."""
    dataset, excerpt = fit.dataset, _excerpt(fit.dataset)
    low, high = dataset.reader.row_filter.ranges(dataset.counts)[clock]
    if low == high:
        return None
    unit = unit_of(fit, clock)
    scales = fit.classical.scales if fit.has_residuals else None
    step = partial(_timed, fit.sandwich, scales, clock, unit, _shares(fit, unit))
    sample = first = None if excerpt is None else step(excerpt)
    pairs = None if sample is None else sample.in_file()
    is_whole = excerpt is not None and excerpt.size == dataset.counts.used
    if first is None or (pairs is None and not is_whole):
        first = dataset.reduce(step, max(fit.sandwich.chunk_rows, MOST_ROWS), "Checking")
    within, sample = first.correlation(pairs or first.within_units(), alarms), sample or first
    across = sample.correlation(sample.near_in_time(), alarms)
    if within and unit is not None and len(unit.levels) >= _FEWEST_UNITS:
        return Neighbours(clock, high, within, unit.name, across is not None)
    found = within or across
    return None if found is None else Neighbours(clock, high, found)


def _excerpt(dataset: Dataset) -> Rows | None:
    """None if it is missing, or lacks part of a small table."""
    rows, n_rows = dataset.excerpt, dataset.counts.used
    enough = n_rows if n_rows <= EXCERPT_ROWS else EXCERPT_ROWS // 2
    return rows if rows is not None and rows.size >= enough else None


def _shares(fit: Solved, effect: Category | None) -> Vector:
    """By level of an absorbed effect: about the leverage that it gives each row."""
    if effect is None or effect.role != "absorbed":
        return np.zeros(len(effect.levels) if effect else 1)
    return 1 / np.maximum(effect.sizes(fit.structure.level_counts[effect.expression]), 1)


def _codes(category: Category | None, rows: Rows) -> Indices:
    return np.zeros(rows.size, np.intp) if category is None else category.codes(rows)


def _spread_sums(
    sandwich: Sandwich,
    directions: Matrix,
    scales: Vector,
    effect: Category | None,
    shares: Vector,
    rows: Rows,
) -> SpreadSums:
    white, copies = sandwich.whitened(rows, per_copy=True), copies_of(rows)
    leverages = white.leverages
    if effect is not None:
        leverages += shares[effect.codes(rows)] / copies
    influences = directions @ white.factors[:, 0].T
    eta = white.eta / scales if sandwich.family.link.name == "identity" else white.eta
    return SpreadSums.of(influences, eta, white.residuals / scales, leverages, copies)


def _timed(
    sandwich: Sandwich,
    scales: Vector | None,
    clock: str,
    unit: Category | None,
    shares: Vector,
    rows: Rows,
) -> Timed:
    """Without `scales` the fit has no residuals, and its gradients stand in."""
    rows = rows.at(earliest(rows.column(clock), _codes(unit, rows)))
    white, units = sandwich.whitened(rows), _codes(unit, rows)
    if scales is not None:
        residuals, x = white.residuals / scales, white.factors[:, 0]
    else:
        residuals, x = white.slopes / np.sqrt(white.weights)[:, None], np.empty((rows.size, 0))
    places = Places.of(rows.block, rows.indices).numbers
    return Timed(rows.column(clock), units, places, residuals, x, shares[units])
