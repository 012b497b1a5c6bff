"""What a model keeps of its residuals.

Spreads give the size of a new row's error, where rows vary otherwise than the family says.
Smearing gives the mean of y from a model of log(y) or sqrt(y).
"""

import math
from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from leastwise.design.rows import Rows
from leastwise.families.exponential import TINY, ExponentialFamily
from leastwise.inference.covariance.solved import copies_of
from leastwise.inference.spread import Spread, spread_of
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.original_scale import Bend, bends_of, own_smearing
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric import Matrix, Vector
from leastwise.summary.dataset import Dataset
from leastwise.summary.excerpt import Excerpt, Places, spread_runs
from leastwise.summary.sums import Sums

_SAMPLED_ROWS, _FEWEST_ROWS, _MOST_CELLS = 8_000, 1_000, 4_000_000
# Where the rows' own factors differ by this SD of their logarithm, no one factor will do for all.
_UNEVEN = 0.15


def with_spreads(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The model, with a spread for each response that needs one. Only that takes a pass."""
    family, departures = fitted.distribution, fitted.departures
    uneven = (0,) if departures.overdispersion else departures.unequal_spread
    is_skewed = any(note.code == "skewed" for note in fitted.notes)
    if is_skewed and fitted.settings.se != "classical" and fitted.uncertainty:
        uneven = tuple(range(len(fitted.design.outputs)))
    # Absorbed effects give no intervals, and classes none for a new row.
    if not (uneven and fitted.design.outputs) or fitted.listed.start:
        return fitted
    assert isinstance(family, ExponentialFamily)
    predictor = Predictor(fitted, Asked())
    rows = _sample(dataset, predictor.chunk_rows)
    eta, spreads = predictor.eta(rows), list[Spread | None]([None] * len(fitted.design.outputs))
    for k in uneven:
        output, df = fitted.design.outputs[k], float(fitted.statistics[k]["df_residual"] or 1)
        means = family.mean(eta[:, k] / output.scale + output.shift)
        errors = rows.values(output.expression) - means
        errors /= np.sqrt(np.maximum(family.variance(means), TINY))
        # Residuals are smaller than errors, by what the coefficients took up.
        errors *= math.sqrt(dataset.counts.observations / df)
        spreads[k] = spread_of(fitted.design, rows, means, errors).standardised(rows, means, errors)
    return msgspec.structs.replace(fitted, spreads=tuple(spreads))


def _sample(dataset: Dataset, chunk_rows: int) -> Rows:
    """A seeded sample of observations, not rows: one of frequency 3 may be in it three times."""
    row_filter = dataset.reader.row_filter
    wanted = np.clip(_MOST_CELLS // (len(row_filter.numeric) + 1), _FEWEST_ROWS, _SAMPLED_ROWS)
    step = partial(_drawn, min(float(wanted) / dataset.counts.observations, 1))
    return dataset.reduce(step, chunk_rows, "Sampling").usable(row_filter)


def _drawn(share: float, rows: Rows) -> Excerpt:
    ends, seed = np.cumsum(copies_of(rows)), Places.of(rows.block, rows.indices[:1]).numbers.sum()
    total = int(ends.max(initial=0))
    drawn = spread_runs(total, share * total, int(seed), 1)
    chosen = rows.indices[np.searchsorted(ends, drawn, "right")]
    return Excerpt.of(rows.block, chosen) if len(chosen) else Excerpt()


def with_smearing(fitted: Fitted, dataset: Dataset) -> Fitted:
    """The model with any smearing, from a pass. A robust fit must not follow its outliers."""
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
