"""Intervals of predictions: for the mean at a row's inputs, and for the response of a new row."""

from collections.abc import Iterator

import numpy as np

from leastwise.design.matrix import DesignMatrix
from leastwise.design.rows import Rows
from leastwise.design.sandwich import row_variances
from leastwise.errors import DataError, FitError, OptionError
from leastwise.families.exponential import ExponentialFamily
from leastwise.families.ordinal import Ordinal
from leastwise.inference.selection import Beyond
from leastwise.inference.spread import LOCAL_SHARE, Spread, time_past
from leastwise.model.fitted import Fitted
from leastwise.model.prediction.original_scale import OriginalScale
from leastwise.model.smoothing import new_level_df, new_level_variances
from leastwise.numeric import Mask, Matrix, Vector
from leastwise.numeric.distributions import critical_value, critical_values, two_sided_p

# With several classes, each row has a vector for each class, as long as all the coefficients.
_MOST_CELLS = 500_000


class Intervals:
    """Its methods return the lower and the upper end for each row."""

    def __init__(
        self, fitted: Fitted, kind: str, level: float, weights: str | None, replicates: int
    ) -> None:
        """`weights` names the new rows' precisions. Each row is the mean of `replicates`."""
        _check_possible(fitted, kind, weights)
        self._fitted, self._family, self._kind = fitted, fitted.distribution, kind
        self._level, self._weights, self._replicates = level, weights, replicates
        self._spreads = validated_spreads(fitted, kind)

    @np.errstate(all="ignore")
    def bounds(
        self, rows: Rows, x: DesignMatrix, eta: Matrix, scales: list[OriginalScale]
    ) -> Matrix:
        """By end, output and row; on the original scales, if those are given."""
        if self._fitted.gives_probabilities:
            return self._of_probabilities(rows, x, eta)
        bounds = self._of_mean if self._kind == "confidence" else self._of_new_row
        each = [
            bounds(rows, x, eta[:, k] / y.scale + y.shift, k, scales[k] if scales else None)
            for k, y in enumerate(self._fitted.design.output_variables)
        ]
        return np.stack(each, axis=1)

    def later_rows(self, rows: Rows) -> tuple[Mask, int]:
        """Those past the series that get no modelled interval, and how many get none at all."""
        if self._kind != "prediction" or self._spreads:
            return np.zeros(rows.size, bool), 0
        later = unbounded = _past_the_series(self._fitted, rows)
        for _, such in self._beyond(rows):
            unbounded = unbounded & ~such
        return later, int(unbounded.sum())

    def _of_probabilities(self, rows: Rows, x: DesignMatrix, eta: Matrix) -> Matrix:
        """They are symmetric in the link."""
        critical = np.max([self._critical(rows, x, k) for k in range(eta.shape[1])], axis=0)
        if eta.shape[1] > 1:
            return _of_classes(self._fitted, rows, x, eta, critical)
        reach, mean = (critical * self._errors(rows, x, 0))[:, None], self._family.mean
        return np.sort([mean(eta - reach).T, mean(eta + reach).T], axis=0)

    def _of_mean(
        self, rows: Rows, x: DesignMatrix, eta: Vector, output: int, scale: OriginalScale | None
    ) -> Matrix:
        link, errors = self._family.link, self._errors(rows, x, output)
        critical = self._critical(rows, x, output)
        if scale is None:
            return link.interval(eta, critical * errors)
        means = self._family.mean(eta)
        smearing = scale.smearing(rows, means)
        errors = np.hypot(errors, scale.errors(smearing) / link.slope(eta, means))
        return scale.centre(link.interval(eta, critical * errors), smearing)

    def _of_new_row(
        self, rows: Rows, x: DesignMatrix, eta: Vector, output: int, scale: OriginalScale | None
    ) -> Matrix:
        """Wide enough for the errors that were measured on later rows, or on new levels."""
        means = self._family.mean(eta)
        if self._spreads:
            bounds = self._validated(self._spreads[output], rows, means)
        else:
            bounds = self._modelled(rows, x, eta, output)
        for beyond, such in self._beyond(rows):
            own = self._validated(beyond.spreads[output], rows.take(such), means[such])
            bounds[0, such] = np.fmin(bounds[0, such], own[0])
            bounds[1, such] = np.fmax(bounds[1, such], own[1])
        return bounds if scale is None else scale.undo(bounds)

    def _errors(self, rows: Rows, x: DesignMatrix, output: int) -> Vector:
        """The standard errors of a linear predictor."""
        fitted, uncertainty = self._fitted, self._fitted.uncertainty
        assert uncertainty is not None
        variances = row_variances(x, uncertainty.root(output))
        if uncertainty.level_roots is not None:
            variances += row_variances(x, uncertainty.level_root(output))
        errors: Vector = np.sqrt(variances) / fitted.design.output_variables[output].scale
        if not fitted.smoothing:
            return errors
        return np.hypot(errors, np.sqrt(new_level_variances(fitted, rows, output)))

    def _critical(self, rows: Rows, x: DesignMatrix, output: int) -> Vector:
        """Each row's critical value. NaN where its fit rests on a single row or cluster."""
        df = np.minimum(self._fitted.freedom.of(x, [output]), new_level_df(self._fitted, rows))
        return critical_values(self._level, df)

    def _validated(self, spread: Spread, rows: Rows, means: Vector) -> Matrix:
        """From held-out errors, which include those of the fit."""
        sizes = spread.sizes(rows, means) / np.sqrt(self._precisions(rows))
        if spread.drift is not None:
            sizes *= spread.drift.factors(rows, means, self._level)
        bounds = spread.bounds(means, sizes, self._level)
        return np.maximum(bounds, 0) if self._family.complaint(-1) else bounds

    def _beyond(self, rows: Rows) -> Iterator[tuple[Beyond, Mask]]:
        """Each kind of row that has errors of its own and occurs here, with its rows."""
        report, categories = self._fitted.selection, self._fitted.design.categories
        for beyond in (each for each in (report.beyond if report else ()) if each.spreads):
            such = np.zeros(rows.size, bool)
            if (drift := beyond.spreads[0].drift) is not None:
                such = time_past(rows, drift.column, drift.last) > 0
            else:
                for category in (c for c in categories if c.name == beyond.column):
                    such |= category.codes(rows) < 0
            if such.any():
                yield beyond, such

    def _modelled(self, rows: Rows, x: DesignMatrix, eta: Vector, output: int) -> Matrix:
        """From the family, and the standard errors of the fit."""
        fitted, family, weights = self._fitted, self._family, self._precisions(rows)
        errors, critical = self._errors(rows, x, output), self._critical(rows, x, output)
        usual, means = critical_value(self._level, fitted.freedom.most), family.mean(eta)
        sd, dispersion = fitted.figure("residual_sd", output), fitted.figure("dispersion", output)
        # Where no residual shows the error of the fit, the noise of other rows stands in.
        lone = np.hypot(errors, fitted.freedom.unseen(x, output) * np.fmax(sd, np.sqrt(dispersion)))
        errors = np.where(np.isnan(critical), lone, errors * (critical / usual))
        errors *= np.abs(family.link.slope(eta, means))
        errors[_past_the_series(fitted, rows)] = np.nan
        if fitted.spreads and (spread := fitted.spreads[output]):
            errors *= usual / critical_value(self._level, None)
            return self._following(spread, rows, means, errors, output)
        if "residual_sd" in fitted.statistics[output]:
            return family.link.interval(eta, usual * np.hypot(errors, sd / np.sqrt(weights)))
        return self._quantiles(means, errors, dispersion / weights, usual)

    def _following(
        self, spread: Spread, rows: Rows, means: Vector, errors: Vector, output: int
    ) -> Matrix:
        """Least squares takes the shape of its residuals. Other families keep their own."""
        family, weights = self._family, self._precisions(rows)
        dispersion = np.square(spread.sizes(rows, means)) / weights
        assert isinstance(family, ExponentialFamily)
        if family.is_least_squares:
            return spread.bounds(means, np.hypot(np.sqrt(dispersion), errors), self._level)
        if not family.estimates_dispersion:
            # Overdispersion is variation of the mean from row to row, which adds to its error.
            excess = np.maximum(dispersion - 1 / weights, 0) * family.variance(means)
            errors, dispersion = np.hypot(errors, np.sqrt(excess)), 1 / weights
        df = float(self._fitted.statistics[output]["df_residual"] or 1) * LOCAL_SHARE
        return self._quantiles(means, errors, dispersion, critical_value(self._level, df))

    def _quantiles(self, means: Vector, errors: Vector, dispersion: Vector, t: float) -> Matrix:
        """The normal tail beyond t's critical value allows for a dispersion that is estimated."""
        quantile, tail = self._family.quantile, float(two_sided_p(np.array(t), None)) / 2
        return np.array([quantile(p, means, errors, dispersion) for p in (tail, 1 - tail)])

    def _precisions(self, rows: Rows) -> Vector:
        weights: Vector = np.ones(rows.size)
        if self._weights is not None:
            weights = np.asarray(rows.block.numbers[self._weights][rows.positions], float)
        return np.where(weights > 0, weights, np.nan) * self._replicates


