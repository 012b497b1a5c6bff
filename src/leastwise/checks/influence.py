"""Single rows that sway the fit."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from leastwise.checks.sample import Sample
from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.model.prediction.residuals import factors_of, inverse_roots, refactored_roots
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value
from leastwise.summary.dataset import Dataset, chunk_rows
from leastwise.summary.excerpt import Places
from leastwise.summary.sums import Each

_MOST_NAMED = 5
# Normal errors give an outlier in this share of tables.
_ALARM_RATE = 0.008
# In standard errors: of an estimate, and of a residual.
LARGE_SHIFT, _OFF_THE_FIT = 3.0, 3.3


@dataclass(frozen=True, slots=True, eq=False)
class Swaying:
    """How many rows sway one output's fit, and the worst few, in order."""

    count: int
    shifts: Vector  # the most that leaving the row out moves any estimate, in standard errors
    places: Places

    @classmethod
    def of(cls, count: int, shifts: Vector, places: Places) -> Self:
        """From some rows' shifts, which are 0 for those that do not sway."""
        worst = np.flatnonzero(shifts)
        worst = worst[np.argsort(-shifts[worst], kind="stable")[:_MOST_NAMED]]
        return cls(count, shifts[worst], Places(places.numbers[worst], places.origins))

    def merge(self, other: Self) -> Self:
        places = Places.joined([self.places, other.places])
        return self.of(self.count + other.count, np.append(self.shifts, other.shifts), places)


Survey = Each[Swaying]  # by output


def has_leverage(fitted: Fitted) -> bool:
    """Whether a survey is possible: ridge is the one penalty that can be built again."""
    has_own = any(term.kind in ("smooth", "shrunk") for term in fitted.design.listed_terms)
    return fitted.hessian_roots is not None or not (has_own or fitted.settings.lasso)


@np.errstate(all="ignore")
def survey_sample(fitted: Fitted, sample: Sample, n_outputs: int) -> Survey:
    """Among a sample of the training rows."""
    if (roots := fitted.hessian_roots) is None:
        weights = sample.weights * fitted.rows.used / len(sample)
        roots = inverse_roots(fitted, factors_of(fitted, sample.x, sample.y, sample.eta, weights))
    return _survey(fitted, roots[0], n_outputs, sample)


def survey_table(fitted: Fitted, dataset: Dataset, n_outputs: int, *, training: bool) -> Survey:
    """Among all the rows, in a pass or two."""
    predictor, size = Predictor(fitted, Asked()), chunk_rows(fitted.design.width)
    if (roots := fitted.hessian_roots) is None or not training:
        roots = refactored_roots(predictor, dataset)
    return dataset.reduce(partial(_survey_rows, predictor, roots[0], n_outputs), size, "Checking")


def _survey_rows(predictor: Predictor, root: Matrix, n_outputs: int, rows: Rows) -> Survey:
    sample = Sample.of(predictor, rows, with_columns=False)
    return _survey(predictor.fitted, root, n_outputs, sample)


def _survey(fitted: Fitted, root: Matrix, n_outputs: int, sample: Sample) -> Survey:
    white, family = sample.whitened(fitted, sample.x @ root), fitted.distribution
    residuals, leverages = white.residuals, white.leverages
    if not (family.is_least_squares or family.models_classes):
        # Pearson's residual overstates a row in the long tail, and the deviance one in the short.
        losses = np.maximum(white.derivatives.losses, 0)
        residuals = np.minimum(np.abs(residuals), np.sqrt(2 * sample.weights * losses)[:, None])
    each = (_flagged_shifts(fitted, k, residuals[:, k], leverages) for k in range(n_outputs))
    return Each(tuple(Swaying.of(int(np.count_nonzero(s)), s, sample.places) for s in each))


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
