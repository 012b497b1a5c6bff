"""Which pairs of inputs would explain the residuals, by their gain in marginal likelihood."""

from collections.abc import Collection, Mapping

import numpy as np

from leastwise.numeric import Matrix, Vector
from leastwise.selection.automatic.inputs import Input

Pair = tuple[Input, Input]

# The variances that a pair's effect may have, as shares of what one row leaves unknown.
_VARIANCES = 10.0 ** np.arange(-5, 0.6, 0.5)
_SHORTLIST = 16
_LEAST_GAIN = 2.5  # in log-likelihood
MOST_COLUMNS = 200


def promising_pairs(
    margins: Mapping[Input, Matrix], residuals: Matrix, curvature: Matrix, known: Collection[Pair]
) -> dict[Pair, float]:
    """The best first, each with the variance of its effect as a share of that of one row's noise.

    `margins` are by column and row, and the rest by row and linear predictor.
    The loss's derivatives must be over the dispersion.
    """
    # Half the weight is the row's own squared residual, so that no outlier nominates a pair.
    weights = (curvature + np.square(residuals)) / 2
    units = np.sqrt(np.maximum(curvature.mean(axis=0), np.finfo(float).tiny))
    pulls = np.ascontiguousarray((residuals / units).T, np.float32)
    weights = np.ascontiguousarray((weights / units**2).T, np.float32)
    inputs, rough = list(margins), _rough_gains(list(margins.values()), pulls, weights)
    firsts, seconds = np.triu_indices(len(inputs), 1)
    order = np.argsort(-rough[firsts, seconds], kind="stable")
    gains: dict[Pair, Vector] = {}
    for pair in ((inputs[firsts[j]], inputs[seconds[j]]) for j in order):
        if len(gains) == _SHORTLIST:
            break
        if pair not in known and pair[0].pair_size * pair[1].pair_size <= MOST_COLUMNS:
            gains[pair] = _gain(margins[pair[0]], margins[pair[1]], pulls, weights)
    good = (pair for pair in gains if gains[pair].max() >= _LEAST_GAIN)
    best_first = sorted(good, key=lambda pair: -gains[pair].max())
    return {pair: float(_VARIANCES[gains[pair].argmax()]) for pair in best_first}


def _rough_gains(margins: list[Matrix], pulls: Matrix, weights: Matrix) -> Matrix:
    """Of all the pairs at once, as if the columns of each were uncorrelated."""
    columns = np.concatenate(margins)
    squares, starts = np.square(columns), np.cumsum([0, *map(len, margins[:-1])])
    gains = np.zeros((len(_VARIANCES), len(columns), len(columns)), np.float32)
    for pull, weight in zip(pulls, weights, strict=True):
        scaled = squares * np.sqrt(weight)
        gains += _evidence((columns * pull) @ columns.T, scaled @ scaled.T)
    by_pair: Matrix = np.add.reduceat(np.add.reduceat(gains, starts, axis=1), starts, axis=2)
    best: Matrix = by_pair.max(axis=0)
    return best


def _gain(first: Matrix, second: Matrix, pulls: Matrix, weights: Matrix) -> Vector:
    """By variance."""
    columns = (first[:, None] * second).reshape(-1, first.shape[1])
    columns -= columns.mean(axis=1, keepdims=True)
    gains = np.zeros(len(_VARIANCES))
    for pull, weight in zip(pulls, weights, strict=True):
        scaled = columns * np.sqrt(weight)
        information, directions = np.linalg.eigh(scaled @ scaled.T)
        gains += _evidence((columns @ pull) @ directions, np.maximum(information, 0)).sum(axis=1)
    return gains


def _evidence(scores: Vector, information: Vector) -> Matrix:
    """By variance: the log-likelihood that an effect with this score and information gains."""
    variances = _VARIANCES.astype(np.float32).reshape(-1, *[1] * scores.ndim)
    known = variances * information
    gains: Matrix = (variances * np.square(scores) / (1 + known) - np.log1p(known)) / 2
    return gains
