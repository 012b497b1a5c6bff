"""Which pairs of inputs would explain the residuals, by their gain in marginal likelihood."""

from collections.abc import Mapping
from itertools import combinations, islice

import numpy as np

from leastwise.numeric import Indices, Matrix, Vector
from leastwise.selection.automatic.parts import Part, Parts
from leastwise.solvers.core.loop import Fit

Pair = tuple[Part, Part]  # the own effects of two inputs

# The variances that a pair's effect may have, as shares of what one row leaves unknown.
_VARIANCES = 10.0 ** np.arange(-5, 0.6, 0.5)
_SHORTLIST, _PAIRS_PER_ROUND = 16, 8
_LEAST_GAIN, _LEAST_ROUGH_GAIN = 2.5, 1.0  # in log-likelihood
_MOST_INPUTS, _MOST_LEVELS, _MOST_COLUMNS = 32, 30, 200
# The rows that a pair must rest on; in a short table, this share of them.
_SUPPORT, _SUPPORTING_SHARE = 20, 0.05


class PairScreen:
    """Proposes pairs for a model of some rows of a sample, and none of them twice."""

    def __init__(self, parts: Parts, own: Mapping[Part, Matrix], rows: Indices) -> None:
        """Of many inputs, it takes those whose `own` coefficients have the largest effects."""
        narrow = (part for part in own if part.inputs[0].pair_size <= _MOST_LEVELS)
        sizes = {part: (part.x @ own[part]).var(axis=0).sum() for part in narrow}
        chosen = sorted(sizes, key=lambda part: -sizes[part])[:_MOST_INPUTS]
        paired = [part for part in sizes if part in chosen] if chosen[1:] else []
        self._margins = {part: parts.margin(part.inputs[0])[:, rows] for part in paired}
        self._parts, self._weights, self._known = parts, parts.weights[rows], set[Pair]()

    def next_pairs(self, fit: Fit, eta: Matrix, y: Matrix, room: int) -> dict[Part, float]:
        """Those to add to a fit with these linear predictors, in `room` columns; with variances."""
        if not self._margins or not fit.dispersion[0]:
            return {}
        added = dict[Part, float]()
        for pair, variance in self._promising(*self._derivatives(fit, eta, y)).items():
            if not _has_support(pair):
                self._known.add(pair)
            elif len(added) < _PAIRS_PER_ROUND and _size(pair) <= room:
                part = self._parts.pair(pair[0].inputs[0], pair[1].inputs[0])
                added[part], room = variance, room - part.size
                self._known.add(pair)
        return added

    def _derivatives(self, fit: Fit, eta: Matrix, y: Matrix) -> tuple[Matrix, Matrix]:
        """The residuals and the curvature over the dispersion, by row and joint coordinate."""
        family, mixing = fit.loss.family.for_weights(self._weights), fit.loss.frame.mixing
        found = family.derivatives(eta, y)
        safe = None if family.is_likelihood else family.step_curvature(eta, y, found)
        curvature = found.curvature if safe is None else safe
        if fit.loss.frame.n_joint > 1:
            each = [found.times(np.broadcast_to(c, eta.shape)) @ c for c in mixing.T]
            # Rounding can leave a sure row's a little below 0.
            curvature = np.maximum(np.column_stack(each), 0)
        weights = self._weights[:, None] / fit.dispersion[0]
        return weights * (found.residuals @ mixing), weights * curvature

    def _promising(self, residuals: Matrix, curvature: Matrix) -> dict[Pair, float]:
        """The best first, each with the variance of its effect as a share of one row's noise."""
        # Half the weight is the row's own squared residual, so that no outlier nominates a pair.
        weights, margins = (curvature + np.square(residuals)) / 2, self._margins
        units = np.sqrt(np.maximum(curvature.mean(axis=0), np.finfo(float).tiny))
        pulls = np.ascontiguousarray((residuals / units).T, np.float32)
        weights = np.ascontiguousarray((weights / units**2).T, np.float32)
        rough = _rough_gains(list(margins.values()), pulls, weights)
        rough, every = rough[np.triu_indices(len(margins), 1)], list(combinations(margins, 2))
        order = np.argsort(-rough, kind="stable")[: np.count_nonzero(rough >= _LEAST_ROUGH_GAIN)]
        ranked = (every[j] for j in order if every[j] not in self._known)
        shortlist = islice((pair for pair in ranked if _size(pair) <= _MOST_COLUMNS), _SHORTLIST)
        gains = {(a, b): _gain(margins[a], margins[b], pulls, weights) for a, b in shortlist}
        good = (pair for pair in gains if gains[pair].max() >= _LEAST_GAIN)
        best_first = sorted(good, key=lambda pair: -gains[pair].max())
        return {pair: float(_VARIANCES[gains[pair].argmax()]) for pair in best_first}


def _has_support(pair: Pair) -> bool:
    rows = pair[0].unusual & pair[1].unusual
    return bool(rows.sum() >= min(_SUPPORT, _SUPPORTING_SHARE * len(rows)))


def _size(pair: Pair) -> int:
    return pair[0].inputs[0].pair_size * pair[1].inputs[0].pair_size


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
