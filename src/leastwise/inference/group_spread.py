"""The test of unequal spread for many groups at once, each with its own least squares."""

from functools import partial

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.encode import Encoder
from leastwise.design.expansion import Expansion
from leastwise.design.rows import Rows
from leastwise.inference.unequal_spread import FEWEST_DF, are_unequal, spread_columns
from leastwise.kernels.grouped import GroupSums
from leastwise.numeric import Indices, Mask, Matrix
from leastwise.solvers.direct.stacked import StackedFits
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.dataset import chunk_rows


def unequal_groups(rows: TrainingRows, groups: Category, fits: StackedFits, sizes: Indices) -> Mask:
    """Which groups have unequal spread. One pass."""
    size, n_outputs = fits.coef.shape[1:]
    with np.errstate(all="ignore"):
        directions = Expansion(rows.design).dense().hi @ fits.roots
        directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    step = partial(_by_group, rows.encoder, groups, fits, directions)
    products = rows.dataset.reduce(step, chunk_rows(size * (size + 4 * n_outputs)), "Checking")
    unequal = are_unequal(products.dense(), is_discrete=False).any(axis=1)
    return np.asarray(unequal & (sizes - size >= FEWEST_DF))


@np.errstate(all="ignore")  # a group whose fit failed is fitted alone anyway
def _by_group(
    encoder: Encoder, groups: Category, fits: StackedFits, directions: Matrix, rows: Rows
) -> GroupSums:
    codes, x, offset = groups.codes(rows), encoder.predictors(rows), encoder.offset(rows)
    roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)[:, None]
    eta = np.einsum("ij,ijk->ik", x, fits.coef[codes]) + (0 if offset is None else offset)
    white, scales = np.einsum("ij,ijk->ik", x * roots, fits.roots[codes]), fits.deviations[codes]
    left, right = spread_columns(
        np.einsum("ijk,ik->ij", directions[codes], white),
        eta / scales,
        (encoder.responses(rows) - eta) * roots / scales,
        np.square(white).sum(axis=1),
        1.0,
    )
    return GroupSums.of(codes, (left.T[:, None] * right.T).transpose(2, 0, 1), len(groups.levels))
