"""Ridge for many penalties from one singular value decomposition, for many tables at once."""

from dataclasses import dataclass

import numpy as np

from leastwise.numeric import Mask, Matrix, Vector


@dataclass(frozen=True, slots=True, eq=False)
class RidgePath:
    """The first axis of each array is the table."""

    coef: Matrix  # by strength, column (the intercept first) and output
    # (XᵀX + penalty)⁻¹ = basis · diag(inverses[strength]) · basisᵀ
    basis: Matrix
    inverses: Matrix
    effective_df: Matrix  # by strength
    condition: float  # the worst, with unit columns and the penalty


def ridge_path(factors: Matrix, unit_free: Mask, noise: Vector, strengths: Vector) -> RidgePath:
    """With a free intercept and standardised columns, each table by its own deviations.

    `factors` are triangular factors of [1 | X | Y], or columns taken from wider ones; `unit_free`
    and `noise` are by column of X. Below its first row, a factor is one of the centred columns.
    """
    n_tables, p = len(factors), len(noise)
    if factors.shape[1] > 2 * factors.shape[2]:
        factors = np.asarray(np.linalg.qr(factors, mode="r"))
    root_weight, means = np.abs(factors[:, :1, 0]), factors[:, 0] / factors[:, :1, 0]
    x, y = factors[:, 1:, 1 : p + 1], factors[:, 1:, p + 1 :]
    norms = np.sqrt(np.einsum("trc,trc->tc", x, x))
    # A column that is constant in this table gets the coefficient 0.
    scales = np.where(norms > noise, np.where(unit_free, 1, norms / root_weight), np.inf)
    left, values, right = np.linalg.svd(x / scales[:, None], full_matrices=False)
    directions = right.swapaxes(1, 2) / scales[:, :, None]
    real = values > noise @ np.abs(directions) + 1e-15 * values[:, :1]
    squares = np.square(values)[:, None]
    penalised = squares + strengths[:, None]
    inverses = np.divide(1, penalised, out=np.zeros_like(penalised), where=real[:, None])
    basis = np.zeros((n_tables, p + 1, values.shape[1] + 1))
    basis[:, 0, :1] = 1 / root_weight
    basis[:, :1, 1:], basis[:, 1:, 1:] = -means[:, None, 1 : p + 1] @ directions, directions
    rotated = values[:, :, None] * (left.swapaxes(1, 2) @ y)
    coef = basis[:, None, :, 1:] @ (inverses[..., None] * rotated[:, None])
    coef[:, :, 0] += means[:, None, p + 1 :]
    whole = np.hypot(norms, factors[:, 0, 1 : p + 1])
    lengths = np.square(whole[:, :, None] * directions).sum(axis=1)
    return RidgePath(
        coef,
        basis,
        np.concatenate([np.ones((n_tables, len(strengths), 1)), inverses], axis=2),
        1 + (squares * inverses).sum(axis=2),
        float(np.sqrt((lengths[:, None] * inverses).max(initial=1))),
    )
