"""Normal errors: least squares, and the same loss through another link."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.families.exponential import ExponentialFamily
from leastwise.families.family import Assessment, Derivatives, FitTotals, Statistics, criteria
from leastwise.notes import Note
from leastwise.numeric import Matrix, Vector
from leastwise.numeric.distributions import critical_value


@dataclass(frozen=True)
class Gaussian(ExponentialFamily):
    """The squared error of the mean."""

    name, title, links = "gaussian", "Gaussian regression", ("identity", "log", "inverse")
    canonical_link = "identity"

    def variance(self, mean: Matrix) -> Matrix:
        return np.ones_like(mean)

    def variance_slope(self, mean: Matrix) -> float:
        return 0.0

    def half_deviance(self, y: Matrix, mean: Matrix) -> Matrix:
        return np.square(y - mean) / 2

    def log_likelihood(self, fit: FitTotals, constant: float) -> float | None:
        return _log_likelihood(fit, float(fit.deviance[0]), 1.0)

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        z = math.copysign(critical_value(abs(2 * probability - 1), None), probability - 0.5)
        return mean + z * np.hypot(error, np.sqrt(dispersion))


@dataclass(frozen=True)
class LeastSquares(Gaussian):
    """With the identity link. It alone takes several responses, or the indicators of classes."""

    title, loss_name, greatest_curvature, is_least_squares = "Least squares", "rmse", 1.0, True

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        residuals = y - eta
        return Derivatives(np.square(residuals).sum(axis=1) / 2, residuals, np.ones((len(y), 1)))

    def assess(self, fit: FitTotals) -> Assessment:
        df = fit.n_rows - fit.effective_df
        dispersion = fit.deviance / (df if df > 0 else math.nan)
        statistics = [_statistics(fit, k) for k in range(len(fit.deviance))]
        return Assessment(statistics, dispersion, tuple(_notes(fit)))


def _log_likelihood(fit: FitTotals, squared_error: float, scale: float) -> float | None:
    n = fit.n_rows
    if not (squared_error and n > fit.effective_df):
        return None
    log_variance = math.log(squared_error / n) - 2 * math.log(scale)
    return (fit.log_weights - n * (math.log(2 * math.pi) + 1 + log_variance)) / 2


def _statistics(fit: FitTotals, output: int) -> Statistics:
    design, n = fit.design, fit.n_rows
    df_model, df = fit.effective_df - design.intercept, n - fit.effective_df
    error, total = float(fit.deviance[output]), float(fit.null_deviance[output])
    scale = design.output_variables[output].scale
    r_squared, adjusted, f_statistic = None, None, None
    if total:
        unexplained = error / total if df_model else 1.0
        r_squared = 1 - unexplained
        if df > 0:
            adjusted = 1 - unexplained * (n - design.intercept) / df
        if df > 0 and unexplained and df_model > 0:
            f_statistic = max(total - error, 0) / df_model / (error / df)
    return {
        "output": design.output_names[output],
        "residual_sd": math.sqrt(error / df) / scale if df > 0 else None,
        "r_squared": r_squared,
        "adj_r_squared": adjusted,
        "f_statistic": f_statistic,
        "df_model": df_model,
        # The variance is a parameter too.
        **criteria(_log_likelihood(fit, error, scale), fit.effective_df + 1, n),
        **fit.freedom(),
    }


def _notes(fit: FitTotals) -> Iterator[Note]:
    design, n = fit.design, fit.n_rows
    each = zip(
        design.output_names, design.output_variables, fit.deviance, fit.null_deviance, strict=True
    )
    for name, output, error, total in each:
        # The response's own rounding, which shifting hid.
        rounding = 1e-30 * (total + fit.weight * (output.shift * output.scale) ** 2)
        if not total:
            message = f"{name} is constant, so there is nothing to explain and R² is undefined."
            yield Note("constant-response", message, (name,))
        elif n > fit.effective_df and error <= rounding:
            message = f"The fit of {name} is exact, so its errors and p-values measure rounding."
            yield Note("exact-fit", message, (name,))
    if n <= fit.effective_df:
        message = (
            f"There are as many coefficients as rows ({n:,}), so the fit passes through every "
            "row and its uncertainty is undefined. Use fewer terms or more rows."
        )
        yield Note("no-residual-df", message)
    if not design.intercept:
        message = "Without an intercept R² is uncentred: it compares with 0, not with the mean."
        yield Note("uncentred-r-squared", message)
