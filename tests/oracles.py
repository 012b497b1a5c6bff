"""Independent answers, at 80 digits."""

from functools import partial

import mpmath as mp
import numpy as np
from scipy import optimize, special
from scipy.sparse.linalg import LinearOperator, cg

mp.mp.dps = 80


def exact(values):
    """Floats as exact numbers, in an array that NumPy's arithmetic works on."""
    return np.array([mp.mpf(float(value)) for value in values], dtype=object)


def least_squares(columns, y, weights=None, penalty=None):
    """Coefficients, standard errors and the residual SD. `penalty` is added to XᵀX's diagonal."""
    w = exact(np.ones(len(y)) if weights is None else weights)
    y, weighted = exact(y), [w * column for column in columns]
    gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in weighted])
    if penalty is not None:
        gram += mp.diag(list(penalty))
    # Equilibrate: mpmath calls a badly scaled matrix singular.
    scale = mp.diag([1 / mp.sqrt(gram[j, j]) for j in range(len(columns))])
    inverse = scale * (scale * gram * scale) ** -1 * scale
    coef = inverse * mp.matrix([mp.fdot(a, y) for a in weighted])
    residuals = y - sum(column * coef[j] for j, column in enumerate(columns))
    sd = mp.sqrt(mp.fdot(w * residuals, residuals) / (len(y) - len(columns)))
    errors = [sd * mp.sqrt(inverse[j, j]) for j in range(len(columns))]
    return np.array(list(coef), float), np.array(errors, float), float(sd)


def codes(result):
    return [note.code for note in result.notes]


def logistic_ridge(X, y, ridge, weights=None):
    """Intercepts, then slopes, under ridge·‖slopes‖²/2: by SciPy, with a plain softmax.

    Two classes get one column. More get one each, all penalised alike.
    """
    ones, Y = np.column_stack([np.ones(len(X)), X]), np.equal.outer(y, np.unique(y)) * 1.0
    first, w = int(Y.shape[1] == 2), np.ones((len(X), 1)) if weights is None else weights[:, None]
    shape, shrink = (ones.shape[1], Y.shape[1] - first), ridge * (np.arange(ones.shape[1]) > 0)

    def eta(flat):
        return np.pad(ones @ flat.reshape(shape), [(0, 0), (first, 0)])

    def back(by_row, flat):
        return (ones.T @ (w * by_row)[:, first:] + shrink[:, None] * flat.reshape(shape)).ravel()

    def loss(flat):
        logs = special.log_softmax(eta(flat), axis=1)
        value = -(w * Y * logs).sum() + shrink @ np.square(flat.reshape(shape)).sum(axis=1) / 2
        return value, back(np.exp(logs) - Y, flat)

    def hessp(flat, step):
        p, change = special.softmax(eta(flat), axis=1), eta(step)
        return back(p * (change - (p * change).sum(axis=1, keepdims=True)), step)

    flat = optimize.minimize(
        loss, np.zeros(shape).ravel(), method="trust-ncg", jac=True, hessp=hessp
    ).x
    # The loss is too flat to judge the last digits by.
    for _ in range(2):
        hessian = LinearOperator((len(flat), len(flat)), partial(hessp, flat), dtype=float)
        flat = flat - cg(hessian, loss(flat)[1], atol=1e-12, rtol=1e-7)[0]
    return flat.reshape(shape)


def class_probabilities(X, coef):
    eta = coef[0] + X @ coef[1:]
    return special.softmax(np.pad(eta, [(0, 0), (int(eta.shape[1] == 1), 0)]), axis=1)
