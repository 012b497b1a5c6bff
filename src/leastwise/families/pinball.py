"""Quantile regression's loss. Each quantile is an output, with a copy of the response in Y."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from statistics import NormalDist
from typing import Self

import numpy as np

from leastwise.errors import OptionError
from leastwise.families.family import Assessment, Derivatives, Family, FitTotals, OverRows
from leastwise.notes import Note, counted, listing
from leastwise.numeric import Matrix, Vector

# A residual below these shares of the response and of its spread is rounding.
_OF_RESPONSE, _OF_SPREAD = 4e-15, 1e-10
# The kernel's SD is this factor times (df / rows) to this power, in SDs of the residuals.
_WIDTH, _WIDTH_POWER = 0.7, 0.4
_LOGISTIC_SD = math.pi / 3**0.5
_FASTEST_NARROWING, _SETTLED = 3.0, 0.15
# As shares of the mean residual, and of the response's spread: tied rows would take it to 0.
_LEAST_WIDTH, _LEAST_EVER = 3e-3, 1e-9
# Of the curvature that bounds the loss: the least that a step takes a row to have.
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Pinball(Family):
    """q·r for a residual r above the fit, and (q - 1)·r for one below."""

    quantiles: tuple[float, ...] = (0.5,)
    # About the density of the residuals at the fit, which is the loss's expected curvature.
    density: float = 1.0
    # By quantile, where a smoothed loss was minimised: the scale of its logistic kernel.
    bandwidths: tuple[float, ...] = ()

    name, title, links = "quantile", "Quantile regression", ("identity",)
    loss_name, loss_factor, score_names = "pinball_loss", 1.0, ("share_below",)
    predicts_readings = is_likelihood = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantiles", tuple(self.quantiles))
        object.__setattr__(self, "bandwidths", tuple(self.bandwidths))
        if len(set(self.quantiles)) < len(self.quantiles):
            raise OptionError("--quantile lists a quantile twice.\nGive each once.")

    @property
    def output_suffixes(self) -> tuple[str, ...]:
        return tuple(f"_q{quantile}" for quantile in self.quantiles)

    def of_output(self, output: int | None) -> Self:
        return self if output is None else replace(self, quantiles=(self.quantiles[output],))

    def smoothing_note(self) -> Note:
        """On the bandwidths."""
        message = (
            "The fit minimises a smoothed pinball loss, whose corner is rounded over residuals of "
            f"about {listing([f'{width:.2g}' for width in self.bandwidths])}. Only plain columns "
            "have an exact solution."
        )
        return Note("smoothed-quantile", message)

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
        statistics = [
            {
                "output": name,
                "quantile": self.quantiles[k],
                "pinball_loss": losses[k] / fit.weight,
                "share_below": below[k] / fit.weight,
                "deviance": 2 * losses[k],
                "df_model": max(fit.effective_df - fit.design.intercept, 0),
                **fit.freedom(),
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
                f"As fitted, the quantiles cross: {listing(pairs)}, of {fit.n_rows:,}. Predictions "
                "never do: each stops at its neighbour toward the middle quantile. If those rows "
                "are many, try fewer terms, or a transform such as log(y)."
            )
            yield Note("quantiles-cross", message, (fit.response,))


@dataclass(frozen=True)
class SmoothedPinball(Pinball):
    """One quantile's loss, convolved with a logistic kernel: q·r + h·log(1 + exp(-r / h))."""

    spread: float = 1.0  # of the response

    @classmethod
    def first(cls, family: Pinball, spread: float) -> Self:
        """With a wide kernel, for a response of this spread."""
        return cls(family.link, family.quantiles, 0.25 / spread, (spread / 2,), spread)

    @staticmethod
    def joined(each: Sequence["SmoothedPinball"]) -> Pinball:
        """The family of all their quantiles."""
        quantiles, widths = zip(*((*f.quantiles, *f.bandwidths) for f in each), strict=True)
        return Pinball(each[0].link, quantiles, sum(f.density for f in each) / len(each), widths)

    def derivatives(self, eta: Matrix, y: Matrix) -> Derivatives:
        (quantile,), (width,), residuals = self.quantiles, self.bandwidths, y - eta
        odds = np.exp(-np.abs(residuals) / width)
        losses = quantile * residuals - np.minimum(residuals, 0) + width * np.log1p(odds)
        smaller = odds / (1 + odds)
        slopes = quantile - np.where(residuals > 0, smaller, 1 - smaller)
        return Derivatives(losses[:, 0], slopes, smaller / (1 + odds) / width)

    def step_curvature(self, eta: Matrix, y: Matrix, found: Derivatives) -> Matrix:
        """A level with no row near the fit would have none, and so an endless step."""
        (quantile,), (width,) = self.quantiles, self.bandwidths
        bound = 2 * quantile * (1 - quantile) / np.maximum(np.abs(y - eta), 2 * width)
        return np.maximum(found.curvature, _LEAST_SHARE * bound)

    def pearson(self, found: Derivatives) -> Matrix:
        return np.square(found.residuals) / self.density

    def narrowed(self, over_rows: OverRows, effective_df: float, n_rows: float) -> Self | None:
        """With a bandwidth nearer the one that suits these residuals; None if this one does."""
        (quantile,), (width,), normal = self.quantiles, self.bandwidths, NormalDist()
        weight, inside, size = over_rows(partial(_near_the_fit, width, 10 * self.spread)).tolist()
        # It should hold the share of the rows that it would under normal errors, and besides
        # those that the fit is drawn to.
        share = _WIDTH * ((effective_df + math.log(n_rows)) / n_rows) ** _WIDTH_POWER
        wanted = 4 * share / _LOGISTIC_SD * normal.pdf(normal.inv_cdf(quantile))
        widest = 4 * quantile * (1 - quantile)  # the share that an endless bandwidth holds
        wanted = min(wanted + effective_df / n_rows / 2, 0.8 * widest)
        ratio = np.clip(wanted * weight / max(inside, 1e-300), 1 / _FASTEST_NARROWING, 2)
        better = max(width * ratio, _LEAST_WIDTH * size / weight, _LEAST_EVER * self.spread)
        density = max(inside, 1e-3 * wanted * weight) / weight / (4 * width)
        if max(abs(math.log(better / width)), abs(math.log(density / self.density))) < _SETTLED:
            return None
        return replace(self, density=density, bandwidths=(float(better),))


def outward_pairs(quantiles: Sequence[float]) -> list[tuple[int, int, bool]]:
    """Each output but the middle one, its neighbour toward the middle, and whether it is higher.

    They run outward from the quantile nearest 0.5, which is the one that the rows determine best.
    """
    order = sorted(range(len(quantiles)), key=quantiles.__getitem__)
    middle = min(range(len(order)), key=lambda k: round(abs(quantiles[order[k]] - 0.5), 12))
    above = [(outer, inner, True) for inner, outer in pairwise(order[middle:])]
    return above + [(outer, inner, False) for inner, outer in pairwise(order[middle::-1])]


def _near_the_fit(width: float, most: float, eta: Matrix, y: Matrix, weights: Vector) -> Vector:
    """The rows' weight, that under a kernel of height 1, and the sum of their clipped distances."""
    distances = np.abs(y - eta)[:, 0]
    odds = np.exp(-distances / width)
    kernel = 4 * odds / np.square(1 + odds)
    return np.array([weights.sum(), weights @ kernel, weights @ np.minimum(distances, most)])
