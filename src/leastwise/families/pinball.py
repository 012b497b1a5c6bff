"""Quantile regression's loss. Each quantile is an output, with a copy of the response in Y."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leastwise.errors import OptionError
from leastwise.families.family import Assessment, Derivatives, Family, FitTotals, Statistics
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix, Vector

# A residual below these shares of the response and of its spread is rounding.
_OF_RESPONSE, _OF_SPREAD = 4e-15, 1e-10


@dataclass(frozen=True)
class Pinball(Family):
    """q·r for a residual r above the fit, and (q - 1)·r for one below."""

    quantiles: tuple[float, ...] = (0.5,)
    # About the density of the residuals at the fit, which is the loss's expected curvature.
    density: float = 1.0

    name, title, links = "quantile", "Quantile regression", ("identity",)
    loss_name, loss_factor, score_names = "pinball_loss", 1.0, ("share_below",)
    predicts_readings = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", tuple(self.quantiles))
        if len(set(self.quantiles)) < len(self.quantiles):
            raise OptionError("--quantile lists a quantile twice.\nGive each once.")

    @property
    def output_suffixes(self) -> tuple[str, ...]:
        return tuple(f"_q{quantile}" for quantile in self.quantiles)

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        sides = self.sides(eta, y)
        slopes = np.where(sides == 0, 0, self.quantiles + np.minimum(sides, 0))
        curvature = np.full((len(y), 1), self.density)
        return Derivatives(self._losses(eta, y).mean(axis=1), slopes, curvature)

    def row_scores(self, eta: Matrix, y: Matrix) -> Matrix:
        at_or_below = np.where(self.sides(eta, y) > 0, 0.0, 1.0)
        return np.array([self._losses(eta, y), at_or_below])

    def sides(self, eta: Matrix, y: Matrix) -> Matrix:
        """1 for a row above the fit, -1 for one below, and 0 for one on it but for rounding."""
        residuals = y - eta
        rounding = _OF_RESPONSE * np.abs(y) + _OF_SPREAD / self.density
        return np.where(np.abs(residuals) > rounding, np.sign(residuals), 0)

    def assess(self, fit: FitTotals) -> Assessment:
        losses, below, crossed = fit.over_rows(self._totals).reshape(3, -1).tolist()
        statistics: list[Statistics] = [
            {
                "output": name,
                "quantile": self.quantiles[k],
                "pinball_loss": losses[k] / fit.weight,
                "share_below": below[k] / fit.weight,
                "deviance": 2 * losses[k],
                "df_model": max(fit.effective_df - fit.design.intercept, 0),
                "df_residual": fit.n_rows - fit.effective_df,
                "rank": fit.rank,
                "effective_df": fit.effective_df,
            }
            for k, name in enumerate(fit.design.output_names)
        ]
        # The solver's root holds the scale, and the tests are t tests.
        dispersion = np.ones(len(self.quantiles))
        return Assessment(statistics, dispersion, tuple(self._crossings(fit, crossed)))

    def quantile(
        self, probability: float, mean: Vector, error: Vector, dispersion: Vector
    ) -> Vector:
        raise OptionError(
            "a fitted quantile has no prediction interval: two of them are one.\nFor 95%, fit "
            "--quantile 0.025,0.975. For the error of each quantile, use --interval confidence."
        )

    def _losses(self, eta: Matrix, y: Matrix) -> Matrix:
        residuals = y - eta
        return np.asarray(self.quantiles * residuals - np.minimum(residuals, 0))

    def _totals(self, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
        """By quantile: its loss, the weight at or below it, and the rows with the next lower."""
        order, crossed = np.argsort(self.quantiles), np.zeros(len(self.quantiles))
        crossed[order[:-1]] = (self.sides(eta[:, order[:-1]], eta[:, order[1:]]) < 0).sum(axis=0)
        return np.concatenate([*(weights @ self.row_scores(eta, y)), crossed])

    def _crossings(self, fit: FitTotals, crossed: list[float]) -> Iterator[Note]:
        rising = sorted(zip(self.quantiles, crossed, strict=True))
        pairs = [
            f"{lower} lies above {upper} in {counted(int(count), 'row')}"
            for (lower, count), (upper, _) in pairwise(rising)
            if count
        ]
        if pairs:
            message = (
                f"The fitted quantiles cross: {listing(pairs)}, of {fit.n_rows:,}. The data is "
                "thin there, or the model's shape is wrong. Try fewer terms, a transform such as "
                "log(y), or quantiles further apart."
            )
            yield Note("quantiles-cross", message, (fit.response,))
