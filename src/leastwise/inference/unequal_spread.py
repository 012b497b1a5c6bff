"""Whether the residuals' size differs between rows by enough to matter.

Two things count. The rows that weigh most in a coefficient have larger residuals, which makes its
classical error too small; or the size follows an input or the prediction. The tests need only sums,
so they serve an excerpt, a whole table, or many groups at once.
"""

from statistics import NormalDist

import numpy as np

from leastwise.numeric import Mask, Matrix, Vector

# Each test's chance of a false alarm, shared among the coefficients and outputs.
_INFLATION_RATE, _TREND_RATE = 0.03, 0.02
FALSE_ALARMS = _INFLATION_RATE + _TREND_RATE
# Of a coefficient's variance; and of the root of a residual's size, over one SD of an input.
_LEAST_INFLATION, _LEAST_TREND = 1.1, 0.04
FEWEST_DF = 5
_LEAST_ROOM = 1e-7


def spread_columns(
    influences: Matrix, eta: Matrix, residuals: Matrix, leverages: Vector, copies: Vector | float
) -> tuple[Matrix, Matrix]:
    """Two sets of columns whose products, summed over the rows, are what `are_unequal` needs.

    `influences` are how far each row's residual moves each coefficient. Residuals are by output,
    and about 1 in size.
    """
    room, size = 1 - leverages, influences.shape[1]
    counts = np.where(room > _LEAST_ROOM, copies, 0.0)
    squares = np.square(residuals.T) / np.maximum(room, _LEAST_ROOM)
    sizes = np.sqrt(np.sqrt(squares))
    right = np.concatenate([np.ones((1, len(room))), squares, sizes, squares**2, sizes**2])
    n_features = 2 * size + eta.shape[1]
    left = np.empty((1 + 2 * n_features, len(room)))
    left[0], features = 1, left[1 : 1 + n_features]
    np.square(influences.T, out=features[:size])
    features[size : 2 * size], features[2 * size :] = influences.T, eta.T
    np.square(features, out=left[1 + n_features :])
    return left.T, (counts * right).T


@np.errstate(all="ignore")
def are_unequal(products: Matrix, is_discrete: bool, alarms: float = 1.0) -> Mask:
    """By output. The last two axes are those of `spread_columns`; any others are kept.

    The typical size of a count's residual changes with its mean, so there only squares are judged.
    """
    n_outputs, n_features = products.shape[-1] // 4, products.shape[-2] // 2
    n_coefficients, n_rows = (n_features - n_outputs) // 2, products[..., :1, :1]
    means = products / n_rows
    square, size, square_2, size_2 = np.split(means[..., :1, 1:], 4, axis=-1)
    first, second = np.split(means[..., 1:, :], 2, axis=-2)
    feature, variance = first[..., :1], second[..., :1] - np.square(first[..., :1])
    with_square, with_size = np.split(first[..., 1 : 1 + 2 * n_outputs], 2, axis=-1)

    # HC2's variance over the classical one is about a χ² over its mean, so its cube root is normal.
    # Unequal spread looks like long tails too, so only counts are granted any.
    inflation = with_square / feature / square
    kurtosis = square_2 / square**2 - 1 if is_discrete else 2
    noise = variance / feature**2 * kurtosis / n_rows / 9
    score = (np.cbrt(inflation) - 1 + noise) / np.sqrt(noise)
    limit = _critical(alarms * _INFLATION_RATE / max(n_coefficients, 1) / n_outputs)
    found = ((score > limit) & (inflation > _LEAST_INFLATION))[..., :n_coefficients, :].any(axis=-2)
    if is_discrete:
        return np.asarray(found)
    varies = variance > 1e-9 * second[..., :1]
    trend = np.abs(with_size - feature * size) / np.sqrt(np.where(varies, variance, np.inf))
    score = trend * np.sqrt(n_rows / (size_2 - size**2))
    limit = _critical(alarms * _TREND_RATE / 2 / (n_features - n_coefficients) / n_outputs)
    trends = (score > limit) & (trend > _LEAST_TREND * size)
    return np.asarray(found | trends[..., n_coefficients:, :].any(axis=-2))


def _critical(rate: float) -> float:
    return -NormalDist().inv_cdf(rate)
