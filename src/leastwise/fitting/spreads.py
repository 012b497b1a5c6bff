"""The size of a new row's error, for a fit whose rows vary otherwise than its family says."""

import math
from functools import partial

import msgspec
import numpy as np

from leastwise.design.rows import Rows
from leastwise.families.exponential import TINY, ExponentialFamily
from leastwise.inference.spread import Spread
from leastwise.inference.spread_fitting import spread_of
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.predict import Asked, Predictor
from leastwise.numeric.hashing import scramble
from leastwise.summary.dataset import Dataset
from leastwise.summary.excerpt import Excerpt, Places

_SAMPLED_ROWS, _FEWEST_ROWS, _MOST_CELLS = 8_000, 1_000, 4_000_000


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
    """A seeded sample of the observations. A row of frequency 3 may be in it three times."""
    row_filter = dataset.reader.row_filter
    wanted = np.clip(_MOST_CELLS // (len(row_filter.numeric) + 1), _FEWEST_ROWS, _SAMPLED_ROWS)
    step = partial(_drawn, min(float(wanted) / dataset.counts.observations, 1))
    return dataset.reduce(step, chunk_rows, "Sampling").usable(row_filter)


def _drawn(share: float, rows: Rows) -> Excerpt:
    lots = scramble(Places.of(rows.block, rows.indices).numbers.astype(np.uint64)) / 2.0**64
    copies = share * (1 if rows.frequencies is None else rows.frequencies) + lots
    chosen = rows.indices.repeat(copies.astype(np.intp))
    return Excerpt.of(rows.block, chosen) if len(chosen) else Excerpt()