def validated_spreads(fitted: Fitted, interval: str | None) -> tuple[Spread, ...]:
    """By response, if the interval comes from them.

    The prediction interval does for the automatic model, and after folds forward in time.
    """
    report = fitted.selection
    if report is None or interval in (None, "confidence"):
        return ()
    is_usual = report.left_out is not None or report.forward or fitted.detail is not None
    return report.spreads if interval == "validated" or is_usual else ()


def clock_of(fitted: Fitted, interval: str | None) -> str | None:
    """The column of times that this kind of interval depends on."""
    if spreads := validated_spreads(fitted, interval):
        return spreads[0].drift.column if spreads[0].drift else None
    neighbours = fitted.departures.neighbours
    return neighbours.clock if neighbours and interval == "prediction" else None


def _past_the_series(fitted: Fitted, rows: Rows) -> Mask:
    """The rows that may lie after a series with related neighbours. Its fit drifts off unseen."""
    if (neighbours := fitted.departures.neighbours) is None:
        return np.zeros(rows.size, bool)
    return np.asarray(time_past(rows, neighbours.clock, neighbours.last) != 0)


def _check_possible(fitted: Fitted, kind: str, weights: str | None) -> None:
    classes, needed = fitted.design.classes, fitted.settings.precisions
    if kind != "confidence" and classes:
        raise OptionError(
            "a class has no prediction interval.\n"
            "Use --interval confidence for intervals on the probabilities."
        )
    if kind != "confidence" and needed and weights is None:
        raise DataError(
            f"a row's prediction interval depends on its weight, and there is no column {needed}."
            "\nAdd that column, or use --interval confidence for the mean."
        )
    if kind == "confidence" and fitted.detail is not None:
        raise OptionError(
            "the detail of this model has no standard errors, so it gives no confidence intervals."
            "\nSelect it again with --no-detail"
            + ("." if classes else ", or use --interval prediction.")
        )
    if validated_spreads(fitted, kind):
        return
    if kind == "validated":
        raise OptionError(
            "this model holds no held-out errors, which validated intervals come from.\n"
            "Choose it with select, on 10 rows or more; or use --interval prediction."
        )
    if fitted.uncertainty is None:
        raise FitError(
            "this model has no standard errors, so it gives no intervals; its notes say why.\n"
            "Predict without --interval."
        )
    if fitted.listed.start:
        raise FitError(
            "absorbed effects have no standard errors, so this model gives no intervals.\n"
            "Predict without --interval, or write the category as factor() or shrunk()."
        )


