"""The default errors of a series whose neighbours are related. One more pass.

They are the larger of two: those under a first-order autoregression of the periods' errors, which
hold on short series, and the equal-weighted cosine estimate of Lazarus, Lewis, Stock and Watson,
which assumes no model.
"""

from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from leastwise.design.rows import Rows
from leastwise.design.usage import own_lags
from leastwise.inference.covariance.clustered import cluster_errors
from leastwise.inference.covariance.hac import periods_of
from leastwise.inference.covariance.hc import lone_rows
from leastwise.inference.covariance.solved import Errors, Sandwich, Solved, copies_of
from leastwise.kernels.grouped import GroupSums
from leastwise.notes import Note
from leastwise.numeric import Indices, Matrix, Vector
from leastwise.numeric.products import square
from leastwise.summary.sums import Together

# The clock's range is cut into so many stretches, and the rows of one count as a period.
_MOST_PERIODS = 16_384
_MOST_COSINES = 150
# Fewer periods than this, of several rows each, are taken as clusters.
_FEW_PERIODS = 15
_LEAST_DF = 1.5
_CORRELATIONS = np.tanh(np.linspace(0, 4, 161))


def series_errors(fit: Solved, clock: str) -> Errors:
    """Without Pearson's residuals, the sandwich over periods stands in for the autoregression."""
    sandwich, dataset = fit.sandwich, fit.dataset
    low, high = dataset.reader.row_filter.ranges(dataset.counts)[clock]
    periods = partial(_periods, clock, low, (_MOST_PERIODS - 1) / (high - low))
    step, size = partial(_by_period, sandwich, periods, fit.has_residuals), sandwich.chunk_rows
    sums = dataset.reduce(step, size, "Standard errors")
    occur = sums.second.sums[:, 0] > 0
    gradients, n_periods = sums.first.sums[occur].swapaxes(0, 1), int(occur.sum())
    if n_periods < _FEW_PERIODS and fit.n_rows >= 2 * n_periods:
        return cluster_errors(fit, [periods_of(dataset, clock)], by_leverage=True)

    n_cosines = int(np.clip(0.4 * n_periods ** (2 / 3), 1, _MOST_COSINES))
    angles = np.outer(np.arange(1, n_cosines + 1), np.arange(n_periods) + 0.5) * np.pi / n_periods
    waves = np.cos(angles) @ gradients
    floor = fit.sandwiched("series", waves.swapaxes(1, 2) @ waves * 2 / n_cosines)
    # Beside the response's own lag, the autoregression would take that lag's part for its own.
    if not fit.has_residuals or own_lags(fit.design):
        found = fit.at_least(fit.sandwiched("series", gradients.swapaxes(1, 2) @ gradients), floor)
        return msgspec.structs.replace(found, df=n_cosines, support=lone_rows(fit)), []
    meat, df = _autoregressive(fit, sums.second.sums[occur])
    found = fit.at_least(fit.sandwiched("series", meat), floor)
    found = msgspec.structs.replace(found, df=max(min(df, 2 * n_cosines), 1.0))
    if df >= _LEAST_DF:
        return found, []
    message = (
        f"The residuals wander so slowly along {clock} that the series holds hardly two "
        "independent stretches, so the coefficients get no errors or p-values. Fit the changes "
        "from one period to the next, or a longer series."
    )
    note = Note("persistent-series", message, (clock,))
    return msgspec.structs.replace(found, withheld=note.code), [note]


def _periods(clock: str, low: float, rate: float, rows: Rows) -> Indices:
    return np.rint((rows.column(clock) - low) * rate).astype(np.intp)


def _by_period(
    sandwich: Sandwich, periods: Callable[[Rows], Indices], has_residuals: bool, rows: Rows
) -> Together[GroupSums, GroupSums]:
    """The gradients; and the count, the whitened X, the residuals and their squares."""
    white, codes, copies = sandwich.whitened(rows), periods(rows), copies_of(rows)[:, None]
    columns, roots = [copies], np.sqrt(copies)
    if has_residuals:
        columns += [white.factors[:, 0] * roots, white.residuals * roots, white.residuals**2]
    return Together(
        GroupSums.of(codes, white.gradients.swapaxes(0, 1), _MOST_PERIODS),
        GroupSums.of(codes, np.hstack(columns), _MOST_PERIODS),
    )


def _autoregressive(fit: Solved, sums: Matrix) -> tuple[Matrix, float]:
    """The meat by output and the fewest degrees of freedom, from the second of `_by_period`."""
    size, n_outputs = fit.sandwich.root.shape[1], fit.sandwich.coef.shape[1]
    counts, x, residuals, squares = np.split(sums, np.cumsum([1, size, n_outputs]), axis=1)
    x, residuals = x / np.sqrt(counts), residuals / np.sqrt(counts)
    # What the rows of a period do not share is independent noise.
    within_df = max(fit.residual_df - len(x) + float(np.square(x).sum()), 1)
    noises = np.maximum((squares - np.square(residuals)).sum(axis=0), 0) / within_df
    level = np.sqrt(counts / counts.sum())[:, : bool(fit.absorbed)]
    meats, dfs = zip(*map(partial(_of_output, x, level), residuals.T, noises), strict=True)
    return np.array(meats), min(dfs)


def _of_output(x: Matrix, level: Matrix, residuals: Vector, noise: float) -> tuple[Matrix, float]:
    """The meat and its degrees of freedom. `level` is a column for the mean, if x has none."""
    values, vectors = np.linalg.eigh(square(x))
    within = vectors * np.maximum(1 - values, 0) @ vectors.T  # rounding can leave a value over 1
    df = max(len(x) - float(np.square(x).sum()) - level.shape[1], 1)
    rho, variance = _restricted_fit(np.column_stack([x, level, residuals]), within, df)
    lags = np.arange(2 * len(x))
    spectrum = np.fft.rfft(rho ** np.minimum(lags, len(lags) - lags))[:, None]
    smoothed = np.fft.irfft(np.fft.rfft(x, len(lags), axis=0) * spectrum, axis=0)[: len(x)]
    # The degrees of freedom are those of the long-run variance, by the delta method.
    return variance * x.T @ smoothed + noise * within, df * (1 - rho**2) / (3 - rho**2)


def _restricted_fit(columns: Matrix, within: Matrix, df: float) -> tuple[float, float]:
    """The correlation and the variance of the last column's errors given the others, by REML.

    The residuals' own would be too low. `within` is what else is known of the coefficients.
    """
    whole, inner, lagged = square(columns), square(columns[1:-1]), columns[1:].T @ columns[:-1]
    known = np.diag(1e-9 * whole.diagonal() + 1e-300)
    known[: len(within), : len(within)] += within + 1e-9 * np.eye(len(within))
    best = -np.inf, 0.0, 0.0
    for rho in _CORRELATIONS.tolist():
        products = whole - rho * (lagged + lagged.T) + rho**2 * inner + known
        *pivots, last = np.linalg.cholesky(products).diagonal()
        fit = np.log(1 - rho**2) / 2 - np.log(pivots).sum() - df * np.log(last)
        best = max(best, (fit, rho, last**2 / df / (1 - rho**2)))
    return best[1:]
