"""Independent answers, at 80 digits."""

import mpmath as mp
import numpy as np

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
