"""What a model of log(y) or sqrt(y) keeps of its residuals, to give the mean of y. One pass."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from leastwise.design.rows import Rows
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.original_scale import Bend, bends_of
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.summary.dataset import Dataset
from leastwise.summary.sums import Sums


def with_smearing(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The model with its smearing, if it needs any. A robust fit must not follow its outliers."""
    bends = bends_of(fitted.design.outputs)
    if not bends or fitted.settings.quantile or fitted.settings.robust:
        return fitted
    predictor = Predictor(fitted, Asked())
    step = partial(_totals, predictor, bends)
    (totals,) = dataset.reduce(step, predictor.chunk_rows, "Smearing").parts
    return smeared(fitted, totals)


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


def _totals(predictor: Predictor, bends: Sequence[Bend | None], rows: Rows) -> Sums:
    fitted = predictor.fitted
    residuals = predictor.encoder.responses(rows) - fitted.distribution.mean(predictor.eta(rows))
    scales = [output.scale for output in fitted.design.outputs]
    return Sums((smearing_terms(bends, rows, residuals / scales).sum(axis=0),))
