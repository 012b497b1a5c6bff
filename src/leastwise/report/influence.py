"""One pass over all rows in file order, for those that sway the fit and for serial correlation."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.data.block import Origin
from leastwise.design.rows import Rows
from leastwise.inference.residuals import Succession
from leastwise.model.fitted import Fitted
from leastwise.model.predict import Asked, Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.penalties.quadratic import Penalty
from leastwise.penalties.ridge import ridge_blocks
from leastwise.report.sample import known
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.moments import summary_moments
from leastwise.summary.qr import QRSummary

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True, eq=False)
class Suspect:
    # The most that leaving the row out moves any estimate, in standard errors: |DFFITS|.
    shift: float
    origin: Origin
    row: int


@dataclass(frozen=True, slots=True, eq=False)
class Survey:
    """By output."""

    successions: list[Succession]
    counts: list[int]
    suspects: list[list[Suspect]]  # the worst few

    def merge(self, other: Self) -> Self:
        return type(self)(
            [a.merge(b) for a, b in zip(self.successions, other.successions, strict=True)],
            [a + b for a, b in zip(self.counts, other.counts, strict=True)],
            [
                sorted(a + b, key=lambda suspect: -suspect.shift)[:_MOST_NAMED]
                for a, b in zip(self.suspects, other.suspects, strict=True)
            ],
        )


def pearson(fitted: Fitted, scores: Matrix, y: Matrix, weights: Vector) -> tuple[Matrix, Vector]:
    """Residuals of equal variance, and the roots of the weights that linearise the model."""
    pull = fitted.distribution.derivatives(scores, y)
    variances = np.maximum(pull.curvature[:, 0], 1e-30)
    return pull.residuals * np.sqrt(weights / variances)[:, None], np.sqrt(weights * variances)


def survey(fitted: Fitted, dataset: Dataset, n_outputs: int, *, training: bool) -> Survey:
    predictor, size = Predictor(fitted, Asked()), chunk_rows(fitted.design.width)
    settings, uncertainty = fitted.settings, fitted.uncertainty
    if training and uncertainty and settings.se == "classical" and settings.cluster is None:
        root = uncertainty.roots[0]
    else:
        root = _root(fitted, dataset.reduce(partial(_factor, predictor), size, "Checking"))
    df = float(fitted.statistics[0]["df_residual"] or 0)
    # Normal errors pass this in one table of a hundred.
    outlying = critical_value(1 - 0.01 / dataset.counts.used, df - 1)
    step = partial(_survey, predictor, root, n_outputs, outlying)
    return dataset.reduce(step, size, "Checking")


def _linearised(predictor: Predictor, rows: Rows) -> tuple[Matrix, Matrix, Vector]:
    """[X | Y], the residuals and the roots of the weights."""
    design, matrix = predictor.fitted.design, predictor.encoder.matrix(rows)
    weights = np.ones(rows.size) if rows.weights is None else rows.weights
    scores = matrix[:, design.x] @ predictor.fitted.coef
    return matrix, *pearson(predictor.fitted, scores, matrix[:, design.y], weights)


def _factor(predictor: Predictor, rows: Rows) -> QRSummary:
    matrix, _, root_weights = _linearised(predictor, known(predictor, rows))
    return QRSummary.of(matrix * root_weights[:, None])


def _root(fitted: Fitted, factor: QRSummary) -> Matrix:
    """root @ root.T inverts the Hessian."""
    design, ridge = fitted.design, fitted.settings.ridge
    blocks = ridge_blocks(ridge, design, summary_moments(design, factor))
    r = np.vstack([factor.r[:, design.x], Penalty(len(design.columns), blocks).root])
    norms = np.maximum(np.linalg.norm(r, axis=0), 1e-300)
    root: Matrix = np.linalg.pinv(r / norms, rcond=1e-11) / norms[:, None]
    return np.where(norms[:, None] > 1e-300, root, 0)


def _survey(
    predictor: Predictor, root: Matrix, n_outputs: int, outlying: float, rows: Rows
) -> Survey:
    fitted, rows = predictor.fitted, known(predictor, rows)
    design = fitted.design
    matrix, residuals, root_weights = _linearised(predictor, rows)
    whitened = matrix[:, design.x] @ root * root_weights[:, None]
    leverages = np.einsum("ij,ij->i", whitened, whitened)
    found = Survey([], [], [])
    for k in range(n_outputs):
        shifts = _flagged_shifts(fitted, k, residuals[:, k], leverages, outlying)
        flagged = np.flatnonzero(shifts)
        worst = flagged[np.argsort(-shifts[flagged], kind="stable")[:_MOST_NAMED]]
        response = matrix[:, design.y.start + k]
        found.successions.append(Succession.of(residuals[:, k], response, whitened))
        found.counts.append(len(flagged))
        found.suspects.append(
            [Suspect(float(shifts[i]), rows.block.origin, int(rows.indices[i])) for i in worst]
        )
    return found


def _flagged_shifts(
    fitted: Fitted, k: int, residuals: Vector, leverages: Vector, outlying: float
) -> Vector:
    """|DFFITS| for an influential row, and 0 for the others."""
    statistics = fitted.statistics[k]
    df, size = float(statistics["df_residual"] or 0), float(statistics["effective_df"] or 1)
    # The only row of a level has leverage 1 and no residual, and says nothing about the others.
    room = np.where(leverages < 1 - 1e-10, 1 - leverages, np.inf)
    squares, odds = residuals**2 / room, leverages / room
    if fitted.gives_probabilities:
        return np.where(squares * odds > max(size, 4), np.sqrt(squares * odds), 0)
    variance = (float(statistics["residual_sd"] or 0) * fitted.design.outputs[k].scale) ** 2
    # A wild row inflates the variance and so would hide itself.
    without = np.maximum((df * variance - squares) / (df - 1), 1e-12 * variance)
    shifts, cooks = np.sqrt(squares / without * odds), squares / variance * odds / size
    wild = (squares / without > outlying**2) & (shifts > 1)
    return np.where(wild | ((cooks > 1) & (shifts > 3)), shifts, 0)
