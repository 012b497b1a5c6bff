"""Single rows that sway the fit."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.checks.sample import Sample
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.leverage import factors_of, inverse_roots, refactored_roots
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.excerpt import Places

_MOST_NAMED = 5
# Normal errors give an outlier in this share of tables.
_ALARM_RATE = 0.008
# In standard errors: of an estimate, and of a residual.
LARGE_SHIFT, _OFF_THE_FIT = 3.0, 3.3


@dataclass(frozen=True, slots=True, eq=False)
class Suspect:
    """A row that sways the fit."""

    # The most that leaving the row out moves any estimate, in standard errors: |DFFITS|.
    shift: float
    place: Places


@dataclass(frozen=True, slots=True, eq=False)
class Survey:
    """By output."""

    counts: list[int]
    suspects: list[list[Suspect]]  # the worst few

    def merge(self, other: Self) -> Self:
        return type(self)(
            [a + b for a, b in zip(self.counts, other.counts, strict=True)],
            [
                sorted(a + b, key=lambda suspect: -suspect.shift)[:_MOST_NAMED]
                for a, b in zip(self.suspects, other.suspects, strict=True)
            ],
        )


def pearson(fitted: Fitted, sample: Sample) -> tuple[Matrix, Vector]:
    """Residuals of equal variance, and the roots of the weights that linearise the model."""
    found = fitted.distribution.derivatives(sample.eta, sample.y)
    curvature = found.curvature[:, 0]
    curvature = np.maximum(curvature, max(1e-30 * curvature.max(initial=0), 1e-300))
    residuals = found.residuals * np.sqrt(sample.weights / curvature)[:, None]
    return residuals, np.sqrt(sample.weights * curvature)


def has_leverage(fitted: Fitted) -> bool:
    """Whether a survey is possible: ridge is the one penalty that can be built again."""
    has_own = any(term.kind in ("smooth", "shrunk") for term in fitted.design.listed_terms)
    return _known_root(fitted) is not None or not (has_own or fitted.settings.lasso)


def survey_sample(fitted: Fitted, sample: Sample, n_outputs: int) -> Survey:
    """Among a sample of the training rows."""
    root = _known_root(fitted)
    if root is None:
        weights = sample.weights * fitted.rows.used / len(sample)
        root = inverse_roots(fitted, factors_of(fitted, sample.x, sample.y, sample.eta, weights))[0]
    return _survey(fitted, root, n_outputs, sample)


def survey_table(fitted: Fitted, dataset: Dataset, n_outputs: int, *, training: bool) -> Survey:
    """Among all the rows, in a pass or two."""
    predictor, size = Predictor(fitted, Asked()), chunk_rows(fitted.design.width)
    root = _known_root(fitted) if training else None
    if root is None:
        root = refactored_roots(predictor, dataset)[0]
    return dataset.reduce(partial(_survey_rows, predictor, root, n_outputs), size, "Checking")


def _survey_rows(predictor: Predictor, root: Matrix, n_outputs: int, rows: Rows) -> Survey:
    sample = Sample.of(predictor, rows, with_columns=False)
    return _survey(predictor.fitted, root, n_outputs, sample)


def _known_root(fitted: Fitted) -> Matrix | None:
    roots = fitted.hessian_roots
    return None if roots is None else np.asarray(roots[0])


def _survey(fitted: Fitted, root: Matrix, n_outputs: int, sample: Sample) -> Survey:
    residuals, root_weights = pearson(fitted, sample)
    family = fitted.distribution
    if not (family.is_least_squares or family.models_classes):
        # Pearson's residual overstates a row in the long tail, and the deviance one in the short.
        losses = np.maximum(family.derivatives(sample.eta, sample.y).losses, 0)
        residuals = np.minimum(np.abs(residuals), np.sqrt(2 * sample.weights * losses)[:, None])
    whitened = sample.x @ root
    leverages = np.einsum("ij,ij->i", whitened, whitened) * np.square(root_weights)
    found, places = Survey([], []), sample.places
    for k in range(n_outputs):
        shifts = _flagged_shifts(fitted, k, residuals[:, k], leverages)
        flagged = np.flatnonzero(shifts)
        worst = flagged[np.argsort(-shifts[flagged], kind="stable")[:_MOST_NAMED]]
        found.counts.append(len(flagged))
        found.suspects.append(
            [Suspect(float(shifts[i]), Places(places.numbers[[i]], places.origins)) for i in worst]
        )
    return found


def _flagged_shifts(fitted: Fitted, k: int, residuals: Vector, leverages: Vector) -> Vector:
    """|DFFITS| for an influential row, and 0 for the others."""
    statistics = fitted.statistics[k]
    df, size = float(statistics["df_residual"] or 0), float(statistics["effective_df"] or 1)
    # The only row of a level has leverage 1 and no residual, and says nothing about the others.
    room = np.where(leverages < 1 - 1e-10, 1 - leverages, np.inf)
    squares, odds = residuals**2 / room, leverages / room
    if fitted.gives_probabilities:
        return np.where(squares * odds > max(size, 4), np.sqrt(squares * odds), 0)
    variance, least = _variance(fitted, k)
    # A wild row inflates the variance and so would hide itself.
    without = np.maximum((df * variance - squares) / (df - 1), least)
    shifts, cooks = np.sqrt(squares / without * odds), squares / variance * odds / size
    outlying = critical_value(1 - _ALARM_RATE / fitted.rows.used, df - 1)
    wild = (squares / without > outlying**2) & (shifts > 1)
    # At the end of a spline every row has a large Cook's distance, so it must be off the fit too.
    far = (squares / without > _OFF_THE_FIT**2) & (cooks > 1) & (shifts > LARGE_SHIFT)
    return np.where(wild | far, shifts, 0)


def _variance(fitted: Fitted, k: int) -> tuple[float, float]:
    """That of the residuals, and the least that it could be without some row."""
    statistics = fitted.statistics[k]
    if "residual_sd" in statistics:
        variance = (float(statistics["residual_sd"] or 0) * fitted.design.outputs[k].scale) ** 2
        return variance, 1e-12 * variance
    variance = float(statistics["deviance"] or 0) / float(statistics["df_residual"] or 1)
    if statistics["dispersion"] == 1:
        return max(variance, 1.0), 1.0
    return variance, 1e-12 * variance
