"""What a model of log(y) or sqrt(y) keeps of its residuals, to give the mean of y. One pass."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.original_scale import Bend, bends_of, own_smearing
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.summary.dataset import Dataset
from leastwise.summary.sums import Sums

# Where the rows' own factors differ by this SD of their logarithm, no one factor will do for all.
_UNEVEN = 0.15


def with_smearing(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The model with its smearing, if it needs any. A robust fit must not follow its outliers."""
    bends = bends_of(fitted.design.outputs)
    if not bends or fitted.settings.quantile or fitted.settings.robust:
        return fitted
    if fitted.spreads and fitted.distribution.is_least_squares and not fitted.settings.precisions:
        logs = tuple(k for k, bend in enumerate(bends) if bend and bend.rate and fitted.spreads[k])
        _, own, squares = _totals(msgspec.structs.replace(fitted, uneven_smearing=logs), dataset)
        uneven = tuple(k for k in logs if squares[k] - own[k] ** 2 > _UNEVEN**2)
        fitted = msgspec.structs.replace(fitted, uneven_smearing=uneven)
    return smeared(fitted, _totals(fitted, dataset)[0])


def smeared(fitted: Fitted, totals: Vector) -> Fitted:
    """The model with the smearing that the totals of `smearing_terms` give."""
    each = zip(bends_of(fitted.design.outputs), (totals[1:] / totals[0]).tolist(), strict=True)
    smearing = tuple(bend.smearing(mean) if bend else 0.0 for bend, mean in each)
    finite = np.isfinite(smearing).all()
    return msgspec.structs.replace(fitted, smearing=smearing) if finite else fitted


def smearing_terms(bends: Sequence[Bend | None], rows: Rows, residuals: Matrix) -> Matrix:
    """By row: what it counts for, and that times each response's term. Precisions do not count."""
    terms = [bend.terms(own) if bend else own for bend, own in zip(bends, residuals.T, strict=True)]
    counts = np.ones(rows.size) if rows.weights is rows.precisions else rows.weights
    return np.asarray(np.array([np.ones(rows.size), *terms]) * counts).T


def _totals(fitted: Fitted, dataset: Dataset) -> tuple[Vector, Vector, Vector]:
    """Those of `smearing_terms`; and the mean and the mean square of the rows' own smearing."""
    predictor = Predictor(fitted, Asked())
    step = partial(_chunk_totals, predictor)
    terms, own, squares = dataset.reduce(step, predictor.chunk_rows, "Smearing").parts
    return terms, own / dataset.counts.used, squares / dataset.counts.used


def _chunk_totals(predictor: Predictor, rows: Rows) -> Sums:
    fitted, outputs = predictor.fitted, predictor.fitted.design.outputs
    scales, shifts = np.array([(output.scale, output.shift) for output in outputs]).T
    means = fitted.distribution.mean(predictor.eta(rows))
    residuals, bends = (predictor.encoder.responses(rows) - means) / scales, bends_of(outputs)
    own = np.zeros(residuals.shape)
    for k, bend in enumerate(bends):
        if bend and k in fitted.uneven_smearing:
            own[:, k] = own_smearing(fitted, k, bend, rows, means[:, k] / scales[k] + shifts[k])
            residuals[:, k] -= own[:, k] / bend.rate
    terms = smearing_terms(bends, rows, residuals)
    return Sums((terms.sum(axis=0), own.sum(axis=0), np.square(own).sum(axis=0)))
