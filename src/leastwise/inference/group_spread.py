"""The test of unequal spread for many groups at once, each with its own least squares."""

from functools import partial

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.expansion import Expansion
from leastwise.design.rows import Rows
from leastwise.inference.unequal_spread import FALSE_ALARMS, FEWEST_DF, are_unequal, spread_columns
from leastwise.kernels.dense import Panels
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.solvers.direct.stacked import StackedFits
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.sums import Sums

# So many groups may fail by chance. Beyond that, at most half of those that fail may do so.
_CHANCE_FAILURES = 5
_IN_CACHE = 150_000


def unequal_groups(
    rows: TrainingRows, groups: Category, fits: StackedFits, sizes: Indices, chunk: int
) -> Mask:
    """Which groups have unequal spread. One pass, of `chunk` rows at a time.

    Among hundreds of groups some fail any test, so it is made stricter until few do by chance.
    """
    roots = fits.roots
    with np.errstate(all="ignore"):
        directions = Expansion(rows.design).dense().hi @ roots
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
        # X times these gives the predictions, the whitened row, and its influences.
        matrices = np.dstack([fits.coef, roots, roots @ directions.mT])
    step = partial(_by_group, rows.encoder, groups, matrices, fits.deviations)
    (products,) = rows.dataset.reduce(step, chunk, "Checking").parts
    tested, alarms = sizes - roots.shape[1] >= FEWEST_DF, 1.0
    unequal = tested.copy()
    while True:
        unequal[unequal] = are_unequal(products[unequal].mT, False, alarms).any(axis=1)
        if alarms * FALSE_ALARMS * tested.sum() <= max(_CHANCE_FAILURES, unequal.sum() / 2):
            return np.asarray(unequal)
        alarms /= 2


@np.errstate(all="ignore")  # a group whose fit failed is fitted alone anyway
def _by_group(
    encoder: Encoder, groups: Category, matrices: Matrix, deviations: Matrix, rows: Rows
) -> Sums:
    """The rows are taken in the order of their groups, so that a group's sums stay in the cache."""
    codes, (n_groups, n_outputs), size = groups.codes(rows), deviations.shape, matrices.shape[1]
    order = np.argsort(codes.astype(np.min_scalar_type(n_groups)), kind="stable")
    rows, codes = rows.at(order), codes.take(order)
    x, y, offset = encoder.compact_predictors(rows), encoder.responses(rows), encoder.offset(rows)
    totals = np.zeros((n_groups, 4 * n_outputs + 1, 4 * size + 2 * n_outputs + 1))
    for start in range(0, rows.size, length := _IN_CACHE // totals.shape[2]):
        run = slice(start, start + length)
        own = slice(codes[start], codes[run][-1] + 1)
        levels = codes[run] - own.start
        found = x[run].panels().level_times(levels, matrices[own])
        eta, white, influences = np.split(found, [n_outputs, n_outputs + size], axis=1)
        eta = eta if offset is None else eta + offset[run]
        residuals, scales = y[run] - eta, deviations[own].take(levels, axis=0)
        if rows.weights is not None:
            roots = np.sqrt(rows.weights[run])[:, None]
            white, influences, residuals = white * roots, influences * roots, residuals * roots
        leverages = np.einsum("ij,ij->i", white, white)
        left, right = spread_columns(influences, eta / scales, residuals / scales, leverages, 1.0)
        totals[own] += Panels([left]).level_sums(levels, levels[-1] + 1, right)
    return Sums((totals,))
