"""Outliers that pull a least-squares fit toward themselves, so that none of them stands out.

The half of the rows that fits best is found by concentration steps (Rousseeuw and Van Driessen,
2006) from a few fixed starts. Then every row that this half predicts is let back in.
"""

import math
from dataclasses import dataclass

import numpy as np

from leastwise.inference.residuals import Projection
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.distributions import critical_value

_ROWS_PER_COLUMN, _FEWEST_ROWS, _MOST_COLUMNS = 4, 12, 60
_CONCENTRATIONS, _MOST_ADMISSIONS = 4, 20
_MOST_SHARE = 0.35
# Normal errors give an outlier in this share of tables.
_ALARM_RATE = 0.01
# In standard errors: how far the outliers together must move some estimate.
_LEAST_SHIFT = 4.0
# A distance this many times the next one down is no part of a long tail.
GAP = 2.0


@dataclass(frozen=True, slots=True, eq=False)
class Outliers:
    """Rows far from the fit of all the others, the farthest first."""

    rows: Indices
    # The most that leaving them all out moves any estimate, in standard errors.
    shift: float
    # How many of the first lie beyond a wide gap.
    n_apart: int


def find_outliers(projection: Projection, response: Vector) -> Outliers | None:
    """Two or more that sway the fit together, if there are such."""
    span, residuals = projection.span, projection.residuals
    n_rows, n_columns = span.shape
    if n_rows < max(_ROWS_PER_COLUMN * n_columns, _FEWEST_ROWS) or n_columns > _MOST_COLUMNS:
        return None
    kept = _best_half(span, residuals, response)
    for _ in range(_MOST_ADMISSIONS):
        distances = _distances(span, residuals, kept)
        near = distances < critical_value(1 - _ALARM_RATE / n_rows, len(kept) - n_columns)
        near[kept] = True
        if near.sum() >= n_rows - 1:
            return None
        if near.sum() == len(kept):
            break
        kept = np.flatnonzero(near)
    order = np.argsort(-distances, kind="stable")
    rows = order[~near[order]]
    if len(rows) > _MOST_SHARE * n_rows:
        return None
    gaps = np.flatnonzero(distances[rows] > GAP * distances[order[1 : len(rows) + 1]])
    return _if_swaying(projection, rows, int(gaps.max(initial=-1)) + 1)


def those_apart(projection: Projection, outliers: Outliers) -> Outliers | None:
    """Only those beyond the gap, which no curve, funnel or long tail explains."""
    return _if_swaying(projection, outliers.rows[: outliers.n_apart], outliers.n_apart)


def _if_swaying(projection: Projection, rows: Indices, n_apart: int) -> Outliers | None:
    span, residuals = np.delete(projection.span, rows, 0), np.delete(projection.residuals, rows)
    moved = span @ (_inverse(span) @ (span.T @ residuals))
    noise = np.linalg.norm(residuals - moved) / math.sqrt(len(span) - span.shape[1])
    # If the others fit exactly, they are more likely ties, such as zeros, than the truth.
    if len(rows) < 2 or noise <= 1e-6 * projection.residuals.std():
        return None
    shift = float(np.linalg.norm(moved) / noise)
    return Outliers(rows, shift, n_apart) if shift > _LEAST_SHIFT else None


def _best_half(span: Matrix, residuals: Vector, response: Vector) -> Indices:
    size, middle = (sum(span.shape) + 1) // 2, len(span) // 2
    starts = (
        np.abs(residuals),
        np.abs(span - np.sort(span, axis=0)[middle]).sum(axis=1),
        np.abs(response - np.sort(response)[middle]),
    )
    halves = []
    for errors in starts:
        for _ in range(_CONCENTRATIONS):
            half = np.argpartition(errors, size - 1)[:size]
            within = span[half]
            errors = np.abs(residuals - span @ (_inverse(within) @ (within.T @ residuals[half])))
        halves.append((float(errors[half] @ errors[half]), half))
    return min(halves, key=lambda found: found[0])[1]


def _distances(span: Matrix, residuals: Vector, kept: Indices) -> Vector:
    """Each row's error under the fit to the kept rows, in standard errors of a prediction."""
    weighted = span @ _inverse(span[kept])
    errors = residuals - weighted @ (span[kept].T @ residuals[kept])
    variance = max(float(errors[kept] @ errors[kept]) / (len(kept) - span.shape[1]), 1e-300)
    return np.asarray(np.abs(errors) / np.sqrt(variance * (1 + (weighted * span).sum(axis=1))))


def _inverse(span: Matrix) -> Matrix:
    # A rare level may have no row among these.
    return np.linalg.inv(span.T @ span + 1e-10 * np.eye(span.shape[1]))