def _of_classes(
    fitted: Fitted, rows: Rows, x: DesignMatrix, eta: Matrix, critical: Vector
) -> Matrix:
    """By end, class and row. They are symmetric in each class's log-odds against all the others."""
    family, uncertainty, n_classes = fitted.distribution, fitted.uncertainty, eta.shape[1] + 1
    assert uncertainty is not None
    roots = uncertainty.roots
    if uncertainty.level_roots is not None:
        roots = np.dstack([roots, [uncertainty.level_root(k) for k in range(len(roots))]])
    new_level = np.sqrt(new_level_variances(fitted, rows))[:, None]
    # A new level moves all the predictors of ordered classes alike.
    moved = np.ones((n_classes, 1)) if family.orders_classes else np.eye(n_classes)
    ends, size = np.empty((2, n_classes, len(eta))), max(_MOST_CELLS // roots[:, 0].size, 16)
    for run in (slice(start, start + size) for start in range(0, len(eta), size)):
        # By class, row and direction: a root of the linear predictors' covariance. The first is 0.
        spread, own = np.zeros((n_classes, len(eta[run]), roots.shape[2])), x[run]
        for place, root in zip(spread[1:], roots, strict=True):
            place[:] = own @ root
        if new_level[run].any():
            spread = np.dstack([spread, moved[:, None] * new_level[run]])
        if isinstance(family, Ordinal):
            log_odds, errors = _ordered_log_odds(family, eta[run], spread[1:])
        else:
            log_odds, errors = _log_odds(eta[run], spread)
        for end, sign in zip(ends, (-1, 1), strict=True):
            end[:, run] = np.exp(-np.logaddexp(0, -log_odds - sign * critical[run] * errors))
    return ends


def _ordered_log_odds(family: Ordinal, eta: Matrix, spread: Matrix) -> tuple[Matrix, Matrix]:
    """As `_log_odds`. A class lies between two thresholds, and all the others beyond them."""
    inside, (higher, lower, density) = family.log_probabilities(eta).T, family.link.logs(eta.T)
    nothing = np.full((1, len(eta)), -np.inf)
    outside = np.logaddexp(np.vstack([nothing, lower]), np.vstack([higher, nothing]))
    slopes = np.zeros((len(inside), *spread.shape[1:]))
    slopes[1:] = np.exp(density - (inside + outside)[1:])[:, :, None] * spread
    slopes[:-1] -= np.exp(density - (inside + outside)[:-1])[:, :, None] * spread
    return inside - outside, np.linalg.norm(slopes, axis=2)


def _log_odds(eta: Matrix, spread: Matrix) -> tuple[Matrix, Matrix]:
    """With their standard errors, by class and row."""
    every, rows = np.vstack([np.zeros(len(eta)), eta.T]), np.arange(len(eta))
    # 1 - p has no digits left for a class that is sure, so the likeliest is set against its rivals.
    top = every.argmax(axis=0)
    rivals = every.copy()
    rivals[top, rows] = -np.inf
    against, total = np.logaddexp.reduce(rivals), np.logaddexp.reduce(every)
    lead = spread[top, rows] - np.einsum("kn,knr->nr", np.exp(rivals - against), spread)
    others = -np.expm1(rivals - total)
    spread -= spread[top, rows] - np.exp(against - total)[:, None] * lead
    log_odds = every - total - np.log(others)
    errors = np.sqrt(np.einsum("knr,knr->kn", spread, spread)) / others
    log_odds[top, rows] = every[top, rows] - against
    errors[top, rows] = np.linalg.norm(lead, axis=1)
    return log_odds, errors
