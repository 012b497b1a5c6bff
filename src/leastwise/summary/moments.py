"""Each column's mean and spread, from a summary or from passes; and how much of it is rounding."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.categorical import Category
from leastwise.design.design import Column, Design
from leastwise.design.matrix import by_column, with_values
from leastwise.errors import FitError
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.sparse import is_sparse
from leastwise.summary.batches import Batch, Batches
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Sums

# Below this share of the mean square, a variance from sums of squares has lost too many digits.
_CANCELLED = 1e-4
# Variation below this share of a column's size is rounding.
_NOISE = 1e-13
# A cell is wild if it lies so many times the range of the middle 90% beyond that range.
_WILD, _SAMPLED_ROWS, _SAMPLED_CELLS = 10, 4_000, 2_000_000
# What QR itself may lose of a column, with a wide margin.
_ARITHMETIC_NOISE = 5e-14
# What a value may lose by being written with 15 digits, as spreadsheets do.
_INPUT_NOISE = 2e-15
# A basis function errs by a share of its height, also where it should be 0, like sin(πj).
_BASIS_NOISE = 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """Weighted, with the total weight as the divisor. The responses are taken less their offset."""

    weight: float
    means: Vector
    deviations: Vector
    response_means: Vector
    response_deviations: Vector

    def total_squares(self, centred: bool) -> Vector:
        squares = np.square(self.response_deviations)
        return self.weight * (squares if centred else squares + np.square(self.response_means))


def summary_moments(design: Design, summary: QRSummary) -> Moments:
    """With no pass. Variation that is only rounding counts as 0."""
    weight, means, deviations = summary.moments(design.ones)
    noise = column_noise(design, np.linalg.norm(summary.r, axis=0)) / math.sqrt(weight)
    varying = np.where(deviations[design.x] > noise, deviations[design.x], 0)
    return Moments(weight, means[design.x], varying, means[design.y], deviations[design.y])


def wide_moments(batches: Batches) -> Moments:
    """One pass, or two if a column is far from 0 for its spread."""
    step = partial(_sums, 0.0, 0.0)
    weight, totals, shifted, squares, y, y_squares = batches.reduce(step, "Scaling").parts
    means, y_means = totals / weight, y / weight
    variances, y_variances = squares / weight - means**2, y_squares / weight - y_means**2
    if (variances < _CANCELLED * means**2).any() or (y_variances < _CANCELLED * y_means**2).any():
        step = partial(_sums, means, y_means)
        *_, squares, _, y_squares = batches.reduce(step, "Scaling").parts
        variances, y_variances = squares / weight, y_squares / weight
    deviations = np.sqrt(np.where(variances > np.square(_NOISE * means), variances, 0))
    check_finite(np.append(deviations, weight))
    deviations = np.concatenate([np.zeros(len(shifted) - len(means)), deviations])
    return Moments(weight, shifted / weight, deviations, y_means, np.sqrt(y_variances))


def without_wild_cells(moments: Moments, batches: Batches) -> Moments:
    """The moments again, for each column that has cells far beyond the others."""
    n_sampled = min(_SAMPLED_ROWS, _SAMPLED_CELLS // len(moments.means))
    cells = batches.draw(n_sampled / batches.n_rows, 0).x.dense()
    # Both ends are cells: an end between 0 and 1 would make the ones of a rare level wild.
    low, high = np.quantile(cells, [0.05, 0.95], axis=0, method="nearest")
    columns = np.union1d(0, np.flatnonzero(high > low))
    middle, width = (low + high)[columns] / 2, (high - low)[columns]
    step = partial(_tame_sums, columns, middle, np.where(width > 0, (_WILD + 0.5) * width, np.inf))
    n_wild, weights, totals, squares = batches.reduce(step, "Scaling").parts
    means, deviations, at = moments.means.copy(), moments.deviations.copy(), n_wild > 0
    means[columns[at]] = (middle + totals / weights)[at]
    deviations[columns[at]] = np.sqrt((squares / weights - np.square(totals / weights))[at])
    return replace(moments, means=means, deviations=deviations)


def _tame_sums(columns: Indices, middle: Vector, reach: Vector, batch: Batch) -> Sums:
    """By column: the count of wild cells, and the others' weight, total and squares."""
    cells, weights = batch.x.of_columns(columns).dense() - middle, batch.weights_or_ones
    is_tame = np.abs(cells) <= reach
    cells *= is_tame
    return Sums(((~is_tame).sum(axis=0), weights @ is_tame, weights @ cells, weights @ cells**2))


def check_finite(sums: Matrix) -> None:
    """Raise a FitError if sums over the rows have overflowed."""
    if not np.isfinite(sums).all():
        raise FitError(
            "the values are too large to compute with.\nDivide the largest column by a constant."
        )


def _sums(centres: Any, y_centres: Any, batch: Batch) -> Sums:
    """Totals of the body and of X, and the body's squares about the centres; likewise for Y."""
    x, weights = batch.x, batch.weights_or_ones
    weight, body, centred = float(weights.sum()), x.body, np.ndim(centres) > 0
    totals = shifted = body.T @ weights
    if x.offsets is not None:
        shifted = np.concatenate([[weight] * x.ones, totals - weight * x.offsets])
    values = by_column(np.subtract, body, centres) if centred else body
    if is_sparse(body):
        squares = with_values(body, np.square(values.data)).T @ weights
    else:
        squares = np.einsum("ij,ij->j", values, batch.weighted(values))
    if centred and is_sparse(body):
        absent = weight - with_values(body, np.ones(body.nnz)).T @ weights
        full = np.bincount(body.indices, minlength=len(centres)) == len(x)
        squares += np.where(full, 0, absent) * np.square(centres)
    y_squares = weights @ np.square(batch.target - y_centres)
    return Sums((weight, totals, shifted, squares, weights @ batch.target, y_squares))


def column_noise(design: Design, norms: Vector) -> Vector:
    """How much of each column may be rounding error, given the norms of [X | Y]."""
    noise = _ARITHMETIC_NOISE * norms[design.x]
    if design.plain_inputs:
        first = int(design.intercept)
        shifts = np.array([abs(v.shift) * v.scale for v in design.variables])
        noise[first:] += _INPUT_NOISE * shifts * norms[0]
        return noise
    positions = {column: index for index, column in enumerate(design.columns)}
    sizes = norms.tolist()
    for index, column in enumerate(design.columns):
        if any(not isinstance(design.pieces[piece], Category) for piece, _ in column.parts):
            noise[index] += _BASIS_NOISE * sizes[design.ones]
        for number, exponent in column.powers:
            # An error of u·x in x changes (x - shift)^k by k·u·x·(x - shift)^(k-1).
            lowered = ((v, k - (v == number)) for v, k in column.powers)
            below = positions.get(Column(tuple(pair for pair in lowered if pair[1]), column.parts))
            variable = design.variables[number]
            size = sizes[index if below is None else below]
            noise[index] += _INPUT_NOISE * exponent * abs(variable.shift) * variable.scale * size
    return noise
