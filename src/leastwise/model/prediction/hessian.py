"""The inverse Hessian of a model that does not keep it, worked out again from rows."""

from functools import partial

import numpy as np

from leastwise.design.rows import Rows
from leastwise.inference.leverage import Whitened
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.penalties.ridge import ridge_penalty
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary
from leastwise.summary.sums import Together

# Triangular factors of the Hessian; and of the weighted rows, by which ridge is scaled.
Factors = Together[QRSummary, QRSummary]


def refactored_roots(predictor: Predictor, dataset: Dataset) -> Matrix:
    """As `inverse_roots`, from one pass."""
    fitted = predictor.fitted
    size = chunk_rows(fitted.design.width * _n_joint(fitted) ** 2)
    return inverse_roots(fitted, dataset.reduce(partial(_of_rows, predictor), size, "Leverage"))


def factors_of(fitted: Fitted, x: Matrix, y: Matrix, eta: Matrix, weights: Vector) -> Factors:
    """Those of some rows."""
    design, count = fitted.design, _n_joint(fitted)
    ones = np.ones((len(x), design.width - design.y.stop))
    matrix = np.hstack([x, y, ones]) * np.sqrt(weights)[:, None]
    # Each linear predictor has columns of its own.
    columns = np.kron(np.eye(count)[:, None], x)
    factors = Whitened(eta, columns, fitted.distribution.derivatives(eta, y), weights).factors
    hessian = QRSummary.of(factors.reshape(-1, columns.shape[2]))
    return Together(hessian, QRSummary.of(matrix if fitted.settings.ridge.value else matrix[:1]))


def inverse_roots(fitted: Fitted, factors: Factors) -> Matrix:
    """By linear predictor of a joint model: a root of the inverse Hessian, with any ridge."""
    design, count, r = fitted.design, _n_joint(fitted), factors.first.r
    if fitted.settings.ridge.value:
        moments = summary_moments(design, factors.second)
        penalty = ridge_penalty(fitted.settings.ridge, design, moments)
        coupling = np.linalg.cholesky(fitted.distribution.coupling(count)).T
        r = np.vstack([r, np.kron(coupling, penalty.root)])
    norms = np.linalg.norm(r, axis=0)
    norms[norms == 0] = 1
    root: Matrix = np.linalg.pinv(r / norms, rcond=1e-11) / norms[:, None]
    return root.reshape(count, len(design.columns), -1)


def _n_joint(fitted: Fitted) -> int:
    return fitted.coef.shape[1] if fitted.gives_probabilities else 1


def _of_rows(predictor: Predictor, rows: Rows) -> Factors:
    rows = predictor.labelled(rows)
    x, y = predictor.predictors(rows), predictor.encoder.responses(rows)
    return factors_of(predictor.fitted, x.dense(), y, predictor.eta(rows, x), rows.weights_or_ones)
